package demo

import (
	"context"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// A caller sends one request over and over. Its rate, for the whole fleet, swings by a
// third over each period. The addresses are from the ranges that are kept for documentation.
type caller struct {
	attributes string
	perSecond  float64
	period     time.Duration
}

var callers = []caller{
	{"path=/v1/orders tenant=tenant-1", 480, 70 * time.Second},
	{"path=/v1/orders tenant=tenant-2", 650, 110 * time.Second},
	{"path=/v1/items tenant=tenant-3", 170, 45 * time.Second},
	{"path=/v1/items tenant=tenant-4", 90, 160 * time.Second},
	{"path=/v1/items tenant=tenant-5", 4, 30 * time.Second},
	{"path=/login method=POST ip=203.0.113.66", 6, 50 * time.Second},
	{"path=/login method=POST ip=198.51.100.7", 0.01, time.Minute},
	{"path=/export header.x-api-key=demo-key", 1.5, time.Minute},
	{"path=/search ip=192.0.2.10", 70, 90 * time.Second},
	{"path=/search ip=192.0.2.11", 3, 40 * time.Second},
}

// serve sends one node its part of every caller's requests, until ctx ends.
func serve(ctx context.Context, enforcer *leaserules.Enforcer) {
	var calling sync.WaitGroup
	for _, c := range callers {
		calling.Go(func() { c.call(ctx, enforcer) })
	}
	calling.Wait()
}

func (c caller) call(ctx context.Context, enforcer *leaserules.Enforcer) {
	var request leaserules.Request
	for attribute := range strings.FieldsSeq(c.attributes) {
		name, value, _ := strings.Cut(attribute, "=")
		_ = request.Set(name, value) // fails only on a bad address
	}
	const tick = 25 * time.Millisecond
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for due := rand.Float64(); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			swing := math.Sin(2 * math.Pi * float64(now.UnixMilli()) / float64(c.period.Milliseconds()))
			due += c.perSecond / nodes * tick.Seconds() * (1 + swing/3)
		}
		for ; due >= 1; due-- {
			if checks, err := enforcer.Checks(&request); err == nil {
				_, _ = lease.AllowAll(ctx, checks...) // the console shows what came of it
			}
		}
	}
}
