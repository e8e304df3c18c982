// Package leasegrpc limits the calls that a gRPC server accepts.
//
// A call over its limit fails with ResourceExhausted and a RetryInfo detail, and
// its grpc-retry-pushback-ms trailer makes a client with a retry policy wait. One
// that the limiter cannot decide, because Redis is away, fails with Unavailable.
package leasegrpc

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tokenlease/tokenlease/internal/headerkey"
	"github.com/tokenlease/tokenlease/lease"
)

// Checks names the limits that a call to a method, such as
// "/shop.Orders/Create", must pass. A call with none is exempt. An error ends
// the call, with the error's own status if it has one, else InvalidArgument.
type Checks func(ctx context.Context, fullMethod string) ([]lease.Check, error)

// ByMetadata gives each value of a metadata key its own bucket. A call without
// one fails with InvalidArgument.
//
// If the name suggests a credential, as "authorization", "cookie" and names with
// "key", "token" or "secret" do, the key is [lease.HashCredential] of the value.
// The key of "host" or ":authority" is in lower case, without a final dot or
// port 80 or 443.
func ByMetadata(lim *lease.Limiter, name string) Checks {
	field, keyOf := strings.ToLower(name), headerkey.For(name)
	if headerkey.IsHost(name) {
		field = ":authority" // a gRPC server renames or drops "host"
	}
	return func(ctx context.Context, _ string) ([]lease.Check, error) {
		key := keyOf(metadata.ValueFromIncomingContext(ctx, field))
		if key == "" {
			return nil, status.Errorf(codes.InvalidArgument, "the %s metadata is missing", name)
		}
		return []lease.Check{{Limiter: lim, Key: key}}, nil
	}
}

// ByMethod gives each method one bucket that all clients share.
func ByMethod(lim *lease.Limiter) Checks {
	return func(_ context.Context, fullMethod string) ([]lease.Check, error) {
		return []lease.Check{{Limiter: lim, Key: fullMethod}}, nil
	}
}

// UnaryServerInterceptor admits a call if all of its checks do.
func UnaryServerInterceptor(checks Checks) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if err := admit(ctx, checks, info.FullMethod); err != nil {
			return nil, err
		}
		return handler(ctx, req)
	}
}

// StreamServerInterceptor admits a stream if all of its checks do. They are
// made once, when it opens; its messages are not counted.
func StreamServerInterceptor(checks Checks) grpc.StreamServerInterceptor {
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if err := admit(stream.Context(), checks, info.FullMethod); err != nil {
			return err
		}
		return handler(srv, stream)
	}
}

// admit returns the status that ends the call, or nil if it may go on.
func admit(ctx context.Context, checksOf Checks, method string) error {
	checks, err := checksOf(ctx, method)
	if err != nil {
		if _, ok := status.FromError(err); ok {
			return err
		}
		return status.Error(codes.InvalidArgument, "the call has no valid rate limit key")
	}
	if len(checks) == 0 {
		return nil
	}
	d, err := lease.AllowAll(ctx, checks...)
	if err != nil {
		return failure(ctx, err)
	}
	if !d.Allowed {
		pushBack(ctx, d.RetryAfter)
		return refusal(d)
	}
	return nil
}

// pushBack tells a client's retry policy how long to wait. The policy reads only
// this trailer, and without it retries on its own short backoff.
func pushBack(ctx context.Context, wait time.Duration) {
	ms := int64(-1) // a negative value means "do not retry"
	if wait != lease.Never {
		// Round up, or the retry would come just too early. Clients may read the
		// number into 32 bits, which hold 24 days.
		ms = min(int64(max(wait-1, 0)/time.Millisecond)+1, math.MaxInt32)
	}
	// This fails only if the call has ended, and then no client is listening.
	_ = grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", strconv.FormatInt(ms, 10)))
}

func refusal(d lease.Decision) error {
	s := status.Newf(codes.ResourceExhausted, "rate limit %q exceeded", d.Name)
	if d.RetryAfter != lease.Never {
		if detailed, err := s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(d.RetryAfter)}); err == nil {
			s = detailed
		}
	}
	return s.Err()
}

// failure words the status itself, because err may name internal addresses.
func failure(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, lease.ErrUnavailable), errors.Is(err, lease.ErrClosed):
		return status.Error(codes.Unavailable, "the rate limiter is unavailable")
	case errors.Is(err, lease.ErrInvalidKey):
		return status.Error(codes.InvalidArgument, "the rate limit key is too long")
	case errors.Is(err, lease.ErrExceedsBurst):
		pushBack(ctx, lease.Never)
		return status.Error(codes.ResourceExhausted, "the call costs more than the limit ever allows")
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	slog.ErrorContext(ctx, "rate limit check failed", "error", err)
	return status.Error(codes.Internal, "the rate limit check failed")
}
