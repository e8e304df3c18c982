package redisstore

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// One script call for a whole batch costs Redis half as much as a pipeline of calls.
// But a Ring, twemproxy and Envoy send a script to the server of its first key and
// report no error, which would give the other keys a second bucket there. So keys
// share a call only once the client is shown to reach one server.
const (
	// sampleKeys all reach the same one of two equal servers once in 2^63 tries, and
	// all miss a server with a tenth of the keys once in 800.
	sampleKeys = 64
	// sampleLife removes the samples that a failed proof leaves behind. It only has
	// to outlast the proof's one round trip.
	sampleLife = 5 * time.Second
	// proofInterval is the time between tries, since a proof also fails in an outage.
	// It keeps their cost to a proxy at about one command a second.
	proofInterval = time.Minute
)

// oneServerProof remembers whether a client has been shown to reach one server.
type oneServerProof struct {
	shown   atomic.Bool
	triedAt atomic.Pointer[time.Time]
}

// holds reports whether keys may share a call, and tries the proof if one is due.
// Batches that come during a try do not wait for it.
func (p *oneServerProof) holds(ctx context.Context, client redis.UniversalClient, prefix string) bool {
	if p.shown.Load() {
		return true
	}
	now, last := time.Now(), p.triedAt.Load()
	if last != nil && now.Sub(*last) < proofInterval || !p.triedAt.CompareAndSwap(last, &now) {
		return false
	}
	if !routesByKey(ctx, client) && answersAsOneServer(ctx, client, prefix) {
		p.shown.Store(true)
	}
	return p.shown.Load()
}

// routesByKey reports whether the client, however it is wrapped, is a Ring or a
// Cluster client. Those refuse a transaction that names no key, and the client of
// a single server starts it. Neither makes any I/O for that.
func routesByKey(ctx context.Context, client redis.UniversalClient) bool {
	return client.Watch(ctx, func(*redis.Tx) error { return nil }) != nil
}

// answersAsOneServer looks for a proxy, in one round trip and with commands that a
// limiter needs anyway. It makes two tests. A script with no key is refused by
// twemproxy and Envoy, even while they have one server behind them. For a proxy that
// lets it through, random keys are each set by a command of their own, and a single
// script must then find them all.
func answersAsOneServer(ctx context.Context, client redis.UniversalClient, prefix string) bool {
	pipe := client.Pipeline()
	keyless := pipe.Eval(ctx, "return 1", nil)
	// No bucket has such a key, because a limiter's name is never empty.
	stem, samples := prefix+":"+rand.Text()+":", make([]string, sampleKeys)
	for i := range samples {
		samples[i] = stem + strconv.Itoa(i)
		pipe.Set(ctx, samples[i], "", sampleLife)
	}
	found := pipe.Eval(ctx, "return redis.call('DEL', unpack(KEYS))", samples)
	_, err := pipe.Exec(ctx)
	return err == nil && keyless.Val() == int64(1) && found.Val() == int64(sampleKeys)
}
