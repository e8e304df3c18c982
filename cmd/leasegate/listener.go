package main

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
)

// A boundedListener closes the connections that it has no room for. A gateway then tries
// another server at once, where leaving them in the queue would hold it until its timeout.
type boundedListener struct {
	net.Listener
	most int64
	open atomic.Int64
}

func (l *boundedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.open.Add(1) <= l.most {
			return &countedConn{conn.(*net.TCPConn), sync.OnceFunc(func() { l.open.Add(-1) })}, nil
		}
		l.open.Add(-1)
		_ = conn.Close()
	}
}

type countedConn struct {
	*net.TCPConn
	release func()
}

func (c *countedConn) Close() error {
	c.release()
	return c.TCPConn.Close()
}

// A lineLimitListener bounds the lines of an HTTP request. net/http bounds only the bytes
// of its headers, and 64 KiB of tiny ones take a megabyte once they are in a map.
type lineLimitListener struct{ net.Listener }

func (l lineLimitListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &lineLimitConn{countedConn: conn.(*countedConn)}, nil
}

type lineLimitConn struct {
	*countedConn
	lines atomic.Int64 // read since the last answer
}

var errTooManyLines = fmt.Errorf("the request has more than %d lines", maxLines)

func (c *lineLimitConn) Read(buffer []byte) (int, error) {
	n, err := c.countedConn.Read(buffer)
	if c.lines.Add(int64(bytes.Count(buffer[:n], []byte("\n")))) > maxLines {
		return 0, errTooManyLines
	}
	return n, err
}

func (c *lineLimitConn) Write(answer []byte) (int, error) {
	c.lines.Store(0)
	return c.countedConn.Write(answer)
}
