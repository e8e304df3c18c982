package leasegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasegrpc"
	"github.com/tokenlease/tokenlease/lease/leasetest"
	"github.com/tokenlease/tokenlease/redisstore"
)

func limiter(t *testing.T, store lease.Store, limit lease.Limit) *lease.Limiter {
	t.Helper()
	lim, err := lease.New(store, "api", limit, lease.WithStoreTimeout(30*time.Second), lease.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = lim.Close() })
	return lim
}

// dial starts a limited health service, which has both kinds of method. The
// connection is in memory, so that it works in virtual time.
func dial(t *testing.T, checks leasegrpc.Checks, opts ...grpc.DialOption) healthpb.HealthClient {
	t.Helper()
	listener := bufconn.Listen(1 << 16)
	server := grpc.NewServer(
		grpc.UnaryInterceptor(leasegrpc.UnaryServerInterceptor(checks)),
		grpc.StreamInterceptor(leasegrpc.StreamServerInterceptor(checks)))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient("passthrough:///health", append(opts,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return healthpb.NewHealthClient(conn)
}

type method func(context.Context, healthpb.HealthClient) *status.Status

func unary(ctx context.Context, client healthpb.HealthClient) *status.Status {
	_, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
	return status.Convert(err)
}

func stream(ctx context.Context, client healthpb.HealthClient) *status.Status {
	updates, err := client.Watch(ctx, &healthpb.HealthCheckRequest{})
	if err == nil {
		_, err = updates.Recv()
	}
	return status.Convert(err)
}

func eachMethod(t *testing.T, test func(t *testing.T, call method)) {
	t.Run("unary", func(t *testing.T) { test(t, unary) })
	t.Run("stream", func(t *testing.T) { test(t, stream) })
}

func as(t *testing.T, client string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "x-client-id", client)
}

func TestRefusalSaysWhenToRetry(t *testing.T) {
	eachMethod(t, func(t *testing.T, call method) {
		synctest.Test(t, func(t *testing.T) {
			client := dial(t, leasegrpc.ByMetadata(limiter(t, leasetest.NewStore(), lease.PerHour(2)), "X-Client-ID"))
			for _, name := range []string{"a", "a", "b"} {
				require.NoError(t, call(as(t, name), client).Err())
			}

			s := call(as(t, "a"), client)
			assert.Equal(t, codes.ResourceExhausted, s.Code())
			assert.Equal(t, `rate limit "api" exceeded`, s.Message())
			require.Len(t, s.Details(), 1)
			delay := s.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
			assert.InDelta(t, 1800, delay.Seconds(), 0.01)
		})
	})
}

// retrying starts a service whose calls cost n tokens, and a client that would
// by itself make five attempts in 150 ms. It counts the attempts.
func retrying(t *testing.T, limit lease.Limit, n int) (healthpb.HealthClient, *atomic.Int32) {
	const policy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.01s",
		"maxBackoff": "1s", "backoffMultiplier": 2, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`
	lim, attempts := limiter(t, leasetest.NewStore(), limit), new(atomic.Int32)
	return dial(t, func(context.Context, string) ([]lease.Check, error) {
		attempts.Add(1)
		return []lease.Check{{Limiter: lim, N: n}}, nil
	}, grpc.WithDefaultServiceConfig(policy)), attempts
}

func TestAClientWithARetryPolicyWaitsForItsToken(t *testing.T) {
	eachMethod(t, func(t *testing.T, call method) {
		synctest.Test(t, func(t *testing.T) {
			client, attempts := retrying(t, lease.PerMinute(7).WithBurst(1), 1)
			require.NoError(t, call(t.Context(), client).Err())

			began := time.Now()
			require.NoError(t, call(t.Context(), client).Err())
			assert.InDelta(t, 60.0/7, time.Since(began).Seconds(), 0.01)
			assert.EqualValues(t, 3, attempts.Load(), "the first call, one refusal and one retry")
		})
	})
}

func TestAClientWithARetryPolicyGivesUpWhenWaitingCannotHelp(t *testing.T) {
	eachMethod(t, func(t *testing.T, call method) {
		synctest.Test(t, func(t *testing.T) {
			spent, attempts := retrying(t, lease.Limit{Burst: 1}, 1)
			require.NoError(t, call(t.Context(), spent).Err())
			assert.Equal(t, codes.ResourceExhausted, call(t.Context(), spent).Code())
			assert.EqualValues(t, 2, attempts.Load())

			tooDear, attempts := retrying(t, lease.PerSecond(1), 2)
			assert.Equal(t, codes.ResourceExhausted, call(t.Context(), tooDear).Code())
			assert.EqualValues(t, 1, attempts.Load())
		})
	})
}

func TestALongPushbackFits32Bits(t *testing.T) {
	lim := limiter(t, leasetest.NewStore(), lease.PerSecond(1))
	require.NoError(t, lim.Pause(t.Context(), "a", 365*24*time.Hour))
	var trailer metadata.MD
	_, err := dial(t, leasegrpc.ByMetadata(lim, "x-client-id")).Check(as(t, "a"), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.Equal(t, []string{"2147483647"}, trailer.Get("grpc-retry-pushback-ms"))
}

func TestNoRetryInfoWhenWaitingCannotHelp(t *testing.T) {
	lim := limiter(t, leasetest.NewStore(), lease.Limit{Burst: 1})
	client := dial(t, leasegrpc.ByMethod(lim))
	require.NoError(t, unary(t.Context(), client).Err())
	tooDear := dial(t, func(context.Context, string) ([]lease.Check, error) {
		return []lease.Check{{Limiter: lim, N: 2}}, nil
	})

	for _, s := range []*status.Status{unary(t.Context(), client), unary(t.Context(), tooDear)} {
		assert.Equal(t, codes.ResourceExhausted, s.Code())
		assert.Empty(t, s.Details())
	}
}

func TestByMethod(t *testing.T) {
	client := dial(t, leasegrpc.ByMethod(limiter(t, leasetest.NewStore(), lease.PerHour(1))))
	assert.Equal(t, codes.OK, unary(as(t, "a"), client).Code())
	assert.Equal(t, codes.ResourceExhausted, unary(as(t, "b"), client).Code())
	assert.Equal(t, codes.OK, stream(as(t, "a"), client).Code())
}

func TestCredentialsNeverReachRedis(t *testing.T) {
	eachMethod(t, func(t *testing.T, call method) {
		rdb := redistest.Mini(t).Client(t)
		client := dial(t, leasegrpc.ByMetadata(limiter(t, redisstore.New(rdb), lease.Limit{Burst: 1}), "Authorization"))
		with := func(credential string) codes.Code {
			return call(metadata.AppendToOutgoingContext(t.Context(), "authorization", credential), client).Code()
		}
		long := "Bearer " + strings.Repeat("x", 4*lease.MaxKeyLength)

		assert.Equal(t, []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted, codes.InvalidArgument},
			[]codes.Code{with("Bearer a"), with(long), with(long), with("")})
		assert.ElementsMatch(t, []string{"tl:api:" + lease.HashCredential("Bearer a"), "tl:api:" + lease.HashCredential(long)},
			rdb.Keys(t.Context(), "*").Val())
	})
}

func TestByMetadataGivesEachHostABucket(t *testing.T) {
	for _, name := range []string{"Host", ":authority"} {
		lim := limiter(t, leasetest.NewStore(), lease.Limit{Burst: 1})
		var got []codes.Code
		for _, host := range []string{"a.test", "b.test", "A.test.:443"} {
			got = append(got, unary(t.Context(), dial(t, leasegrpc.ByMetadata(lim, name), grpc.WithAuthority(host))).Code())
		}
		assert.Equal(t, []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted}, got, name)

		b, err := lim.Inspect(t.Context(), "a.test")
		require.NoError(t, err)
		assert.True(t, b.Stored, "a host is no credential, so its key stays readable")
	}
}

func TestBadKeys(t *testing.T) {
	eachMethod(t, func(t *testing.T, call method) {
		client := dial(t, leasegrpc.ByMetadata(limiter(t, leasetest.NewStore(), lease.PerHour(1)), "x-client-id"))
		for _, ctx := range []context.Context{t.Context(), as(t, ""), as(t, strings.Repeat("k", lease.MaxKeyLength+1))} {
			assert.Equal(t, codes.InvalidArgument, call(ctx, client).Code())
		}
	})
}

func TestOutageIsUnavailable(t *testing.T) {
	eachMethod(t, func(t *testing.T, call method) {
		rdb := redistest.Mini(t).Client(t)
		require.NoError(t, rdb.Close())
		s := call(t.Context(), dial(t, leasegrpc.ByMethod(limiter(t, redisstore.New(rdb), lease.PerHour(1)))))
		assert.Equal(t, codes.Unavailable, s.Code())
		assert.Equal(t, "the rate limiter is unavailable", s.Message())
		assert.Empty(t, s.Details())
	})
}

func TestOwnChecks(t *testing.T) {
	lim := limiter(t, leasetest.NewStore(), lease.PerHour(1))
	for name, tc := range map[string]struct {
		checks []lease.Check
		err    error
		want   codes.Code
	}{
		"exempt":        {want: codes.OK},
		"own status":    {err: fmt.Errorf("auth: %w", status.Error(codes.Unauthenticated, "who?")), want: codes.Unauthenticated},
		"plain error":   {err: errors.New("no row in db-7"), want: codes.InvalidArgument},
		"invalid check": {checks: []lease.Check{{Limiter: lim, N: -1}}, want: codes.Internal},
	} {
		s := unary(t.Context(), dial(t, func(context.Context, string) ([]lease.Check, error) { return tc.checks, tc.err }))
		assert.Equal(t, tc.want, s.Code(), name)
		assert.NotContains(t, s.Message(), "db-7", name)
	}
}

func TestCancelledCall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	intercept := leasegrpc.UnaryServerInterceptor(leasegrpc.ByMethod(limiter(t, leasetest.NewStore(), lease.PerHour(1))))
	_, err := intercept(ctx, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return nil, nil })
	assert.Equal(t, codes.Canceled, status.Code(err))
}
