package recipes_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/examples/recipes"
	"github.com/tokenlease/tokenlease/lease"
)

// toldModel estimates and uses what the request's headers say.
type toldModel struct{}

func (toldModel) Estimate(r *http.Request) int {
	n, _ := strconv.Atoi(r.Header.Get("Estimate"))
	return n
}

func (toldModel) Complete(_ http.ResponseWriter, r *http.Request) int {
	n, _ := strconv.Atoi(r.Header.Get("Used"))
	return n
}

func modelGateway(store lease.Store, serve func(http.Handler) error) error {
	return recipes.ModelGateway(store, func(r *http.Request) string { return r.Header.Get("Team") }, toldModel{}, serve)
}

func (f *fleet) complete(team string, estimate, used int) *httptest.ResponseRecorder {
	return f.send("POST", "/", "Team", team, "Estimate", strconv.Itoa(estimate), "Used", strconv.Itoa(used))
}

func TestATeamPaysForTheTokensThatItUsed(t *testing.T) {
	inFleet(t, modelGateway, func(t *testing.T, f *fleet) {
		first := f.complete("thrifty", 199_000, 1000)
		assert.Equal(t, `"requests";r=599;t=1, "tokens";r=1000;t=60`, first.Header().Get("RateLimit"))
		assert.Equal(t, 200, f.complete("thrifty", 198_000, 198_000).Code, "the refund has reached the next node")
		assert.Equal(t, 429, f.complete("thrifty", 2000, 0).Code)

		assert.Equal(t, 200, f.complete("greedy", 1000, 300_000).Code)
		inDebt := f.complete("greedy", 1000, 1000)
		assert.Equal(t, []any{429, "31"}, []any{inDebt.Code, inDebt.Header().Get("Retry-After")})
		time.Sleep(31 * time.Second)
		assert.Equal(t, 200, f.complete("greedy", 1000, 1000).Code)
	})
}

func TestSmallRequestsMeetTheRequestLimit(t *testing.T) {
	inFleet(t, modelGateway, func(t *testing.T, f *fleet) {
		start := time.Now()
		admitted := tally(1000, func() *httptest.ResponseRecorder { return f.complete("a", 10, 5) })[200]
		assert.GreaterOrEqual(t, admitted, 540, "the burst, less the slack")
		assert.LessOrEqual(t, float64(admitted), 600+10*time.Since(start).Seconds())
	})
}

func TestAQuietTeamsRequestCostsThreeScriptCalls(t *testing.T) {
	inFleet(t, modelGateway, func(t *testing.T, f *fleet) {
		assert.Equal(t, 3, f.callsOf(func() { f.complete("a", 300, 200) }))
		assert.Equal(t, 2, f.callsOf(func() { f.complete("a", 300, 300) }), "a right estimate needs no settling")
	})
}

func TestABusyGatewayHardlyCallsTheStore(t *testing.T) {
	inFleet(t, modelGateway, func(t *testing.T, f *fleet) {
		const teams, requests = 500, 1000
		serveASecond := func() int {
			before := f.store.calls.Load()
			for i := range requests {
				assert.Equal(t, 200, f.complete(strconv.Itoa(i%teams), 300, 200+i%150).Code)
				time.Sleep(time.Second / requests)
			}
			return int(f.store.calls.Load() - before)
		}
		serveASecond() // in which the nodes get their shares
		calls := serveASecond()
		assert.Positive(t, calls)
		assert.Less(t, calls, requests/10)

		// The shares lose no debt: a team that overran is refused on every node, once they have heard.
		assert.Equal(t, 200, f.complete("greedy", 300, 300_000).Code)
		serveASecond()
		assert.Equal(t, map[int]int{429: nodes}, tally(nodes, func() *httptest.ResponseRecorder { return f.complete("greedy", 300, 300) }))
	})
}
