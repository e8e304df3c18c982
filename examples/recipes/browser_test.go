package recipes_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/examples/recipes"
	"github.com/tokenlease/tokenlease/lease"
)

func TestPreflightsAreFreeAndAScriptCanReadARefusal(t *testing.T) {
	const origin = "https://app.example.com"
	browser := func(store lease.Store, serve func(http.Handler) error) error {
		return recipes.Browser(store, origin, ok, serve)
	}
	inFleet(t, browser, func(t *testing.T, f *fleet) {
		preflight := func() *httptest.ResponseRecorder {
			return f.send("OPTIONS", "/", "Origin", origin, "Access-Control-Request-Method", "POST")
		}
		post := func() *httptest.ResponseRecorder {
			return f.send("POST", "/", "Origin", origin, "Authorization", "Bearer abc")
		}
		assert.Equal(t, 1, f.callsOf(func() { preflight(); post() }))
		assert.Equal(t, map[int]int{200: 100, 429: 1}, tally(101, post))

		refusal := post().Header()
		assert.Equal(t, origin, refusal.Get("Access-Control-Allow-Origin"))
		for _, name := range []string{"Retry-After", "RateLimit", "RateLimit-Policy"} {
			assert.NotEmpty(t, refusal.Get(name))
			assert.Contains(t, refusal.Get("Access-Control-Expose-Headers"), name)
		}
		allowed := preflight()
		assert.Equal(t, 204, allowed.Code)
		assert.Contains(t, allowed.Header().Get("Access-Control-Allow-Headers"), "Authorization")
	})
}
