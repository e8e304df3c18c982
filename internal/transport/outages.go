package transport

import "sync"

// outages joins the shards' states into one: an outage lasts while any shard is away.
type outages struct {
	onChange func(cause error)

	mu         sync.Mutex
	shardsAway int
	total      uint64
}

// shardChanged notes that a shard went away for a cause or, with nil, came back.
func (o *outages) shardChanged(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasOut := o.shardsAway > 0
	if cause != nil {
		o.shardsAway++
	} else {
		o.shardsAway--
	}
	isOut := o.shardsAway > 0
	if isOut && !wasOut {
		o.total++
	}
	if isOut != wasOut {
		o.onChange(cause)
	}
}

func (o *outages) state() (now bool, total uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.shardsAway > 0, o.total
}
