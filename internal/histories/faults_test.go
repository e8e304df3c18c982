package histories

import "time"

// A fault is a way in which a request can go wrong.
type fault string

const (
	lostRequest fault = "lost request"
	lostReply   fault = "lost reply"
	runTwice    fault = "request run twice"
	runLate     fault = "request run late"
	frozen      fault = "frozen store"
	cut         fault = "cut node"
)

func (f fault) struck() state { return state(f) }

const (
	everyNode     = -1
	longestOutage = 5 * time.Minute
	// longestDelay bounds how late a request runs, unless the store is frozen.
	longestDelay = 3 * time.Second
	// connections is how many of a node's requests can wait in a frozen store.
	connections = 4
)

// A trouble is a time in which a fault strikes one request in oneIn.
type trouble struct {
	fault    fault
	slot     int
	oneIn    int
	from, to time.Duration
}

// over returns when the last request that the trouble struck has run or timed out.
func (t trouble) over() time.Duration {
	if t.fault == runLate {
		return t.to + longestDelay
	}
	return t.to + storeTimeout
}

// disturb starts a trouble with the given fault.
func (n *network) disturb(f fault, nodes int) {
	t := trouble{fault: f, slot: everyNode, oneIn: 1, from: n.now()}
	t.to = t.from + spread(n.dice, 50*time.Millisecond, pick(n.dice, 5*time.Second, 5*time.Second, longestOutage))
	switch f {
	case cut:
		t.slot = n.IntN(nodes)
	case frozen:
	default:
		t.oneIn = pick(n.dice, 1, 2, 4, 10)
	}
	n.logf("trouble until %v: %s, one in %d, slot %d", t.to, f, t.oneIn, t.slot)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.troubles = append(n.troubles, t)
}

// clearAt returns the first time from at on that no trouble touches, counting
// each from a TTL before it starts, since a node may hold a message for that long.
func (n *network) clearAt(at time.Duration) time.Duration {
	for _, t := range n.troubles {
		if t.from <= at+ttl {
			at = max(at, t.over())
		}
	}
	return at
}

// troubledFor returns how long some trouble or other lasted.
func (n *network) troubledFor() (total time.Duration) {
	var counted time.Duration
	for _, t := range n.troubles {
		total += max(0, t.over()-max(counted, t.from))
		counted = max(counted, t.over())
	}
	return total
}

// A fate is what becomes of one request.
type fate struct {
	runs   []time.Duration // the delay before each time that the store runs it
	back   time.Duration
	ending ending
}

// An ending is what the sender of a request sees.
type ending int

const (
	replied ending = iota
	reset
	silence
)

func (l *link) nextFate(repeatable bool) fate {
	l.mu.Lock()
	defer l.mu.Unlock()
	leg := func() time.Duration { return spread(l.dice, l.net.roundTrip/4, l.net.roundTrip/2) }
	f := fate{runs: []time.Duration{leg()}, back: leg()}
	if l.severed {
		return fate{back: f.back, ending: reset}
	}
	t, struck := l.striking()
	if t.fault != frozen {
		l.stuck = 0
	}
	if !struck {
		return f
	}
	l.net.reach(t.fault.struck())
	l.net.logf("slot %d: %s", l.slot, t.fault)
	switch t.fault {
	case lostRequest, cut:
		f.runs, f.ending = nil, pick(l.dice, reset, silence)
	case lostReply:
		f.ending = pick(l.dice, reset, silence)
	case runTwice:
		if repeatable {
			f.runs = append(f.runs, spread(l.dice, time.Millisecond, storeTimeout/2))
		}
	case runLate:
		f.runs[0] = spread(l.dice, storeTimeout, longestDelay)
	case frozen:
		f.runs[0] += t.to - l.net.now()
		if l.stuck++; l.stuck > connections {
			f.runs, f.ending = nil, silence
		}
	}
	return f
}

// striking returns the trouble that strikes a request sent now, if any does.
func (l *link) striking() (trouble, bool) {
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	for _, t := range l.net.troubles {
		if l.net.now() < t.to && (t.slot == everyNode || t.slot == l.slot) && l.dice.oneIn(t.oneIn) {
			return t, true
		}
	}
	return trouble{}, false
}
