// Command start is the service of docs/start.md: five requests a minute for each client.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/redisstore"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()

	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	lim, err := lease.New(redisstore.New(rdb), "hello", lease.PerMinute(5))
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	limited := leasehttp.Middleware(leasehttp.ByHeader(lim, "X-Client-ID"))
	log.Print(http.ListenAndServe(*listen, limited(hello)))
}
