package localcache

import (
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// pool is the node's slice of a bucket, and its account with the store. It is a
// small token bucket that never holds more than its cap, refills no faster than its
// rate, and is empty from its expiry on.
//
// The limit holds because a pool is never larger than the store believes: it is
// lowered before the store hears of that, and raised only by a reply. No token is
// lost because each one that leaves is counted, and goes into the next report.
//
// Only this file writes a pool's fields. Everything else decides what to ask of it.
type pool struct {
	at, expiry        Time
	tokens, cap, rate float64
	stamp             protocol.StoreTime // of the lease; 0 if the store has none for us

	// claimed tokens await an all-or-nothing decision, and count against the cap. When
	// the pool is emptied a new epoch starts, and older claims are no longer in it.
	claimed float64
	epoch   uint32

	// admitted has left the pool for good since the last report.
	admitted float64
	// owed is charged and not yet paid, or if negative refunded and not yet reported.
	owed float64
	// unused tokens are booked as spent in the store, but nobody got them. They must
	// not enter the pool, since no cap covers them. Only the store can take them back.
	unused   float64
	unusedAt protocol.StoreTime

	// clockOffset turns this node's time into one that the bucket's clock has reached.
	clockOffset time.Duration
}

// storeTime is no later than the bucket's clock at t. The store read its clock
// before the last reply arrived, and the node counts on from that arrival.
func (p *pool) storeTime(t Time) protocol.StoreTime {
	return protocol.StoreTime((t + p.clockOffset) / time.Microsecond)
}

// advance refills the pool up to now, books the tokens that the fast path has taken
// meanwhile, and returns those that lapsed. The taken tokens are booked after the
// refill, as if they had all just gone, which can only leave the pool lower. If refunds
// outweighed them, taken is negative.
func (p *pool) advance(now Time, taken float64) (lapsed float64) {
	if p.rate > 0 {
		p.add(p.rate * max(0, min(now, p.expiry)-p.at).Seconds())
	}
	if p.at = now; taken < 0 {
		p.refund(-taken)
	} else {
		p.tokens, p.admitted = p.tokens-taken, p.admitted+taken
	}
	if p.cap == 0 || now < p.expiry {
		return 0
	}
	// The store counts all of a lapsed lease as spent, so the node does the same, and
	// then asks for what was left.
	lapsed = max(0, p.tokens)
	p.admitted += lapsed + p.claimed
	p.leaveUnused(lapsed, p.storeTime(p.expiry))
	p.empty()
	return lapsed
}

// expireNow ends the lease early, as if it had lapsed.
func (p *pool) expireNow() (lapsed float64) {
	p.expiry = min(p.expiry, p.at)
	return p.advance(p.at, 0)
}

// add pays the debt from tokens of the lease, and keeps what then fits.
func (p *pool) add(n float64) {
	paid := min(n, max(0, p.owed))
	p.owed, p.admitted = p.owed-paid, p.admitted+paid
	p.tokens += min(n-paid, p.room())
}

func (p *pool) room() float64 { return max(0, p.cap-p.claimed-p.tokens) }

func (p *pool) empty() {
	p.tokens, p.cap, p.rate, p.claimed = 0, 0, 0, 0
	p.epoch++
}

// short is how many tokens a call for n still lacks.
func (p *pool) short(n float64) float64 { return n - p.tokens + p.owed }

func (p *pool) has(n int) bool { return p.tokens+epsilon >= float64(n) }

func (p *pool) take(n int) bool {
	if !p.has(n) {
		return false
	}
	p.tokens, p.admitted = p.tokens-float64(n), p.admitted+float64(n)
	return true
}

func (p *pool) charge(n float64) {
	paid := min(n, max(0, p.tokens))
	p.tokens, p.admitted, p.owed = p.tokens-paid, p.admitted+paid, p.owed+n-paid
}

// refund cancels debt first and then fills the pool. The rest is for the store.
func (p *pool) refund(n float64) {
	kept := min(max(0, n-max(0, p.owed)), p.room())
	p.tokens, p.admitted, p.owed = p.tokens+kept, p.admitted-kept, p.owed-(n-kept)
}

// claim is tokens that are set aside for a call, which may yet give them back.
type claim struct {
	tokens   float64
	inPool   bool // or else the store has spent them
	epoch    uint32
	bookedAt protocol.StoreTime
}

func (p *pool) claim(n int) (claim, bool) {
	if !p.has(n) {
		return claim{}, false
	}
	p.tokens, p.claimed = p.tokens-float64(n), p.claimed+float64(n)
	return claim{tokens: float64(n), inPool: true, epoch: p.epoch, bookedAt: p.storeTime(p.at)}, true
}

func (p *pool) resolve(c claim, spent bool) {
	switch {
	case c.inPool && c.epoch == p.epoch && spent:
		p.claimed, p.admitted = p.claimed-c.tokens, p.admitted+c.tokens
	case c.inPool && c.epoch == p.epoch:
		p.claimed -= c.tokens
		p.add(c.tokens)
	case !spent:
		p.leaveUnused(c.tokens, c.bookedAt)
	}
}

// leaveUnused notes tokens that the store booked as spent at a time, and nobody got.
func (p *pool) leaveUnused(tokens float64, bookedAt protocol.StoreTime) {
	if tokens <= 0 {
		return
	}
	if p.unused == 0 || bookedAt < p.unusedAt {
		p.unusedAt = bookedAt
	}
	p.unused += tokens
}

// forgetUnusedAfter drops the unused tokens once they are older than age.
func (p *pool) forgetUnusedAfter(age time.Duration) {
	if p.unused > 0 && p.storeTime(p.at)-p.unusedAt >= protocol.StoreTime(age/time.Microsecond) {
		p.unused, p.unusedAt = 0, 0
	}
}

// dropAccount forgets what the store has yet to hear of a quota that has been filled since.
func (p *pool) dropAccount() { p.owed, p.unused, p.unusedAt = 0, 0, 0 }

// oweAgain takes back a charge or a refund that the store did not book.
func (p *pool) oweAgain(owed float64) { p.owed += owed }

// cut is how far to lower a pool for a sync.
type cut struct {
	cap, rate float64
	// spare is how many tokens to give back, even if they would fit the new cap.
	spare float64
}

// within returns x held between 0 and most. It makes a NaN 0, so that no mistake in
// sizing can raise a pool.
func within(x, most float64) float64 {
	if x > 0 {
		return min(x, most)
	}
	return 0
}

// lower cuts the pool for a sync, and returns the report of all that the store has
// yet to hear. Tokens on their way back stay under the cap that is given up, so no
// more are given than that has room for.
//
// A small debt is left for the leased rate to pay, unless withDebt is set.
func (p *pool) lower(to cut, withDebt bool) protocol.Report {
	newCap := max(within(to.cap, p.cap), p.claimed)
	// The pool was within its old cap, so what is over the new one fits the cap given up too.
	overCap := p.tokens + p.claimed - newCap
	spare := within(to.spare, min(max(0, p.tokens), p.cap-newCap))
	given := max(overCap, spare)
	p.tokens, p.cap, p.rate = p.tokens-given, newCap, within(to.rate, p.rate)
	if p.cap == 0 {
		p.rate = 0
	}

	r := protocol.Report{Unused: p.unused, UnusedAt: p.unusedAt}
	if p.stamp != 0 {
		r.Stamp, r.Cap, r.Rate, r.Tokens = p.stamp, p.cap, p.rate, max(0, p.tokens)+p.claimed
		r.Given, r.Admitted = given, p.admitted
	}
	if p.stamp != 0 || p.unused > 0 {
		r.At = p.storeTime(p.at)
	}
	if withDebt || p.owed < 0 || p.owed > p.cap || p.rate == 0 {
		r.Owed, p.owed = p.owed, 0
	}
	p.admitted, p.unused, p.unusedAt = 0, 0, 0
	return r
}

// raise applies the reply to a sync that was sent at sentAt, and returns the tokens
// that lapsed. The pool must have been advanced to the reply's arrival.
//
// The lease's life counts from the sending, so it always ends here before it does in
// the store, and no two clocks are compared.
func (p *pool) raise(r *protocol.Reply, sentAt Time) (lapsed float64) {
	if r.Lease.Stamp != p.stamp {
		// The store has written off the old lease, or lost it with the key.
		lapsed, p.admitted = max(0, p.tokens), 0
		p.empty()
	}
	p.clockOffset = time.Duration(r.Now)*time.Microsecond - p.at
	p.stamp, p.cap, p.rate, p.expiry = r.Lease.Stamp, r.Lease.Cap, r.Lease.Rate, sentAt+r.Lease.Life
	p.add(r.Lease.Granted)
	return lapsed + p.advance(p.at, 0)
}
