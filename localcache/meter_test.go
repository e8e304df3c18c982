package localcache

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheMeterHoldsSteadyAndFollowsAChangeAtOnce(t *testing.T) {
	random, m, now := rand.New(rand.NewPCG(1, 1)), newMeter(0), Time(0)
	feed := func(perSecond float64, calls int) float64 {
		for range calls {
			now += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second))
			m.record(now, 1, 5, ms)
		}
		return m.callRate(now, 20*ms)
	}
	assert.InEpsilon(t, 1000, feed(1000, 20_000), 0.02)
	assert.InEpsilon(t, 20_000, feed(20_000, 100), 0.25)
	assert.InEpsilon(t, 500, feed(500, 40), 0.35)
	assert.InEpsilon(t, 5, m.cost, 0.01)

	now = m.fallsAt(ms)
	m.record(now, 0, 0, ms)
	assert.Less(t, m.callRate(now, 20*ms), 100.0)
}
