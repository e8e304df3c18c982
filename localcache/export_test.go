package localcache

// PoolNow returns what a key's pool holds and obeys now. It works on a copy, so that
// looking at a pool does not change what happens next.
func (c *Cache) PoolNow(key string) (tokens, poolCap, rate, claimed, owed float64) {
	e := c.lookUp(key)
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.pool
	p.advance(c.config.Now(), 0)
	return p.tokens, p.cap, p.rate, p.claimed, p.owed
}
