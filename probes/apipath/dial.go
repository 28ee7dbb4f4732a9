package apipath

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// dialTimeout outlasts a floating IP's move, and leaves time to report
	// within 20 s: the kubelet's next packet can be 10 s away.
	dialTimeout = 6 * time.Second
	// Each attempt has its own source port, so one bad ECMP path does not fail them all.
	dialAttempts = 3
	dialStagger  = time.Second
	// "No route to host" that takes longer than this is no answer, but the
	// kernel giving up on ARP, as for a floating IP that no one holds.
	neighbourWait = 2 * time.Second
)

// dialAll tries each address at once, and returns the outcomes in the same order.
func dialAll(ctx context.Context, addresses []netip.AddrPort) []facts.Dial {
	dials := make([]facts.Dial, len(addresses))
	var wg sync.WaitGroup
	for i, address := range addresses {
		dials[i] = facts.Dial{Address: address, Since: time.Now()}
		wg.Go(func() { dials[i].Outcome = dial(ctx, address) })
	}
	wg.Wait()
	return dials
}

// dial opens a TCP connection and closes it. On a healthy path that is one connect.
func dial(ctx context.Context, address netip.AddrPort) facts.DialOutcome {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	outcomes := make(chan facts.DialOutcome, dialAttempts)
	for attempt := range dialAttempts {
		timer := time.AfterFunc(time.Duration(attempt)*dialStagger, func() { outcomes <- connect(ctx, address) })
		defer timer.Stop()
	}
	select {
	case outcome := <-outcomes:
		return outcome
	case <-ctx.Done():
		return facts.DialTimedOut
	}
}

func connect(ctx context.Context, address netip.AddrPort) facts.DialOutcome {
	began := time.Now()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	var netErr net.Error
	switch {
	case err == nil:
		_ = conn.Close()
		return facts.DialConnected
	case errors.As(err, &netErr) && netErr.Timeout():
		return facts.DialTimedOut
	case errors.Is(err, syscall.EHOSTUNREACH) && time.Since(began) > neighbourWait:
		return facts.DialTimedOut
	default:
		return facts.DialRejected
	}
}
