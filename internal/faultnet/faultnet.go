// Package faultnet is a dialer whose connections to Redis can be slowed, frozen
// and cut while they are in use, and which counts the script calls on them.
// Faults touch only its own connections, never the server. It works inside a
// testing/synctest bubble if the dialer under it does.
//
//	network := faultnet.New(nil)
//	rdb := redis.NewClient(&redis.Options{Addr: addr, Dialer: network.Dial})
package faultnet

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// ErrCut is the cause of a dial that fails because the network is cut.
var ErrCut = errors.New("faultnet: the network is cut")

// DialFunc opens a connection. It is the type of go-redis's Dialer option.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// Counts is what clients have sent. Handshakes and pings are left out.
type Counts struct {
	RoundTrips int64 // writes that carried at least one script call
	Scripts    int64 // EVAL and EVALSHA commands
}

// Network is a set of connections that suffer the same faults. Its methods may
// be called at any time from any goroutine.
type Network struct {
	dial DialFunc

	mu       sync.Mutex
	links    map[*link]struct{}
	latency  time.Duration
	stall    stall
	cut      bool
	loss     float64
	loseNext bool
	counts   Counts
	last     request
	lastLink *link
}

// stall holds traffic back until healed is closed. The zero value holds nothing.
type stall struct {
	healed chan struct{}
	holds  traffic
}

// traffic is a set of the kinds of message on a link.
type traffic int

const (
	scriptCalls traffic = 1 << iota
	scriptReplies
	otherMessages
)

// New returns a healthy network on top of dial, or of TCP if dial is nil.
// The network reads requests, so TLS belongs in dial.
func New(dial DialFunc) *Network {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return &Network{dial: dial, links: map[*link]struct{}{}}
}

// Dial opens a connection through the network.
func (n *Network) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	server, err := n.dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cut {
		_ = server.Close()
		return nil, &net.OpError{Op: "dial", Net: network, Err: ErrCut}
	}
	l, client := newLink(n, server, network, addr)
	n.links[l] = struct{}{}
	return client, nil
}

// SetLatency makes every reply arrive d late. Requests arrive on time.
func (n *Network) SetLatency(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.latency = d
}

// SetLoss loses this share, from 0 to 1, of the replies to script calls: the
// script runs, and then the connection breaks.
func (n *Network) SetLoss(share float64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loss = share
}

// LoseNextReply loses the reply to the next script call, as SetLoss does.
func (n *Network) LoseNextReply() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loseNext = true
}

// Freeze holds all requests and replies until Heal or Cut. Dials succeed, as
// they do to a stopped process.
func (n *Network) Freeze() { n.startStall(scriptCalls | scriptReplies | otherMessages) }

// Hold holds script calls until Heal or Cut. Handshakes and replies pass, so a
// client that has given up on one call can send another.
func (n *Network) Hold() { n.startStall(scriptCalls) }

// HoldReplies lets script calls run, and holds their replies until Heal or Cut.
// Handshakes pass, as they do in Hold.
func (n *Network) HoldReplies() { n.startStall(scriptReplies) }

func (n *Network) startStall(holds traffic) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stall.holds = holds
	if n.stall.healed == nil {
		n.stall.healed = make(chan struct{})
	}
}

// Cut breaks every connection, drops what they hold, and fails dials until Heal.
func (n *Network) Cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = true
	for l := range n.links {
		l.sever()
	}
}

// Heal ends a freeze, a hold or a cut. Held requests are delivered, even those
// of clients that have hung up. Latency and loss stay as they are.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = false
	if n.stall.healed != nil {
		close(n.stall.healed)
		n.stall = stall{}
	}
}

// RepeatLast sends the last round trip of script calls again, on a connection
// of its own with no handshake and no faults, and returns when it has run.
func (n *Network) RepeatLast(ctx context.Context) error {
	n.mu.Lock()
	last, l := n.last, n.lastLink
	n.mu.Unlock()
	if l == nil {
		return errors.New("faultnet: no script call to repeat")
	}
	server, err := n.dial(ctx, l.network, l.addr)
	if err != nil {
		return err
	}
	return errors.Join(last.run(server), server.Close())
}

// Counts returns the totals so far.
func (n *Network) Counts() Counts {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.counts
}

// record counts a request and decides whether its reply is lost.
func (n *Network) record(l *link, r request) (lose bool) {
	if r.scripts == 0 {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.counts.RoundTrips++
	n.counts.Scripts += r.scripts
	n.last, n.lastLink = r, l
	lose = n.loseNext || rand.Float64() < n.loss
	n.loseNext = false
	return lose
}

func (n *Network) conditions() (latency time.Duration, s stall) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.latency, n.stall
}

func (n *Network) forget(l *link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.links, l)
}
