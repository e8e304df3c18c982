package console

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/redisstore"
)

var quiet = slog.New(slog.DiscardHandler)

func newConsole(t *testing.T, client redis.UniversalClient, readOnly bool) *Console {
	c := New(Config{
		Connect: func(context.Context) (redis.UniversalClient, error) { return client, nil },
		NewAdmin: func(client redis.UniversalClient) *admin.Admin {
			a := admin.New(client, redisstore.DefaultPrefix, admin.Author{User: "tester", Via: "console"})
			a.Timeout, a.Audit = time.Minute, quiet
			return a
		},
		Prefix: redisstore.DefaultPrefix, Timeout: time.Minute, Redact: func(text string) string { return text }, ReadOnly: readOnly,
	})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func serve(c *Console, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	c.ServeHTTP(w, r)
	return w
}

// pageRequest is a call as the console's own page makes it.
func pageRequest(c *Console, name, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://127.0.0.1:8000/api/"+name, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Sec-Fetch-Site", "same-origin")
	r.AddCookie(serve(c, httptest.NewRequest(http.MethodGet, "http://127.0.0.1:8000/?token="+c.Token(), nil)).Result().Cookies()[0])
	return r
}

// call makes a call that must succeed.
func call[Out, In any](t *testing.T, c *Console, name string, in In) (out Out) {
	t.Helper()
	body, err := json.Marshal(in)
	require.NoError(t, err)
	w := serve(c, pageRequest(c, name, string(body)))
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &out))
	return out
}

func newLimiter(t *testing.T, client redis.UniversalClient, name string, limit lease.Limit, options ...lease.Option) *lease.Limiter {
	lim, err := lease.New(redisstore.New(client), name, limit, append(options, lease.WithStoreTimeout(time.Minute), lease.WithLogger(quiet))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lim.Close() })
	return lim
}

func allow(t *testing.T, lim *lease.Limiter, key string, calls int) {
	t.Helper()
	for range calls {
		_, err := lim.Allow(t.Context(), key)
		require.NoError(t, err)
	}
}
