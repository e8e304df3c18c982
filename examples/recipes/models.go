package recipes

import (
	"log/slog"
	"net/http"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// Model is the language model behind the gateway.
type Model interface {
	// Estimate guesses a request's tokens. It gives the same answer each time that it is asked.
	Estimate(*http.Request) int
	// Complete answers the request, and returns the tokens that it really used.
	Complete(http.ResponseWriter, *http.Request) (used int)
}

// ModelGateway gives each team 600 requests and 200,000 tokens a minute.
func ModelGateway(store lease.Store, teamOf func(*http.Request) string, model Model, serve func(http.Handler) error) error {
	requests, err := lease.New(store, "requests", lease.PerMinute(600), lease.WithStandingLease())
	if err != nil {
		return err
	}
	defer requests.Close()
	tokens, err := lease.New(store, "tokens", lease.PerMinute(200_000), lease.WithStandingLease())
	if err != nil {
		return err
	}
	defer tokens.Close()

	limited := leasehttp.Middleware(leasehttp.All(
		leasehttp.ByKey(requests, teamOf),
		leasehttp.Cost(leasehttp.ByKey(tokens, teamOf), model.Estimate),
	))
	return serve(limited(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		estimate := model.Estimate(r)
		settle, difference := tokens.Charge, model.Complete(w, r)-estimate
		if difference < 0 {
			settle, difference = tokens.Refund, -difference
		}
		if err := settle(r.Context(), teamOf(r), difference); err != nil {
			slog.Error("the tokens were not settled", "error", err)
		}
	})))
}
