package histories

import (
	"context"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// A span is a time in which a limit may have been in force.
type span struct {
	lease.Limit
	from, to time.Duration
}

// forever ends a span that nothing has ended. Unlike lease.Never it can be added to.
const forever = lease.Never / 2

// An operator changes the key's limit at random, and keeps track of what was in force.
type operator struct {
	*fleet
	// named has the limits that the nodes were given.
	named []span
}

func newOperator(f *fleet) *operator { return &operator{f, []span{{f.limit, 0, forever}}} }

// meddle makes one change. Under faults it may fail, and take effect all the same.
func (o *operator) meddle(on *node) {
	ctx := context.Background()
	other := pick(o.dice, o.larger(o.limit), o.smaller(o.limit), o.smaller(o.limit))
	switch o.IntN(8) {
	case 0, 1:
		_ = on.main.Override(ctx, key, other, pick(o.dice, 0, o.while()))
	case 2:
		_ = on.main.Override(ctx, key, pick(o.dice, lease.Blocked, lease.Unlimited), o.while())
	case 3:
		_ = on.main.ClearOverride(ctx, key)
	case 4:
		_ = on.main.Pause(ctx, key, o.while())
	case 5:
		_ = on.main.Reset(ctx, key)
	default:
		o.rename(pick(o.dice, o.nodes, o.nodes, []*node{on}), pick(o.dice, other, o.limit))
	}
}

func (o *operator) while() time.Duration { return spread(o.dice, ttl/10, 10*ttl) }

// rename gives nodes a new limit. An old one stands for a TTL after the last
// request that named it has reached the store.
func (o *operator) rename(nodes []*node, limit lease.Limit) {
	if len(nodes) == len(o.nodes) {
		for i := range o.named {
			o.named[i].to = min(o.named[i].to, o.now())
		}
	}
	o.named = append(o.named, span{limit, o.now(), forever})
	o.setLimit(nodes, limit)
}

// inForce returns the overrides, and the nodes' limits where no override hid them.
func (o *operator) inForce() []span {
	overrides := o.spansOf(lease.OpOverride)
	spans := overrides
	for _, s := range o.named {
		s.to = o.clearAt(s.to) + o.roundTrip + ttl
		for _, override := range overrides {
			if override.from < s.to && s.from < override.to {
				if s.from < override.from {
					spans = append(spans, span{s.Limit, s.from, override.from})
				}
				s.from = override.to
			}
		}
		if s.from < s.to {
			spans = append(spans, s)
		}
	}
	return spans
}

// spansOf returns when each override, or each pause, held in the store. A pause has the limit Blocked.
func (n *network) spansOf(op lease.Op) (spans []span) {
	for _, a := range n.applied {
		if a.Op == lease.OpClear || a.Op == op && op == lease.OpOverride {
			for i := range spans {
				spans[i].to = min(spans[i].to, a.at)
			}
		}
		if a.Op == op {
			spans = append(spans, span{a.Limit, a.at, a.at + min(a.For, forever)})
		}
	}
	return spans
}
