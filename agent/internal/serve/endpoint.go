// Package serve has the agent's two ports: its state, and its metrics and liveness.
package serve

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	// In a surge upgrade the last agent keeps its ports until it has stopped. A port in use is therefore not logged during handover.
	handover   = time.Minute
	retryPause = 500 * time.Millisecond
	// ioTimeout is for a request to arrive, and for an answer to leave.
	ioTimeout      = 10 * time.Second
	maxHeaderBytes = 8 << 10
)

// An endpoint is one port and what is served on it.
type endpoint struct {
	address       string
	handler       http.Handler
	answerTimeout time.Duration
	// failure is what to log when it cannot listen.
	failure string
}

// run blocks until ctx ends. While it cannot listen, it keeps trying, and logs that once.
func (e endpoint) run(ctx context.Context, log *zap.Logger) {
	log = log.With(zap.String("address", e.address))
	began, logged := time.Now(), false
	for tries := 0; ; tries++ {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", e.address)
		if err == nil {
			log.Info("serving")
			logged, err = false, e.serve(ctx, listener)
		} else if tries == 0 {
			log.Debug("cannot listen yet", zap.Error(err))
		}
		mayBeHandedOver := errors.Is(err, syscall.EADDRINUSE) && time.Since(began) < handover
		if !logged && !mayBeHandedOver && ctx.Err() == nil {
			logged = true
			log.Error(e.failure, zap.Error(err))
		}
		if !retry.Sleep(ctx, retryPause) {
			return
		}
	}
}

func (e endpoint) serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:     e.handler,
		ReadTimeout: ioTimeout, WriteTimeout: e.answerTimeout + ioTimeout, MaxHeaderBytes: maxHeaderBytes,
		ConnState:                    new(connectionLimit).track,
		DisableGeneralOptionsHandler: true,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}
