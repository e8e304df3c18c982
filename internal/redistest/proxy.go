package redistest

import (
	"errors"
	"hash/crc32"
	"net"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Keyless is what a proxy does with a script that names no key.
type Keyless int

const (
	// RefuseKeyless answers with an error, as Envoy does.
	RefuseKeyless Keyless = iota
	// HangUpOnKeyless closes the connection, as twemproxy does.
	HangUpOnKeyless
	// ForwardKeyless sends it to the first server.
	ForwardKeyless
)

// Proxy starts a proxy that sends each command to one of the servers, chosen by the
// command's first key alone. It knows scripts and SET, and refuses all else.
func Proxy(t testing.TB, keyless Keyless, servers ...*Server) *Server {
	t.Helper()
	proxy, err := server.NewServer(net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	var clients []*redis.Client
	for _, s := range servers {
		clients = append(clients, s.Client(t))
	}
	forward := func(peer *server.Peer, key, command string, args []string) {
		words := []any{command}
		for _, arg := range args {
			words = append(words, arg)
		}
		reply, err := clients[int(crc32.ChecksumIEEE([]byte(key)))%len(clients)].Do(t.Context(), words...).Result()
		writeReply(peer, reply, err)
	}
	script := func(peer *server.Peer, command string, args []string) {
		switch {
		case args[1] != "0":
			forward(peer, args[2], command, args)
		case keyless == RefuseKeyless:
			peer.WriteError("wrong number of arguments for '" + strings.ToLower(command) + "' command")
		case keyless == HangUpOnKeyless:
			peer.Close()
		default:
			forward(peer, "", command, args)
		}
	}
	set := func(peer *server.Peer, command string, args []string) { forward(peer, args[0], command, args) }
	require.NoError(t, errors.Join(proxy.Register("EVAL", script), proxy.Register("EVALSHA", script), proxy.Register("SET", set)))
	return &Server{addr: proxy.Addr().String()}
}

func writeReply(peer *server.Peer, reply any, err error) {
	if err != nil {
		peer.WriteError(err.Error())
		return
	}
	switch reply := reply.(type) {
	case string:
		peer.WriteBulk(reply)
	case int64:
		peer.WriteInt(int(reply))
	case []any:
		peer.WriteLen(len(reply))
		for _, item := range reply {
			writeReply(peer, item, nil)
		}
	default:
		peer.WriteNull()
	}
}
