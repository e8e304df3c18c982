package main

import (
	"math"
	"net/http"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

func (c *envoyCall) response(descriptors int) *rls.RateLimitResponse {
	out := &rls.RateLimitResponse{OverallCode: envoyCode(c.decision.Allowed), Statuses: make([]*rls.RateLimitResponse_DescriptorStatus, descriptors)}
	for descriptor := range out.Statuses {
		out.Statuses[descriptor] = descriptorStatus(c.tightest(descriptor))
	}
	header := http.Header{}
	leasehttp.SetHeaders(header, c.decision, c.checks, c.results)
	out.ResponseHeadersToAdd = make([]*core.HeaderValue, 0, len(header))
	for name, values := range header {
		out.ResponseHeadersToAdd = append(out.ResponseHeadersToAdd, &core.HeaderValue{Key: name, Value: values[0]})
	}
	return out
}

func envoyCode(allowed bool) rls.RateLimitResponse_Code {
	if allowed {
		return rls.RateLimitResponse_OK
	}
	return rls.RateLimitResponse_OVER_LIMIT
}

// tightest returns the one result that a descriptor's status has room for, or nil if it has none.
func (c *envoyCall) tightest(descriptor int) (tightest *lease.Decision) {
	for _, link := range c.links {
		d := &c.results[link.Check]
		if link.Part != descriptor || !isToldOf(d) || d.Limit == lease.Unlimited || d.Reason == lease.OutageOpen {
			continue
		}
		if tightest == nil || d.RetryAfter > tightest.RetryAfter || d.RetryAfter == tightest.RetryAfter && d.Remaining < tightest.Remaining {
			tightest = d
		}
	}
	return tightest
}

func descriptorStatus(d *lease.Decision) *rls.RateLimitResponse_DescriptorStatus {
	if d == nil {
		return &rls.RateLimitResponse_DescriptorStatus{Code: rls.RateLimitResponse_OK}
	}
	status := &rls.RateLimitResponse_DescriptorStatus{
		Code: envoyCode(d.Allowed), CurrentLimit: &rls.RateLimitResponse_RateLimit{Name: d.Name}, LimitRemaining: clamp(float64(d.Remaining)),
	}
	status.CurrentLimit.RequestsPerUnit, status.CurrentLimit.Unit = perUnit(d.Limit)
	// Envoy's clients take the reset for the time to come back, and a bucket admits again long before it is full.
	wait := d.ResetAfter
	if !d.Allowed {
		wait = d.RetryAfter
	}
	if wait != lease.Never {
		status.DurationUntilReset = durationpb.New(wait)
	}
	return status
}

var envoyUnits = [...]struct {
	unit   rls.RateLimitResponse_RateLimit_Unit
	length time.Duration
}{
	{rls.RateLimitResponse_RateLimit_SECOND, time.Second},
	{rls.RateLimitResponse_RateLimit_MINUTE, time.Minute},
	{rls.RateLimitResponse_RateLimit_HOUR, time.Hour},
	{rls.RateLimitResponse_RateLimit_DAY, 24 * time.Hour},
	{rls.RateLimitResponse_RateLimit_WEEK, 7 * 24 * time.Hour},
}

// perUnit gives a rate in the unit whose count is the burst, as in 600/m, or else in the
// shortest with a whole count: 5/15m is 20 an hour. A quota has a count and no unit.
func perUnit(limit lease.Limit) (count uint32, unit rls.RateLimitResponse_RateLimit_Unit) {
	count = clamp(float64(limit.Burst))
	for _, u := range envoyUnits {
		exact := float64(limit.Rate) * u.length.Seconds()
		whole := math.Round(exact)
		if whole >= 1 && math.Abs(exact-whole) < 1e-6 && (unit == rls.RateLimitResponse_RateLimit_UNKNOWN || whole == float64(limit.Burst)) {
			count, unit = clamp(whole), u.unit
		}
	}
	return count, unit
}

func clamp(count float64) uint32 { return uint32(min(count, math.MaxUint32)) }
