package recipes_test

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tokenlease/tokenlease/examples/recipes"
	"github.com/tokenlease/tokenlease/lease"
)

func loginGuard(store lease.Store, serve func(http.Handler) error) error {
	return recipes.LoginGuard(store, func(_, password string) bool {
		time.Sleep(100 * time.Millisecond) // as a password hash takes
		return password == "right"
	}, ok, serve)
}

func (f *fleet) login(credentials string) func() *httptest.ResponseRecorder {
	return func() *httptest.ResponseRecorder {
		return f.send("POST", "/", "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)))
	}
}

func TestFiveFailuresLockAnAccountForFifteenMinutes(t *testing.T) {
	inFleet(t, loginGuard, func(t *testing.T, f *fleet) {
		for range 2 {
			assert.Equal(t, map[int]int{401: 5}, tally(5, f.login("alice:wrong")))
			locked := f.login("ALICE:right")()
			assert.Equal(t, []any{429, "900"}, []any{locked.Code, locked.Header().Get("Retry-After")})
			assert.Equal(t, 200, f.login("bob:right")().Code)
			time.Sleep(15*time.Minute - time.Second)
			assert.Equal(t, map[int]int{429: nodes}, tally(nodes, f.login("alice:right")))
			time.Sleep(time.Second)
		}
		assert.Equal(t, 200, f.login("alice:right")().Code)
	})
}

func TestOnlyFailuresCountAndASuccessClearsThem(t *testing.T) {
	inFleet(t, loginGuard, func(t *testing.T, f *fleet) {
		assert.Equal(t, map[int]int{200: 20}, tally(20, f.login("alice:right")))
		for range 3 {
			assert.Equal(t, map[int]int{401: 4}, tally(4, f.login("alice:wrong")))
			assert.Equal(t, 200, f.login("alice:right")().Code)
		}
		assert.Equal(t, map[int]int{401: 5, 429: 1}, tally(6, f.login("alice:wrong")))
	})
}

func TestParallelGuessesGetExactlyFive(t *testing.T) {
	inFleet(t, loginGuard, func(t *testing.T, f *fleet) {
		var guesses sync.WaitGroup
		answers := make(chan *httptest.ResponseRecorder, 200)
		for range cap(answers) {
			guesses.Go(func() { answers <- f.login("alice:wrong")() })
		}
		guesses.Wait()
		assert.Equal(t, map[int]int{401: 5, 429: 195}, tally(cap(answers), func() *httptest.ResponseRecorder { return <-answers }))
		time.Sleep(14 * time.Minute)
		assert.Equal(t, 429, f.login("alice:right")().Code)
	})
}

func TestALoginCostsTwoScriptCallsAndAFailureOne(t *testing.T) {
	inFleet(t, loginGuard, func(t *testing.T, f *fleet) {
		assert.Equal(t, 2, f.callsOf(func() { f.login("alice:right")() }))
		assert.Equal(t, 1, f.callsOf(func() { f.login("alice:wrong")() }))
	})
}
