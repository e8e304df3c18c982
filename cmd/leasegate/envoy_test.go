package main

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	descriptors "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tokenlease/tokenlease/internal/harness"
	"github.com/tokenlease/tokenlease/internal/redistest"
	"github.com/tokenlease/tokenlease/lease"
)

func (n *node) dial(t testing.TB) *grpc.ClientConn {
	conn, err := grpc.NewClient(n.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// envoyRequest takes each descriptor as "KEY=VALUE KEY=VALUE".
func envoyRequest(hits uint32, written ...string) *rls.RateLimitRequest {
	in := &rls.RateLimitRequest{Domain: "edge", HitsAddend: hits}
	for _, entries := range written {
		descriptor := &descriptors.RateLimitDescriptor{}
		for entry := range strings.FieldsSeq(entries) {
			key, value, _ := strings.Cut(entry, "=")
			descriptor.Entries = append(descriptor.Entries, &descriptors.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		in.Descriptors = append(in.Descriptors, descriptor)
	}
	return in
}

// withOwnHits gives the first descriptor its own hits_addend.
func withOwnHits(hits uint64, in *rls.RateLimitRequest) *rls.RateLimitRequest {
	in.Descriptors[0].HitsAddend = wrapperspb.UInt64(hits)
	return in
}

func TestEnvoyStatusesAndHits(t *testing.T) {
	t.Parallel()
	client := rls.NewRateLimitServiceClient(startGate(t, "--rules", rulesFile(t, `rules:
- {name: user, match: {domain: edge, user: "*"}, key: user, limit: 10/d}
- {name: team, match: {team: "*"}, key: team, limit: 100/d}
- {name: address, match: {by: address}, key: ip, limit: 3/d}
- {name: elsewhere, match: {domain: other}, limit: blocked}
- {name: trial, limit: blocked, shadow: true}`)).dial(t))
	for i, step := range []struct {
		in   *rls.RateLimitRequest
		want string
	}{
		{envoyRequest(0, "user=a", "x=y domain=other", "team=t"), "OK: OK user 9, OK 0, OK team 99"},
		{envoyRequest(4, "user=a team=t"), "OK: OK user 5"},
		{withOwnHits(50, envoyRequest(2, "team=t", "user=a")), "OK: OK team 45, OK user 3"},
		// A refusal charges nothing.
		{envoyRequest(4, "team=t", "user=a"), "OVER_LIMIT: OK team 45, OVER_LIMIT user 3"},
		{withOwnHits(math.MaxUint64, envoyRequest(1, "user=b", "team=t")), "OVER_LIMIT: OVER_LIMIT user 0, OK 0"},
		// Two descriptors of one bucket count once.
		{envoyRequest(3, "user=a", "user=a x=y"), "OK: OK user 0, OK user 0"},
		// No hits only look.
		{withOwnHits(0, envoyRequest(1, "team=t", "user=b")), "OK: OK team 45, OK user 9"},
		{withOwnHits(0, envoyRequest(1, "user=a", "team=t")), "OVER_LIMIT: OVER_LIMIT user 0, OK 0"},
		{envoyRequest(1, "team=t"), "OK: OK team 44"},
		// The bucket of those without a key is for calls in which no descriptor has one.
		{envoyRequest(1, "by=address", "by=address remote_address=192.0.2.1"), "OK: OK 0, OK address 2"},
		{envoyRequest(1, "by=address ip=192.0.2.1"), "OK: OK address 1"},
		{envoyRequest(1, "by=address"), "OK: OK address 2"},
	} {
		out, err := client.ShouldRateLimit(t.Context(), step.in)
		require.NoError(t, err)
		require.NoError(t, out.ValidateAll())
		var statuses []string
		for _, s := range out.GetStatuses() {
			statuses = append(statuses, strings.Join(strings.Fields(fmt.Sprintln(s.GetCode(), s.GetCurrentLimit().GetName(), s.GetLimitRemaining())), " "))
		}
		assert.Equal(t, step.want, fmt.Sprint(out.GetOverallCode(), ": ", strings.Join(statuses, ", ")), "step %d", i)
	}

	out, err := client.ShouldRateLimit(t.Context(), envoyRequest(1, "user=a"))
	require.NoError(t, err)
	headers := map[string]string{}
	for _, header := range out.GetResponseHeadersToAdd() {
		headers[strings.ToLower(header.GetKey())] = header.GetValue()
	}
	assert.Regexp(t, `^86\d\d$`, headers["retry-after"])
	assert.Equal(t, `"user";r=0;t=`+headers["retry-after"], headers["ratelimit"])
	assert.Equal(t, `"user";q=10;w=86400`, headers["ratelimit-policy"])
	assert.InDelta(t, 8640, out.GetStatuses()[0].GetDurationUntilReset().GetSeconds(), 40)
}

func TestEnvoyErrors(t *testing.T) {
	t.Parallel()
	conn := startGate(t, "--redis", "redis://"+redistest.Mini(t).Addr(), "--store-timeout", "100ms").dial(t)
	refund := envoyRequest(1, "a=b")
	refund.Descriptors[0].IsNegativeHits = true
	for in, want := range map[*rls.RateLimitRequest]codes.Code{
		envoyRequest(1, "a=b"):               codes.Unavailable, // there are no rules
		{}:                                   codes.InvalidArgument,
		refund:                               codes.InvalidArgument,
		envoyRequest(1):                      codes.InvalidArgument,
		envoyRequest(1, "remote_address=me"): codes.InvalidArgument,
		envoyRequest(1, make([]string, maxDescriptors+1)...):    codes.InvalidArgument,
		envoyRequest(1, "a="+strings.Repeat("x", maxBodyBytes)): codes.ResourceExhausted,
	} {
		_, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), in)
		assert.Equal(t, want, status.Code(err), err)
	}

	silent, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, rls.RateLimitService_ShouldRateLimit_FullMethodName)
	require.NoError(t, err)
	assert.Equal(t, codes.DeadlineExceeded, status.Code(silent.RecvMsg(new(rls.RateLimitResponse))))
}

func TestLimitsInEnvoysUnits(t *testing.T) {
	for written, want := range map[string]string{
		"10/s": "10 SECOND", "600/m": "600 MINUTE", "100/m burst 200": "100 MINUTE", "5/15m": "20 HOUR",
		"50000": "50000 UNKNOWN", "9000000000/s": "4294967295 SECOND",
	} {
		limit, err := lease.ParseLimit(written)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(perUnit(limit)), written)
	}
}

func TestStalledGRPCCallsAreBoundedOverAllConnections(t *testing.T) {
	t.Parallel()
	gate := startGate(t, "--rules", rulesFile(t, "rules: [{name: all, limit: unlimited}]"))
	client := rls.NewRateLimitServiceClient(gate.dial(t))
	answer := func() codes.Code {
		_, err := client.ShouldRateLimit(t.Context(), envoyRequest(1, "user=a"))
		return status.Code(err)
	}
	stalling, hangUp := context.WithCancel(t.Context())
	require.Equal(t, codes.OK, answer())
	for range maxCalls/maxStreams + 1 {
		conn := gate.dial(t)
		for range maxStreams {
			_, err := conn.NewStream(stalling, &grpc.StreamDesc{ClientStreams: true}, rls.RateLimitService_ShouldRateLimit_FullMethodName)
			require.NoError(t, err)
		}
	}
	harness.Eventually(t, "a call is turned away", func() bool { return answer() == codes.ResourceExhausted })
	hangUp()
	harness.Eventually(t, "calls are served again", func() bool { return answer() == codes.OK })
}
