package console

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/internal/redistest"
)

const (
	pauseBody = `{"limiter": "api", "key": "k", "action": "pause", "for": "1h"}`
	applyBody = `{"text": "rules:\n  - {name: api, limit: 1/s}\n"}`
)

// These requests go straight to the handler, and never onto a network.
func TestOnlyTheConsolesOwnPageCanMakeItAct(t *testing.T) {
	client := redistest.Mini(t).Client(t)
	c := newConsole(t, client, false)
	for name, bad := range map[string]struct {
		spoil  func(*http.Request)
		status int
	}{
		"no cookie":      {func(r *http.Request) { r.Header.Del("Cookie") }, http.StatusUnauthorized},
		"a wrong cookie": {func(r *http.Request) { r.Header.Set("Cookie", r.Header.Get("Cookie")+"X") }, http.StatusUnauthorized},
		"a wrong token":  {func(r *http.Request) { r.Header.Del("Cookie"); r.URL.RawQuery = "token=guess" }, http.StatusUnauthorized},
		"another name":   {func(r *http.Request) { r.Host = "localhost.example:8000" }, http.StatusForbidden},
		"another site":   {func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") }, http.StatusForbidden},
		"another port":   {func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "same-site") }, http.StatusForbidden},
		"a form":         {func(r *http.Request) { r.Header.Set("Content-Type", "text/plain") }, http.StatusUnsupportedMediaType},
		"a link":         {func(r *http.Request) { r.Method = http.MethodGet }, http.StatusNotFound},
		"an old browser": {func(r *http.Request) {
			r.Header.Del("Sec-Fetch-Site")
			r.Header.Set("Origin", "http://other.example")
		}, http.StatusForbidden},
	} {
		for call, body := range map[string]string{"key/change": pauseBody, "rules/apply": applyBody} {
			r := pageRequest(c, call, body)
			bad.spoil(r)
			assert.Equal(t, bad.status, serve(c, r).Code, name)
		}
	}
	require.Zero(t, client.DBSize(t.Context()).Val())

	for _, host := range []string{"localhost:9000", "[::1]:8000", "127.0.0.1"} { // as through a tunnel
		r := pageRequest(c, "key/change", pauseBody)
		r.Host = host
		assert.Equal(t, http.StatusOK, serve(c, r).Code, host)
	}
	for _, path := range []string{"/", "/app.js", "/api/about"} {
		assert.Equal(t, http.StatusUnauthorized, serve(c, httptest.NewRequest(http.MethodGet, "http://127.0.0.1"+path, nil)).Code)
	}
}

func TestAReadOnlyConsoleChangesNothing(t *testing.T) {
	client := redistest.Mini(t).Client(t)
	c := newConsole(t, client, true)
	assert.Equal(t, http.StatusForbidden, serve(c, pageRequest(c, "key/change", pauseBody)).Code)
	assert.Equal(t, http.StatusForbidden, serve(c, pageRequest(c, "rules/apply", applyBody)).Code)
	for _, name := range []string{"overview", "keys", "keys/find", "keys/in-force", "key", "rules", "rules/diff", "rules/check", "changes"} {
		w := serve(c, pageRequest(c, name, `{"limiter": "api", "key": "k", "text": "rules: []"}`))
		assert.Equal(t, http.StatusOK, w.Code, "%s: %s", name, w.Body)
	}
	assert.Zero(t, client.DBSize(t.Context()).Val())
}
