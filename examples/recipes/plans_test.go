package recipes_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/examples/recipes"
	"github.com/tokenlease/tokenlease/lease"
)

// database holds each customer's rate and monthly quota, as text.
type database map[string][2]string

func (db database) inFleet(t *testing.T, test func(*testing.T, *fleet)) {
	customerOf := func(r *http.Request) recipes.Customer {
		c := recipes.Customer{ID: r.Header.Get("Customer")}
		require.NoError(t, c.Rate.Set(db[c.ID][0]))
		require.NoError(t, c.Monthly.Set(db[c.ID][1]))
		return c
	}
	inFleet(t, func(store lease.Store, serve func(http.Handler) error) error {
		return recipes.Plans(store, customerOf, ok, serve)
	}, test)
}

func (f *fleet) as(customer, path string) func() *httptest.ResponseRecorder {
	return func() *httptest.ResponseRecorder { return f.send(http.MethodGet, path, "Customer", customer) }
}

// A bubble's clock starts on the first of January 2000.
var february = time.Date(2000, time.February, 1, 0, 0, 0, 0, time.UTC)

func secondsUntil(t time.Time) int { return int(time.Until(t).Seconds()) }

func TestACustomerGetsTheRateAndTheQuotaOfTheirPlan(t *testing.T) {
	db := database{"free": {"10/m", "15"}, "paid": {"100/m", "50000"}}
	db.inFleet(t, func(t *testing.T, f *fleet) {
		time.Sleep(time.Second / 2) // so that no wait is close to a whole second
		assert.Equal(t, map[int]int{200: 10, 429: 10}, tally(20, f.as("free", "/")))
		assert.Equal(t, map[int]int{200: 20}, tally(20, f.as("paid", "/")))
		assert.JSONEq(t, fmt.Sprintf(`{"quota": "15", "remaining": 5, "resets_in": %d}`, secondsUntil(february)),
			f.as("free", "/usage")().Body.String())

		time.Sleep(time.Minute)
		assert.Equal(t, map[int]int{200: 5, 429: 1}, tally(6, f.as("free", "/")))
		spent, wait := f.as("free", "/")().Header(), strconv.Itoa(secondsUntil(february)+1)
		assert.Equal(t, wait, spent.Get("Retry-After"))
		assert.Equal(t, `"monthly";r=0;t=`+wait+`, "rate";r=5;t=6`, spent.Get("RateLimit"))
		assert.Equal(t, `"rate";r=99;t=1, "monthly";r=49979;t=`+wait, f.as("paid", "/")().Header().Get("RateLimit"))
		assert.Contains(t, f.as("free", "/usage")().Body.String(), `"remaining":0`)

		time.Sleep(time.Until(february))
		assert.Contains(t, f.as("free", "/usage")().Body.String(), `"remaining":15`)
		assert.Equal(t, map[int]int{200: 10, 429: 1}, tally(11, f.as("free", "/")))
	})
}

func TestAnUpgradeKeepsWhatWasUsed(t *testing.T) {
	db := database{"alice": {"100/m", "10"}}
	db.inFleet(t, func(t *testing.T, f *fleet) {
		assert.Equal(t, map[int]int{200: 10, 429: 5}, tally(15, f.as("alice", "/")))
		db["alice"] = [2]string{"unlimited", "50"}
		assert.Equal(t, map[int]int{200: 40, 429: 5}, tally(45, f.as("alice", "/")))
	})
}

func TestADowngradeBindsWithinSeconds(t *testing.T) {
	db := database{"alice": {"100/m", "50000"}}
	db.inFleet(t, func(t *testing.T, f *fleet) {
		assert.Equal(t, map[int]int{200: 3}, tally(3, f.as("alice", "/")))
		db["alice"] = [2]string{"100/m", "10"}
		time.Sleep(2 * time.Second)
		assert.Equal(t, map[int]int{200: 10, 429: 5}, tally(15, f.as("alice", "/")))
	})
}

func TestTheScriptCallsOfAPlan(t *testing.T) {
	db := database{"idle": {"100/m", "50000"}, "busy": {"60000/m", "10000000"}}
	db.inFleet(t, func(t *testing.T, f *fleet) {
		assert.Equal(t, 2, f.callsOf(func() { f.as("idle", "/")() }))
		assert.Equal(t, 1, f.callsOf(func() { f.as("idle", "/usage")() }))
		assert.InDelta(t, 150, f.callsOf(func() {
			for range 3000 {
				require.Equal(t, 200, f.as("busy", "/")().Code)
				time.Sleep(3 * time.Millisecond)
			}
		}), 100)
	})
}
