package lease_test

import (
	"fmt"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func ExampleWithReset() {
	store := leasetest.NewStore()
	plan, err := lease.New(store, "plan", lease.Quota(50_000), lease.WithReset(lease.Monthly, time.UTC))
	check(err)
	defer plan.Close()

	d, err := plan.AllowN(ctx, "acme", 1200)
	check(err)
	fmt.Println(d.Remaining, "left until day", time.Now().Add(d.ResetAfter).UTC().Day(), "of next month")
	// Output: 48800 left until day 1 of next month
}

func ExampleLimiter_Peek() {
	plan := must(lease.New(leasetest.NewStore(), "plan", lease.Quota(100)))
	defer plan.Close()

	show(plan.AllowN(ctx, "acme", 30))
	show(plan.Peek(ctx, "acme"))
	check(plan.Grant(ctx, "acme", 50))
	show(plan.Peek(ctx, "acme"))
	// Output:
	// plan: within limit, 70 left
	// plan: within limit, 70 left
	// plan: within limit, 120 left
}
