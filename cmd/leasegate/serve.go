package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// These bound what clients can make the server hold. docs/gateway.md states them.
const (
	// maxHeaderBytes is twice what nginx accepts by default, and more than Envoy does.
	maxHeaderBytes = 64 << 10
	maxBodyBytes   = 64 << 10
	// maxLines is five times the headers that Envoy accepts by default.
	maxLines = 500
	// maxConnections is for each listener, maxStreams for each gRPC connection, and maxCalls for all of those.
	maxConnections = 4096
	maxStreams     = 1024
	maxCalls       = 2048
	// patience is how long a client may take to send a request, or to accept the answer.
	patience = 5 * time.Second
	// idleTimeout outlasts the gateways' own, so that none sends on a connection that we are closing.
	idleTimeout = 5 * time.Minute
)

// streamWorkers are goroutines that serve one gRPC call after another. A new goroutine
// for each call would spend longer on growing its stack than on the decision.
const streamWorkers = 64

// heapFloor is the size of a block that is never used. Go collects garbage each time the heap
// has doubled, which on a gate's few megabytes would be some forty times a second. Unlike a
// higher GOGC, the block adds no more than its own size to a heap that is large.
const heapFloor = 32 << 20

// serve runs until ctx ends or a listener fails, and then lets the calls in progress finish.
func (a *app) serve(ctx context.Context, handler http.Handler, service rls.RateLimitServiceServer) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer runtime.KeepAlive(make([]byte, heapFloor))

	if a.grpcListen != "" {
		listener, err := a.openListener("gRPC", a.grpcListen)
		if err != nil {
			return fmt.Errorf("--grpc-listen: %w", err)
		}
		server := newGRPCServer(a.storeTimeout + patience)
		rls.RegisterRateLimitServiceServer(server, service)
		go func() { fail(server.Serve(listener)) }()
		defer func() {
			defer time.AfterFunc(patience, server.Stop).Stop()
			server.GracefulStop()
		}()
	}

	listener, err := a.openListener("HTTP", a.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(a.logger.Handler(), slog.LevelError),
		ReadTimeout: patience, WriteTimeout: a.storeTimeout + 2*patience, IdleTimeout: idleTimeout,
	}
	go func() { fail(server.Serve(lineLimitListener{listener})) }()

	<-ctx.Done()
	a.logger.Info("stopping")
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if server.Shutdown(finishing) != nil {
		_ = server.Close() // what is left is clients that are too slow
	}
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

func newGRPCServer(callTimeout time.Duration) *grpc.Server {
	return grpc.NewServer(
		grpc.MaxRecvMsgSize(maxBodyBytes), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(patience), grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout}),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.InTapHandle(boundCalls(callTimeout)),
	)
}

// boundCalls limits how many gRPC calls are open, and for how long. gRPC itself would wait for
// ever for a call's message, and hold what has come of it.
func boundCalls(timeout time.Duration) tap.ServerInHandle {
	var open atomic.Int64
	ended := func() { open.Add(-1) }
	return func(ctx context.Context, _ *tap.Info) (context.Context, error) {
		if open.Add(1) > maxCalls {
			ended()
			return ctx, status.Errorf(codes.ResourceExhausted, "more than %d calls are open", maxCalls)
		}
		if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > timeout {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			_ = cancel // the end of the call cancels the parent, and with it the timer
		}
		context.AfterFunc(ctx, ended)
		return ctx, nil
	}
}

func (a *app) openListener(protocol, address string) (net.Listener, error) {
	if address == "" { // which package net reads as every interface
		return nil, errors.New("the address is empty")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	a.logger.Info("listening", "protocol", protocol, "address", listener.Addr())
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		a.logger.Warn("whoever can reach this address can spend any client's tokens, so let only gateways and services reach it")
	}
	return &boundedListener{Listener: listener, most: maxConnections}, nil
}
