package apipath

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// dialTimeout is longer than a floating IP takes to move, and leaves time to report
	// within 20 s: the kubelet's next packet can be 10 s away.
	dialTimeout = 6 * time.Second
	// After promptAnswer, a dial adds an attempt every dialStagger. Each has its own
	// source port, so a path that drops half of all flows fails one dial in 2,000.
	promptAnswer = time.Second
	dialStagger  = 500 * time.Millisecond
	// The kernel takes longer than this to give up on ARP.
	neighbourWait = 2 * time.Second
)

type attempt struct {
	conn    net.Conn
	outcome facts.DialOutcome
}

// dial returns the first answer that comes before ctx ends. On a healthy path it makes one connect.
// The caller must close the connection, if there is one.
func dial(ctx context.Context, address netip.AddrPort) (net.Conn, facts.DialOutcome) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan attempt)
	for pause := promptAnswer; ; pause = dialStagger {
		go func() {
			result := connect(ctx, address)
			if result.outcome == facts.DialTimedOut {
				return
			}
			select {
			case answers <- result:
			case <-ctx.Done():
				if result.conn != nil {
					_ = result.conn.Close()
				}
			}
		}()
		select {
		case first := <-answers:
			return first.conn, first.outcome
		case <-ctx.Done():
			return nil, facts.DialTimedOut
		case <-time.After(pause):
		}
	}
}

func connect(ctx context.Context, address netip.AddrPort) attempt {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	// "No route to host" is also the kernel giving up on ARP, as for a floating IP that no one holds.
	// That should count as a timeout. A second connect tells the two apart, as it has to wait for ARP again.
	if errors.Is(err, syscall.EHOSTUNREACH) {
		ctx, cancel := context.WithTimeout(ctx, neighbourWait)
		defer cancel()
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address.String())
	}
	if err == nil {
		return attempt{conn, facts.DialConnected}
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return attempt{outcome: failureOf(errno)}
}

// failureOf takes 0 for a connect that was given up.
func failureOf(errno syscall.Errno) facts.DialOutcome {
	switch {
	case errno == 0, os.IsTimeout(errno):
		return facts.DialTimedOut
	case errno == syscall.ECONNREFUSED, errno == syscall.ECONNRESET:
		return facts.DialRefused
	default:
		return facts.DialNoRoute
	}
}
