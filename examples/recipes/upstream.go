package recipes

import (
	"net/http"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// Upstream gives work a client that keeps the whole fleet under another service's "15 a minute".
func Upstream(store lease.Store, work func(*http.Client) error) error {
	// A burst of 1 spaces the requests evenly. The extra second allows for a request
	// that is slow on its way, and so arrives close to the next.
	lim, err := lease.New(store, "upstream", lease.Per(15, 61*time.Second).WithBurst(1))
	if err != nil {
		return err
	}
	defer lim.Close()
	return work(&http.Client{Transport: &leasehttp.Transport{Limiter: lim}})
}
