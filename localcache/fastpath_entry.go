package localcache

import "math"

// This file is the entry's side of the fast path: finding it for a caller, closing it
// at the start of a step, and opening it at the end.

const (
	// Every electionCalls calls, the key that has the last of them becomes the busiest.
	// Each call is thus a vote, and the key with most calls holds the place most of the time.
	electionCalls = 1 << 12
	// Cores contend for one counter from about contendedRate calls a second. Opening
	// stripes costs as much as some tens of calls, so it must serve stripedCalls.
	contendedRate, stripedCalls = 1e6, 1024
	// Tokens that the fast path has taken still count against the cap, so refill that meets
	// the cap meanwhile is lost, and the pool stays that much short of full. The fast path
	// closes before that is lostOfCap of the cap, or lostOfBurst of the node's part of the
	// burst. Closing more often would slow it down.
	lostOfCap, lostOfBurst = 1.0 / 8, 1.0 / 64
)

// FastPath returns the key's fast path, or nil if it has none.
func (c *Cache) FastPath(key string) *FastPath {
	// Many limiters have one key that takes most calls, and comparing is cheaper than hashing.
	f := c.busiest.Load()
	if f == nil || f.key != key {
		f = c.shortcuts.find(key)
	}
	if f == nil {
		if e := c.lookUp(key); e != nil {
			f = e.fast.Load()
		}
	}
	if f == nil {
		return nil
	}
	if s := f.stripes.Load(); s != nil {
		return s.mine()
	}
	return f
}

// AwaitStep returns once no step is running on the key. A caller that found the fast
// path closed should wait for that and try it again before it calls Do. Every Do closes
// the fast path, which turns other callers away, so without this they would never stop.
func (c *Cache) AwaitStep(key string) {
	if e := c.lookUp(key); e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
	}
}

func (e *entry) ownFastPath() *FastPath {
	f := e.fast.Load()
	if f == nil {
		f = &FastPath{key: e.key}
		e.cache.shortcuts.makeRoom()
		e.fast.Store(f)
	}
	e.cache.shortcuts.add(f)
	return f
}

// fastPathEnd is the latest time at which the fast path may have decided a call.
func (e *entry) fastPathEnd() Time {
	if f := e.fast.Load(); f != nil {
		return f.end
	}
	return 0
}

// catchUp closes the fast path, brings the pool and the meter up to now, and returns now.
// It reads the clock only after closing, so that every token that went had gone by the
// instant at which it is booked.
func (e *entry) catchUp() (now Time) {
	c, was := e.cache, e.pool.at
	var u fastUsage
	if f := e.fast.Load(); f != nil {
		f.close(&u)
	}
	now = max(c.config.Now(), was)
	if e.waiters.any() {
		e.meter.recordWaiting(now - was)
	}
	c.counters.lapsed.add(e.pool.advance(now, u.taken))
	if calls := u.admitted + u.refused; calls > 0 || u.taken != 0 {
		total := c.counters.admitted.Add(u.admitted) + c.counters.refused.Add(u.refused)
		if c.config.Tally != nil {
			c.config.Tally.Add(e.key, u.admitted, u.refused)
		}
		if u.refused > 0 {
			e.calls.advisedUntil = e.fast.Load().advised
		}
		e.noteArrival(was, now)
		e.record(min(now, max(e.fastPathEnd(), was)), calls, u.taken+u.refusedTokens)
		if total%electionCalls < calls && !e.leaving() {
			c.busiest.Store(e.fast.Load())
		}
	} else if e.pool.rate > 0 {
		e.record(now, 0, 0) // so that the meter sees a silence
	}
	return now
}

// openFastPath hands the fast path what it can decide alone from now on.
func (e *entry) openFastPath(now Time) {
	p := &e.pool
	if e.unlimited || e.waiters.any() || e.leaving() {
		return
	}
	whole := max(0, math.Floor(p.tokens+epsilon))
	offered, end := min(whole, noneLeft/2), now+e.cache.timing.fastPathLife
	if p.cap > 0 {
		sizing := e.observe(now)
		partOfBurst := float64(sizing.limit.Burst) * p.rate / max(sizing.limit.Rate, epsilon)
		lost := min(p.cap*lostOfCap, max(1, partOfBurst*lostOfBurst))
		end = min(end, p.expiry, after(now, timeFor(p.cap+lost-p.tokens, p.rate)))
		if low := sizing.topUpLevel(); p.tokens > low && low >= 0 {
			// The call that reaches the low water misses the fast path, and starts the top-up.
			offered = min(offered, math.Floor(p.tokens-low))
		}
	}
	o := opening{tokens: int64(offered), until: end}
	if offered == whole {
		// It may refuse until the pool has one more token, or the store could have one.
		if at := min(end, e.refusesUntil(whole+1), after(now, timeFor(p.short(whole+1), p.rate))); at > now {
			o.refuseUntil = at
		}
	}
	// A key that one call has drained may well not be asked again, so it gets no fast path.
	if offered == 0 && (o.refuseUntil == 0 || e.meter.long.calls < 2) {
		return
	}
	v := e.verdict(now)
	o.limit, o.remaining = v.Limit, v.Remaining
	if o.refuseUntil > 0 {
		e.adviseRefusals(now, &o)
	}
	f := e.ownFastPath()
	if f.end, f.advised = end, o.retryAt; e.worthStriping(now, &o) {
		f.openStriped(&o)
	} else {
		f.open(&o)
	}
}

// adviseRefusals tells an opening what to say to the calls that it refuses.
//
// The fast path works out a wait as a straight line in the tokens that a call lacks. The
// line runs from the advice for one token to that for the largest call that it may refuse.
func (e *entry) adviseRefusals(now Time, o *opening) {
	// It refuses only when its tokens have gone, so the advice is for a pool without them.
	pooled, largest := e.pool.tokens-float64(o.tokens), 1.0
	v := e.refusal(now, 1, pooled)
	o.retryAt, o.remaining, o.paused = after(now, v.RetryAfter), v.Remaining+float64(o.tokens), v.Paused
	switch {
	case o.limit.Burst == 0:
		largest = maxRefusal
	case v.Paused: // its wait is no straight line
	case e.pool.rate > 0:
		largest = max(1, math.Floor(e.pool.cap))
	case e.calls.refusals >= stubbornRefusals && !e.snapshot.leased():
		largest = float64(o.limit.Burst)
	}
	o.largestRefusal, o.retryRate = int64(largest), math.Inf(1)
	if last := e.retryAt(now, largest, pooled); last > o.retryAt {
		o.retryRate = (largest - 1) / (last - o.retryAt).Seconds()
	}
}

func (e *entry) worthStriping(now Time, o *opening) bool {
	perSecond := e.meter.callRate(now, e.cache.timing.shortestSample)
	if o.tokens == 0 {
		return perSecond >= contendedRate && perSecond*(o.refuseUntil-now).Seconds() >= stripedCalls
	}
	return perSecond >= contendedRate && float64(o.tokens) >= stripedCalls*max(1, e.meter.cost)
}
