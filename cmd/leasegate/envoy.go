package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// maxDescriptors is far more than the handful that a route has.
const maxDescriptors = 64

// envoyService is Envoy's rate limit service, version 3.
type envoyService struct {
	rls.UnimplementedRateLimitServiceServer
	*gate
}

// An envoyCall is one call's checks, and what became of them.
type envoyCall struct {
	checks   []lease.Check
	links    []leaserules.Link // from descriptors to checks
	results  []lease.Decision  // of each check
	decision lease.Decision
}

func (s *envoyService) ShouldRateLimit(ctx context.Context, in *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	var few [2]leaserules.Request
	parts, err := appendParts(few[:0], in)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	var call envoyCall
	if call.checks, call.links, err = s.rules.JointChecks(parts); err == nil {
		call.results = make([]lease.Decision, len(call.checks))
		err = call.decide(ctx, parts)
	}
	switch {
	case err == nil:
	case errors.Is(err, lease.ErrExceedsBurst):
		// Envoy may let a request through after an error, so this must be a refusal.
		call.refuseForGood()
	case leasehttp.StatusOf(err) == http.StatusServiceUnavailable:
		return nil, status.Error(codes.Unavailable, s.explain(err))
	default:
		return nil, status.Error(codes.Internal, s.explain(err))
	}
	return call.response(len(parts)), nil
}

// appendParts makes a request of each descriptor. One that adds no hits has a Cost of 0.
func appendParts(parts []leaserules.Request, in *rls.RateLimitRequest) ([]leaserules.Request, error) {
	switch {
	case in.GetDomain() == "":
		return nil, errors.New("the domain is empty")
	case len(in.GetDescriptors()) == 0 || len(in.GetDescriptors()) > maxDescriptors:
		return nil, fmt.Errorf("a call must have from 1 to %d descriptors", maxDescriptors)
	}
	for i, descriptor := range in.GetDescriptors() {
		if descriptor.GetIsNegativeHits() {
			return nil, fmt.Errorf("descriptor %d: is_negative_hits is not supported, because no caller may lift a limit", i)
		}
		hits := uint64(max(in.GetHitsAddend(), 1))
		if own := descriptor.GetHitsAddend(); own != nil {
			hits = own.GetValue()
		}
		part := leaserules.Request{Cost: int(min(hits, lease.MaxTokens))}
		for _, entry := range descriptor.GetEntries() {
			name := entry.GetKey()
			if name == "remote_address" { // Envoy's action of that name cannot call it anything else
				name = "ip"
			}
			if err := part.Set(name, entry.GetValue()); err != nil {
				return nil, fmt.Errorf("descriptor %d: %w", i, err)
			}
		}
		_ = part.Set("domain", in.GetDomain()) // only an ip can be wrong
		parts = append(parts, part)
	}
	return parts, nil
}

func (c *envoyCall) decide(ctx context.Context, parts []leaserules.Request) (err error) {
	if !slices.ContainsFunc(parts, func(part leaserules.Request) bool { return part.Cost == 0 }) {
		c.decision, err = lease.AllowAllInto(ctx, c.results, c.checks...)
		return err
	}
	// A descriptor with no hits asks whether its buckets have a token, and takes none.
	// Those go first, so that if one is empty the others are not charged.
	var charged []lease.Check
	var indexes []int
	for i, check := range c.checks {
		if slices.ContainsFunc(c.links, func(l leaserules.Link) bool { return l.Check == i && parts[l.Part].Cost > 0 }) {
			charged, indexes = append(charged, check), append(indexes, i)
		} else if c.results[i], err = check.Limiter.Peek(ctx, check.Key); err != nil || !c.results[i].Allowed {
			c.decision = c.results[i]
			return err
		}
	}
	results := make([]lease.Decision, len(charged))
	c.decision, err = lease.AllowAllInto(ctx, results, charged...)
	for i, result := range results {
		c.results[indexes[i]] = result
	}
	return err
}

// refuseForGood turns ErrExceedsBurst into the results of a refusal that no wait will end.
func (c *envoyCall) refuseForGood() {
	c.decision = lease.Decision{Name: c.decision.Name, Limit: c.decision.Limit, Reason: lease.OverLimit, RetryAfter: lease.Never, ResetAfter: lease.Never}
	for i, check := range c.checks {
		if c.results[i] = (lease.Decision{}); check.Limiter.Name() == c.decision.Name && check.N > c.decision.Limit.Burst {
			c.results[i] = c.decision
		}
	}
}
