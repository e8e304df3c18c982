package lease_test

import (
	"fmt"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func ExampleLimiter_Allow() {
	lim := must(lease.New(leasetest.NewStore(), "api", lease.PerHour(1)))
	defer lim.Close()

	for range 2 {
		d, err := lim.Allow(ctx, "user:42")
		switch {
		case err != nil:
			fmt.Println("no decision:", err) // usually, Redis is away
		case !d.Allowed:
			fmt.Printf("come back in %.0f s\n", d.RetryAfter.Seconds())
		default:
			fmt.Println("go ahead")
		}
	}
	// Output:
	// go ahead
	// come back in 3600 s
}

func ExampleAllowAll_twoLimits() {
	store := leasetest.NewStore()
	perUser := must(lease.New(store, "user", lease.PerHour(10)))
	defer perUser.Close()
	global := must(lease.New(store, "global", lease.PerHour(100)))
	defer global.Close()

	d, err := lease.AllowAll(ctx,
		lease.Check{Limiter: perUser, Key: "user:42"},
		lease.Check{Limiter: global, Key: "all"},
	)
	show(d, err)
	// Output: user: within limit, 9 left
}

func ExampleWithOutagePolicy() {
	store := leasetest.NewStore()
	lim, err := lease.New(store, "api", lease.PerSecond(1000), lease.WithOutagePolicy(lease.FailLocal(8)))
	check(err)
	defer lim.Close()

	show(lim.Allow(ctx, "user:42"))
	// Output: api: within limit, 999 left
}
