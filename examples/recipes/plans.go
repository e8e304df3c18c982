package recipes

import (
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// Customer is a row of the database, with limits such as "600/m" and "50000".
type Customer struct {
	ID            string
	Rate, Monthly lease.Limit
}

// Plans serves api within each customer's plan, and tells the month's usage at /usage.
func Plans(store lease.Store, customerOf func(*http.Request) Customer, api http.Handler, serve func(http.Handler) error) error {
	var seen sync.Map // a limit function must do no I/O, so it reads the row from here
	idOf := func(r *http.Request) string { c := customerOf(r); seen.Store(c.ID, c); return c.ID }
	row := func(id string) Customer { c, _ := seen.Load(id); return c.(Customer) }

	rate, err := lease.New(store, "rate", lease.Blocked, lease.WithLimitFunc(func(id string) lease.Limit { return row(id).Rate }))
	if err != nil {
		return err
	}
	defer rate.Close()
	monthly, err := lease.New(store, "monthly", lease.Blocked, lease.WithReset(lease.Monthly, time.UTC),
		lease.WithLimitFunc(func(id string) lease.Limit { return row(id).Monthly }))
	if err != nil {
		return err
	}
	defer monthly.Close()

	mux := http.NewServeMux()
	mux.Handle("/", leasehttp.Middleware(leasehttp.All(leasehttp.ByKey(rate, idOf), leasehttp.ByKey(monthly, idOf)))(api))
	mux.HandleFunc("GET /usage", func(w http.ResponseWriter, r *http.Request) {
		d, err := monthly.Peek(r.Context(), idOf(r))
		if err != nil {
			http.Error(w, "usage is unavailable", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{"quota": d.Limit, "remaining": d.Remaining, "resets_in": int(d.ResetAfter.Seconds())})
	})
	return serve(mux)
}
