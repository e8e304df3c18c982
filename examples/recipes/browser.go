package recipes

import (
	"net/http"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// Browser serves api to the scripts of pages at origin, such as "https://app.example.com".
func Browser(store lease.Store, origin string, api http.Handler, serve func(http.Handler) error) error {
	lim, err := lease.New(store, "api", lease.PerMinute(100))
	if err != nil {
		return err
	}
	defer lim.Close()
	limited := leasehttp.Middleware(leasehttp.ByHeader(lim, "Authorization"))(api)

	return serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "Retry-After, RateLimit, RateLimit-Policy")
		if r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "" {
			w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
			w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type")
			w.WriteHeader(http.StatusNoContent)
			return
		}
		limited.ServeHTTP(w, r)
	}))
}
