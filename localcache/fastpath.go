package localcache

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// A counter packs a number of calls above a number of tokens, so that one atomic
// operation changes both.
const (
	tokenBits = 40
	oneCall   = 1 << tokenBits
	tokenMask = oneCall - 1
	// At fullCounter the calls' bits are half used, and the fast path must be closed.
	fullCounter = 1 << 63
	// The tokens left are stored plus noneLeft, so that going below zero does not borrow from the calls.
	noneLeft = 1 << (tokenBits - 1)
	// Refusals of at most maxRefusal tokens each cannot overflow the tokens' bits.
	maxRefusal = 1 << 16
)

func tokensLeft(counter uint64) int64 { return int64(counter&tokenMask) - noneLeft }

// FastPath decides a busy key's calls without the key's lock.
//
// At the end of each step the entry opens it with some whole tokens of the pool and a
// time limit. A call then reads the clock and takes tokens off an atomic counter. If the
// entry knows that the store has nothing either, it also says until when to refuse.
//
// The tokens stay in the pool's count meanwhile, and so under its cap. The next step
// begins by closing the fast path, and tells the pool how many went. So a token is
// never in two places, and the pool remains the only thing that counts them.
//
// The now that each method takes must have been read during the call that it decides.
type FastPath struct {
	key string // empty in a stripe
	// These are written when the fast path opens or closes, and so rarely. A call may read some
	// from one opening and some from the next. That is harmless, because only the
	// counter admits: the rest says for how long, and what to tell the caller.
	until, refuseUntil atomic.Int64
	rate               atomicFloat
	burst              atomic.Int64
	elsewhere          atomicFloat             // the tokens that remain beside the counter's
	stripes            atomic.Pointer[stripes] // not nil while they stand in for this fast path

	left    atomic.Uint64 // the calls admitted and the tokens left; below zero while closed
	refused atomic.Uint64 // the calls refused and their tokens
	// held is read-locked by callers that may yet put tokens back, which they can only
	// until the fast path closes. None of them blocks meanwhile.
	held   sync.RWMutex
	paused atomic.Bool
	// largestRefusal is the largest call for which retryAt and retryRate give true advice.
	largestRefusal atomic.Int64
	retryAt        atomic.Int64 // for a call that lacks one token
	retryRate      atomicFloat  // at which a larger shortfall is made up
	offered        atomic.Int64 // the tokens that it opened with

	// These are under the entry's lock.
	isOpen bool
	// end and advised are the until and retryAt of the last opening.
	end, advised Time
	spare        *stripes // once the key has needed them

	// This makes the size three cache lines, so that the counter has a line that no other
	// stripe and no read-only field shares.
	_ [16]byte
}

// stripes split the tokens of a key so busy that cores would fight over one counter.
type stripes [1 << stripeBits]FastPath

const stripeBits = 4

// mine picks a stripe by a hash of where the goroutine's stack is, which is the
// cheapest thing that tells goroutines apart. Any choice would be correct.
func (s *stripes) mine() *FastPath {
	const smallestStackBits, goldenRatio = 11, 0x9E3779B97F4A7C15
	var here byte
	return &s[uint64(uintptr(unsafe.Pointer(&here))>>smallestStackBits)*goldenRatio>>(64-stripeBits)]
}

// opening is what an entry lets the fast path decide.
type opening struct {
	tokens    int64
	until     Time
	limit     protocol.Limit
	remaining float64

	// The rest applies if refuseUntil is set.
	refuseUntil, retryAt Time
	retryRate            float64
	largestRefusal       int64
	paused               bool
}

func (f *FastPath) open(o *opening) {
	f.isOpen = true
	f.rate.store(o.limit.Rate)
	f.burst.Store(int64(o.limit.Burst))
	f.elsewhere.store(o.remaining - float64(o.tokens))
	f.offered.Store(o.tokens)
	f.left.Store(noneLeft + uint64(o.tokens))
	if o.refuseUntil > 0 {
		f.retryAt.Store(int64(o.retryAt))
		f.retryRate.store(o.retryRate)
		f.largestRefusal.Store(min(o.largestRefusal, maxRefusal))
		f.paused.Store(o.paused)
		f.refuseUntil.Store(int64(o.refuseUntil))
	}
	f.until.Store(int64(o.until))
}

// openStriped offers either tokens or refusals, because a stripe with no tokens cannot
// know whether another has some.
func (f *FastPath) openStriped(o *opening) {
	if f.spare == nil {
		f.spare = new(stripes)
	}
	if o.tokens > 0 {
		o.tokens, o.refuseUntil = o.tokens>>stripeBits, 0
	}
	for i := range f.spare {
		f.spare[i].open(o)
	}
	f.stripes.Store(f.spare)
}

// Limit returns the limit in force.
func (f *FastPath) Limit() protocol.Limit {
	return protocol.Limit{Rate: f.rate.load(), Burst: int(f.burst.Load())}
}

// Paused says that the refusals are due to a pause.
func (f *FastPath) Paused() bool { return f.paused.Load() }

// Take admits a call for n > 0 tokens if it has them, and estimates what remains.
func (f *FastPath) Take(now Time, n int) (remaining float64, ok bool) {
	if now >= Time(f.until.Load()) {
		return 0, false
	}
	var counter uint64
	if n == 1 && f.refuseUntil.Load() == 0 {
		// One token can be taken without looking first, which halves the cost between
		// cores. If none was left the counter goes below zero, and each token below zero
		// stands for one call that was counted but not admitted.
		counter = f.left.Add(oneCall - 1)
	} else {
		counter = f.change(1, -int64(n), noneLeft)
	}
	if counter >= fullCounter {
		f.until.Store(0)
	}
	left := tokensLeft(counter)
	return f.elsewhere.load() + float64(left), left >= 0
}

// change adds calls and tokens, and returns the new counter. If that would leave fewer
// tokens than none, or raise them above most, it changes nothing and returns a counter
// that is below zero.
//
// It first undoes the calls that went below zero: 7 calls and -2 tokens become 5 and 0.
// A negative sum is added as a large unsigned one, which wraps round to the same result.
func (f *FastPath) change(calls, tokens, most int64) uint64 {
	for {
		old := f.left.Load()
		unadmitted := max(0, -tokensLeft(old))
		if left := tokensLeft(old) + unadmitted + tokens; left < 0 || tokens > 0 && left > most {
			return 0
		}
		counter := old + uint64((calls-unadmitted)*oneCall+unadmitted+tokens)
		if f.left.CompareAndSwap(old, counter) {
			return counter
		}
	}
}

// Refuse refuses a call that Take did not admit, if the answer is known.
func (f *FastPath) Refuse(now Time, n int) (remaining float64, retryAfter time.Duration, ok bool) {
	left := tokensLeft(f.left.Load())
	short := int64(n) - left
	if now >= Time(f.refuseUntil.Load()) || left < 0 || short <= 0 || int64(n) > f.largestRefusal.Load() {
		return 0, 0, false
	}
	if f.refused.Add(oneCall+uint64(n)) >= fullCounter {
		f.refuseUntil.Store(0)
	}
	at := Time(f.retryAt.Load())
	if short > 1 {
		at = after(at, timeFor(float64(short-1), f.retryRate.load()))
	}
	return f.elsewhere.load() + float64(left), max(time.Microsecond, until(now, at)), true
}

// Hold keeps the fast path from closing, if it can at once, so that what Take takes
// can be put back. The caller must Release it without blocking in between.
func (f *FastPath) Hold() bool { return f.held.TryRLock() }

// Release ends a Hold, and undoes a Take of n tokens unless n is 0.
func (f *FastPath) Release(n int) {
	if n > 0 {
		// A refund may have filled the counter meanwhile. The pool takes what is over as that refund.
		f.change(-1, int64(n), noneLeft-1)
	}
	f.held.RUnlock()
}

// Settle books a charge of n, or if n is negative a refund, if the counter has the
// tokens or has room for them again.
func (f *FastPath) Settle(now Time, n int) bool {
	if !f.Hold() {
		return false
	}
	ok := now < Time(f.until.Load()) && tokensLeft(f.change(0, -int64(n), f.offered.Load())) >= 0
	f.Release(0)
	return ok
}

// fastUsage is what the fast path decided while it was open.
type fastUsage struct {
	admitted, refused    uint64 // calls
	taken, refusedTokens float64
}

// close ends the opening, and adds what was decided in it to u.
func (f *FastPath) close(u *fastUsage) {
	if f.isOpen {
		f.isOpen = false
		f.held.Lock()
		f.refuseUntil.Store(0)
		f.until.Store(0)
		counter := f.left.Swap(noneLeft - 1)
		f.held.Unlock()
		left := tokensLeft(counter)
		u.admitted += counter>>tokenBits - uint64(max(0, -left))
		u.taken += float64(f.offered.Load() - max(0, left))
	}
	if f.refused.Load() != 0 {
		counter := f.refused.Swap(0)
		u.refused += counter >> tokenBits
		u.refusedTokens += float64(counter & tokenMask)
	}
	if f.spare != nil {
		f.stripes.Store(nil)
		for i := range f.spare {
			f.spare[i].close(u)
		}
	}
}
