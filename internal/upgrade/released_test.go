package upgrade_test

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

const releasedScript = "../../redisstore/testdata/released.lua"

// request is the JSON that the released script reads.
type request map[string]any

// The places of the numbers in the released script's reply. A cold key's has only the first two.
const (
	replySpent    = 0
	replyStamp    = 10
	replyCap      = 11
	replyRate     = 12
	replyGranted  = 13
	replyLife     = 14
	replyFairCap  = 15
	replyFairRate = 16
)

// releasedNode stands in for a node of the last release. It sends that release's
// requests to that release's script, and keeps its rules for a pool. It has no
// background, so it renews its lease in the course of a call.
type releasedNode struct {
	site
	redis  *redis.Client
	script *redis.Script
	limit  lease.Limit
	ttl    time.Duration
	// The node asks for a lease of wantCap tokens, for a demand in tokens a second.
	wantCap, demand float64

	id, seq, stamp                       int64
	tokens, cap, rate, fairCap, fairRate float64
	at, expiry, renewAt, dryUntil        time.Time
}

func (s site) releasedNode(limit lease.Limit, ttl time.Duration) *releasedNode {
	source, err := os.ReadFile(releasedScript)
	require.NoError(s, err)
	return &releasedNode{
		site: s, redis: s.client(), script: redis.NewScript(string(source)),
		limit: limit, ttl: ttl, id: 1 + rand.Int64N(1<<52),
	}
}

// send adds the node's limit and TTL to a request that names no others, and runs the script.
func (n *releasedNode) send(fields request) (reply []float64) {
	q := request{"rate": float64(n.limit.Rate), "burst": n.limit.Burst, "ttl": n.ttl.Microseconds()}
	maps.Copy(q, fields)
	text, err := json.Marshal(q)
	require.NoError(n, err)
	replies, err := n.script.Run(n.Context(), n.redis, []string{"tl:" + name + ":" + n.key}, text).StringSlice()
	require.NoError(n, err)
	for field := range strings.FieldsSeq(replies[0]) {
		x, err := strconv.ParseFloat(field, 64)
		require.NoError(n, err, "the released script said: %s", replies[0])
		reply = append(reply, x)
	}
	return reply
}

func (n *releasedNode) allow() bool {
	if n.advance(); n.cap > 0 && !n.at.Before(n.renewAt) {
		n.renew(request{})
	}
	switch {
	case n.tokens >= 1:
		n.tokens--
		return true
	case n.at.Before(n.dryUntil):
		return false
	}
	admitted := n.renew(request{"take": []int{1}})[replySpent] > 0
	if !admitted || n.rate > 0 && n.tokens < 1 {
		n.dryUntil = n.at.Add(min(n.ttl, time.Second) / 8)
	}
	return admitted
}

// advance refills the pool up to now, and empties it if the lease has lapsed.
func (n *releasedNode) advance() {
	now := time.Now()
	n.tokens, n.at = min(n.cap, n.tokens+n.rate*now.Sub(n.at).Seconds()), now
	if !now.Before(n.expiry) {
		n.tokens, n.cap, n.rate = 0, 0, 0
	}
}

// renew takes or extends a lease.
func (n *releasedNode) renew(q request) []float64 {
	maps.Copy(q, request{"demand": n.demand, "wantCap": n.wantCap, "leastCap": 4, "fill": true})
	keep := min(n.fairCap, n.tokens)
	if n.limit.Rate > 0 {
		q["wantRate"] = min(1.3*n.demand, float64(n.limit.Rate))
		keep = min(n.fairCap, n.tokens+n.cap/4)
	}
	return n.sync(q, keep, n.fairRate)
}

// sync lowers the pool, tells the script, and raises the pool as the reply says.
func (n *releasedNode) sync(q request, keep, keptRate float64) []float64 {
	n.cap, n.rate = min(n.cap, keep), min(n.rate, keptRate)
	if n.cap == 0 {
		n.rate = 0
	}
	give := max(0, n.tokens-n.cap)
	n.tokens -= give
	n.seq++
	maps.Copy(q, request{"id": n.id, "seq": n.seq, "ack": n.seq - 1, "stamp": n.stamp, "keep": n.cap, "keptRate": n.rate, "give": give})
	sentAt := n.at
	reply := make([]float64, replyFairRate+1)
	copy(reply, n.send(q))

	if n.advance(); int64(reply[replyStamp]) != n.stamp {
		n.tokens, n.stamp = 0, int64(reply[replyStamp])
	}
	life := time.Duration(reply[replyLife]) * time.Microsecond
	n.cap, n.rate, n.fairCap, n.fairRate = reply[replyCap], reply[replyRate], reply[replyFairCap], reply[replyFairRate]
	n.tokens += reply[replyGranted]
	n.expiry, n.renewAt = sentAt.Add(life), sentAt.Add(life/3)
	n.advance()
	return reply
}

func (n *releasedNode) charge(tokens int) { n.send(request{"owed": tokens}) }
func (n *releasedNode) refund(tokens int) { n.send(request{"owed": -tokens}) }

func (n *releasedNode) override(limit lease.Limit, d time.Duration) {
	if limit == lease.Unlimited {
		limit = lease.Limit{Rate: 1e15, Burst: 1e15}
	}
	if d == 0 {
		d = lease.Never
	}
	n.operate(request{"op": "override", "rate": float64(limit.Rate), "burst": limit.Burst, "period": d.Microseconds()})
}

func (n *releasedNode) pause(d time.Duration) {
	n.operate(request{"op": "pause", "period": d.Microseconds()})
}

func (n *releasedNode) clear() { n.operate(request{"op": "clear"}) }

// operate sends an operator's change, which always named the default TTL.
func (n *releasedNode) operate(q request) {
	q["ttl"] = time.Second.Microseconds()
	n.send(q)
}

func (n *releasedNode) holdsLease() bool { return n.cap > 0 }

// leave gives the lease back, and ends the node's drain if it has one.
func (n *releasedNode) leave() {
	n.advance()
	n.sync(request{}, 0, 0)
}
