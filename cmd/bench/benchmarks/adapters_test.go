package benchmarks

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tokenlease/tokenlease/cmd/bench/internal/testbed"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasegrpc"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

const clientMetadata = "client-id"

func BenchmarkGRPC(b *testing.B) {
	server := openServer(b)
	for name, limit := range map[string]lease.Limit{"admitted": ample, "refused": lease.PerSecond(100)} {
		b.Run(name+"/tokenlease", func(b *testing.B) {
			timeInterceptor(b, leasegrpc.UnaryServerInterceptor(leasegrpc.ByMetadata(newLimiter(b, server, limit), clientMetadata)))
		})
		b.Run(name+"/x-time-rate", func(b *testing.B) {
			buckets := &testbed.LocalBuckets{Limit: limit}
			timeInterceptor(b, func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				if !buckets.Get(metadata.ValueFromIncomingContext(ctx, clientMetadata)[0]).Allow() {
					return nil, status.Error(codes.ResourceExhausted, "too many requests")
				}
				return next(ctx, req)
			})
		})
	}
}

// timeInterceptor uses a handler that does nothing, so the time is what the interceptor adds.
func timeInterceptor(b *testing.B, interceptor grpc.UnaryServerInterceptor) {
	ctx := metadata.NewIncomingContext(b.Context(), metadata.Pairs(clientMetadata, "a"))
	info := &grpc.UnaryServerInfo{FullMethod: "/shop.Orders/Create"}
	handler := func(context.Context, any) (any, error) { return nil, nil }
	timeHot(b, func(context.Context, string) (bool, error) {
		_, err := interceptor(ctx, nil, info, handler)
		if status.Code(err) == codes.ResourceExhausted {
			return false, nil
		}
		return true, err
	})
}

// cannedTransport answers every request at once, without a network.
type cannedTransport struct{ response http.Response }

func (c *cannedTransport) RoundTrip(*http.Request) (*http.Response, error) { return &c.response, nil }

func BenchmarkHTTPTransport(b *testing.B) {
	transport := &leasehttp.Transport{
		Limiter: newLimiter(b, openServer(b), ample),
		Base:    &cannedTransport{http.Response{StatusCode: http.StatusOK, Body: http.NoBody}},
	}
	request := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "http://example.com/", nil)
	timeHot(b, func(context.Context, string) (bool, error) {
		response, err := transport.RoundTrip(request)
		if err != nil {
			return false, err
		}
		return true, response.Body.Close()
	})
}
