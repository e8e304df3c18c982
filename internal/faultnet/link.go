package faultnet

import (
	"bufio"
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	bufferSize = 32 << 10
	// repliesInFlight bounds the reads that wait out the latency. Past it the
	// server is held back, as by a full TCP window.
	repliesInFlight = 1024
)

// link relays between a pipe to the client and a connection to the server.
type link struct {
	owner          *Network
	network, addr  string
	client, server net.Conn

	doomed   atomic.Bool // the next reply breaks the link
	scripted atomic.Bool // the last request had a script call
	severed  chan struct{}
	sever    func()
}

type reply struct {
	data []byte
	due  time.Time
	kind traffic
}

func newLink(owner *Network, server net.Conn, network, addr string) (*link, net.Conn) {
	near, far := net.Pipe()
	l := &link{owner: owner, network: network, addr: addr, client: far, server: server, severed: make(chan struct{})}
	l.sever = sync.OnceFunc(func() {
		close(l.severed)
		_ = l.client.Close()
		_ = l.server.Close()
	})
	replies := make(chan reply, repliesInFlight)
	go l.forwardRequests()
	go l.readReplies(replies)
	go l.deliverReplies(replies)
	return l, &conn{Conn: near, link: l}
}

func (l *link) forwardRequests() {
	defer l.owner.forget(l)
	defer l.sever()
	from := bufio.NewReaderSize(l.client, bufferSize)
	for {
		r, err := readRequest(from)
		if err != nil {
			return
		}
		if l.owner.record(l, r) {
			l.doomed.Store(true)
		}
		kind := otherMessages
		if r.scripts > 0 {
			kind = scriptCalls
		}
		l.scripted.Store(kind == scriptCalls)
		if !l.pass(kind) {
			return
		}
		if _, err := l.server.Write(r.data); err != nil {
			return
		}
	}
}

func (l *link) readReplies(replies chan<- reply) {
	defer close(replies)
	buffer := make([]byte, bufferSize)
	for {
		n, err := l.server.Read(buffer)
		if err != nil || l.doomed.Load() {
			return
		}
		latency, _ := l.owner.conditions()
		kind := otherMessages
		if l.scripted.Load() {
			kind = scriptReplies
		}
		select {
		case replies <- reply{bytes.Clone(buffer[:n]), time.Now().Add(latency), kind}:
		case <-l.severed:
			return
		}
	}
}

func (l *link) deliverReplies(replies <-chan reply) {
	defer l.sever()
	for r := range replies {
		if wait := time.Until(r.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-l.severed:
				return
			}
		}
		if !l.pass(r.kind) {
			return
		}
		if _, err := l.client.Write(r.data); err != nil {
			return
		}
	}
}

// pass waits out a stall, and reports false if the link was severed first.
func (l *link) pass(kind traffic) bool {
	_, s := l.owner.conditions()
	if s.holds&kind == 0 {
		return true
	}
	select {
	case <-s.healed:
		return true
	case <-l.severed:
		return false
	}
}

// conn is the client's end of a link. It differs from a pipe where a socket does.
type conn struct {
	net.Conn
	link *link
}

func (c *conn) LocalAddr() net.Addr  { return c.link.server.LocalAddr() }
func (c *conn) RemoteAddr() net.Addr { return c.link.server.RemoteAddr() }

// SetReadDeadline succeeds after the peer has gone, so that the read gives EOF.
func (c *conn) SetReadDeadline(t time.Time) error {
	_ = c.Conn.SetReadDeadline(t)
	return nil
}

// SyscallConn is how go-redis finds that an idle connection is dead. Without
// it, each connection in a pool would fail one call after a cut has healed.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	select {
	case <-c.link.severed:
		return nil, net.ErrClosed
	default:
		return noDescriptor{}, nil
	}
}

type noDescriptor struct{}

func (noDescriptor) Control(func(uintptr)) error    { return nil }
func (noDescriptor) Read(func(uintptr) bool) error  { return nil }
func (noDescriptor) Write(func(uintptr) bool) error { return nil }
