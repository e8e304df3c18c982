package leaserules_test

import (
	"fmt"
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leaserules"
	"github.com/tokenlease/tokenlease/redisstore"
)

func ExampleFromRedis() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	mux := http.NewServeMux()

	rules, err := leaserules.FromRedis(redisstore.New(rdb), leaserules.NewRepository(rdb, redisstore.DefaultPrefix))
	if err != nil {
		log.Fatal(err)
	}
	defer rules.Close()
	handler := leasehttp.Middleware(rules.HTTP())(mux)

	log.Print(http.ListenAndServe("localhost:8000", handler))
}

func ExampleEnforcer_Checks() {
	var rules *leaserules.Enforcer          // from FromRedis or FromFile
	var tenantOf func(*http.Request) string // from your authentication

	limit := leasehttp.Middleware(func(r *http.Request) ([]lease.Check, error) {
		request := leaserules.HTTPRequest(r)
		if err := request.Set("tenant", tenantOf(r)); err != nil {
			return nil, err
		}
		return rules.Checks(&request)
	})

	http.Handle("/", limit(http.NotFoundHandler()))
}

func ExampleRules_Match() {
	rules, err := leaserules.Parse([]byte("rules: [{name: login, match: {path: /login}, key: ip, limit: 5/15m}]"))
	if err != nil {
		log.Fatal(err)
	}
	var request leaserules.Request
	_ = request.Set("path", "/a/../%6cogin")
	_ = request.Set("ip", "192.0.2.1")
	for _, m := range rules.Match(&request) {
		fmt.Println(m.Rule.Name, m.Rule.Limit, m.Key)
	}
	// Output: login 5/15m 192.0.2.1
}
