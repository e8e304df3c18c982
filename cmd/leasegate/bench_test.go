package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tokenlease/tokenlease/internal/redistest"
)

// Each benchmark races leasegate, on a real Redis, against a yardstick. The two take short
// turns, so that a change in the machine's speed falls on both. The clients do as little as
// they can, since whatever they cost would make the two look more alike.
const (
	callers = 32
	warmUp  = 3 * time.Second // a node takes its standing share after about a second of calls
	turns   = 7
	turn    = 500 * time.Millisecond
)

// serveNothing is the yardstick: leasegate's own servers, with handlers that admit at once.
func serveNothing() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	a := &app{logger: slog.New(slog.NewTextHandler(os.Stderr, nil)), listen: "127.0.0.1:0", grpcListen: "127.0.0.1:0"}
	if err := a.serve(ctx, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), idleService{}); err != nil {
		panic(err)
	}
}

type idleService struct {
	rls.UnimplementedRateLimitServiceServer
}

func (idleService) ShouldRateLimit(context.Context, *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	return &rls.RateLimitResponse{OverallCode: rls.RateLimitResponse_OK}, nil
}

// A workload is traffic that stays within its rule.
type workload struct {
	name, settings string
	keys           int
}

var (
	hotKey    = workload{"hot", "limit: 10000000/s", 1}
	workloads = []workload{hotKey, {"standing", "limit: 6000/m, standing: true", 10_000}}
)

func (w workload) startGate(b *testing.B) *node {
	return startGate(b, "--redis", "redis://"+redistest.Real(b).Addr(), "--rules", rulesFile(b,
		"rules: [{name: login, match: {path: /login}, limit: 5/m}, {name: api, match: {path: /v1/*}, key: header.x-user, "+w.settings+"}]"))
}

// A caller makes one request for a key, and fails unless it is admitted.
type caller func(key int) error

func BenchmarkHTTP(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			const request = "GET /check HTTP/1.1\r\nHost: leasegate\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Host: example.com\r\n" +
				"X-Forwarded-Uri: /v1/items/42\r\nX-Forwarded-For: 192.0.2.1\r\nUser-Agent: bench\r\nAccept: */*\r\nX-User: u%d\r\n\r\n"
			race(b, w, httpCallers(b, w.startGate(b).http, request, w.keys), httpCallers(b, startRole(b, "idle").http, request, w.keys))
		})
	}
}

func BenchmarkGRPC(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			race(b, w, grpcCallers(b, w.startGate(b), w.keys), grpcCallers(b, startRole(b, "idle"), w.keys))
		})
	}
}

func BenchmarkNginx(b *testing.B) {
	nginx.need(b)
	through := func(b *testing.B, n *node, edits ...string) []caller {
		// The client keeps its connections, which nginx would close after 1,000 requests.
		edits = append(edits, "access_log off;", "access_log off; keepalive_requests 100000000;")
		const request = "GET /v1/items/42 HTTP/1.1\r\nHost: example.com\r\nUser-Agent: bench\r\nAccept: */*\r\nX-User: u%d\r\n\r\n"
		return httpCallers(b, nginx.start(b, [2]string{n.http, n.http}, "", edits...), request, 1)
	}
	b.Run("beside-nginx-alone", func(b *testing.B) {
		n := hotKey.startGate(b)
		race(b, hotKey, through(b, n), through(b, n, "auth_request /_leasegate;", ""))
	})
	b.Run("beside-nginx-asking-an-idle-server", func(b *testing.B) {
		race(b, hotKey, through(b, hotKey.startGate(b)), through(b, startRole(b, "idle")))
	})
}

// race reports the medians of the turns. It sets its own length, whatever b.N is.
func race(b *testing.B, w workload, ours, yardstick []caller) {
	drive(b, yardstick, w.keys, turn)
	drive(b, ours, w.keys, warmUp)
	var ourRates, theirRates, percents []float64
	for range turns {
		our, their := drive(b, ours, w.keys, turn), drive(b, yardstick, w.keys, turn)
		ourRates, theirRates, percents = append(ourRates, our), append(theirRates, their), append(percents, 100*our/their)
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range map[string][]float64{"leasegate/s": ourRates, "yardstick/s": theirRates, "percent": percents} {
		b.ReportMetric(slices.Sorted(slices.Values(values))[turns/2], unit)
	}
}

// nextKey goes on from turn to turn, so that all keys are called alike.
var nextKey atomic.Int64

// drive returns the requests a second that the callers make together.
func drive(b *testing.B, all []caller, keys int, length time.Duration) float64 {
	var over atomic.Bool
	var group errgroup.Group
	start, first := time.Now(), nextKey.Load()
	time.AfterFunc(length, func() { over.Store(true) })
	for _, call := range all {
		group.Go(func() (err error) {
			for err == nil && !over.Load() {
				err = call(int(nextKey.Add(1)) % keys)
			}
			return err
		})
	}
	require.NoError(b, group.Wait())
	return float64(nextKey.Load()-first) / time.Since(start).Seconds()
}

// httpCallers each have a connection. The format takes the key's number.
func httpCallers(b *testing.B, address, format string, keys int) (all []caller) {
	requests := make([][]byte, keys)
	for key := range requests {
		requests[key] = fmt.Appendf(nil, format, key)
	}
	for range callers {
		var conn net.Conn
		var answers *bufio.Reader
		all = append(all, func(key int) (err error) {
			if conn == nil { // only now, or the server would take it for a slow client
				if conn, err = net.Dial("tcp", address); err != nil {
					return err
				}
				answers = bufio.NewReader(conn)
				b.Cleanup(func() { _ = conn.Close() })
			}
			if _, err := conn.Write(requests[key]); err != nil {
				return err
			}
			return readAdmission(answers)
		})
	}
	return all
}

// readAdmission reads a response whose body is shorter than ten bytes.
func readAdmission(answers *bufio.Reader) error {
	line, err := answers.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		return fmt.Errorf("not admitted: %s", line)
	}
	length := 0
	for err == nil && len(line) > len("\r\n") {
		line, err = answers.ReadSlice('\n')
		if digits, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length = int(digits[0] - '0')
		}
	}
	if err == nil {
		_, err = answers.Discard(length)
	}
	return err
}

// grpcCallers share one connection, as the requests of one of Envoy's workers do.
func grpcCallers(b *testing.B, n *node, keys int) []caller {
	requests := make([][]byte, keys)
	for key := range requests {
		var err error
		requests[key], err = proto.Marshal(envoyRequest(1, fmt.Sprint("remote_address=192.0.2.1 method=GET host=example.com path=/v1/items/42 header.x-user=u", key)))
		require.NoError(b, err)
	}
	conn, codec := n.dial(b), grpc.ForceCodec(admissionCodec{})
	return slices.Repeat([]caller{func(key int) error {
		return conn.Invoke(context.Background(), rls.RateLimitService_ShouldRateLimit_FullMethodName, requests[key], io.Discard, codec)
	}}, callers)
}

// admissionCodec sends requests that are encoded already, and reads only a response's overall code.
type admissionCodec struct{}

func (admissionCodec) Name() string                        { return "proto" }
func (admissionCodec) Marshal(request any) ([]byte, error) { return request.([]byte), nil }
func (admissionCodec) Unmarshal(response []byte, _ any) error {
	const overallCodeOK = "\x08\x01"
	if !bytes.HasPrefix(response, []byte(overallCodeOK)) {
		return errors.New("not admitted")
	}
	return nil
}
