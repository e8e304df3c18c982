package lease_test

import (
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func ExampleParseLimit() {
	for _, text := range []string{"10 per minute", "20/h burst 5", "50,000"} {
		fmt.Println(lease.ParseLimit(text))
	}
	// Output:
	// 10/m <nil>
	// 5/15m <nil>
	// 50000 <nil>
}

func ExampleLimit_Set() {
	limit := lease.PerSecond(10) // the default
	flag.Var(&limit, "limit", "requests for each client, such as 100/m")
	flag.Parse()
}

func ExampleQuota_monthly() {
	store := leasetest.NewStore()
	plan, err := lease.New(store, "plan", lease.Quota(50_000), lease.WithReset(lease.Monthly, time.UTC))
	if err != nil {
		log.Fatal(err)
	}
	defer plan.Close()
	show(plan.AllowN(ctx, "customer:7", 1000))
	// Output: plan: within limit, 49000 left
}

func ExamplePerMinute_forEachUser() {
	store := leasetest.NewStore()
	lim, err := lease.New(store, "api", lease.PerMinute(100), lease.WithStandingLease())
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
	show(lim.Allow(ctx, "user:42"))
	// Output: api: within limit, 99 left
}
