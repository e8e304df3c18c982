package leaserules

import (
	"context"
	"net/http"
	"net/netip"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasegrpc"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// HTTP returns the rules as checks for leasehttp.Middleware. To add attributes of your
// own, write checks that call [HTTPRequest], [Request.Set] and [Enforcer.Checks].
func (e *Enforcer) HTTP(trustedProxies ...netip.Prefix) leasehttp.Checks {
	return func(r *http.Request) ([]lease.Check, error) {
		request := HTTPRequest(r, trustedProxies...)
		return e.Checks(&request)
	}
}

// GRPC returns the rules as checks for the interceptors of leasegrpc. To add attributes of
// your own, write checks that call [GRPCRequest], [Request.Set] and [Enforcer.Checks].
func (e *Enforcer) GRPC(trustedProxies ...netip.Prefix) leasegrpc.Checks {
	return func(ctx context.Context, fullMethod string) ([]lease.Check, error) {
		request := GRPCRequest(ctx, fullMethod, trustedProxies...)
		return e.Checks(&request)
	}
}

// GRPCStatus makes leasegrpc end the call with Unavailable, and not blame the client.
func (err notReady) GRPCStatus() *status.Status { return status.New(codes.Unavailable, err.Error()) }

// GRPCRequest returns the attributes of a gRPC call as a gateway would see them: the
// method is POST, the path is the full method, such as "/shop.Orders/Create", and the
// metadata are headers.
func GRPCRequest(ctx context.Context, fullMethod string, trustedProxies ...netip.Prefix) Request {
	md, _ := metadata.FromIncomingContext(ctx)
	request := Request{method: http.MethodPost, path: cleanDecodedPath(fullMethod), header: make(http.Header, len(md))}
	for name, values := range md {
		request.header[http.CanonicalHeaderKey(name)] = values
	}
	request.host = hostName(request.header.Get(":authority"))
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		request.ip = leasehttp.ClientAddr(p.Addr.String(), md["x-forwarded-for"], trustedProxies...)
	}
	return request
}
