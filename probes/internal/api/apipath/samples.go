package apipath

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// With sampleSize flows, a path that loses half of all passes one sample in 4,000.
	sampleSize = 12
	// sampleWait allows for one resent SYN, so that one lost packet does not count as a lost flow.
	sampleWait = 2500 * time.Millisecond
)

// addSample blocks for up to sampleWait.
func (p *Probe) addSample(ctx context.Context, address netip.AddrPort) {
	sample := sampleFlows(ctx, address)
	if ctx.Err() != nil {
		return
	}
	p.update(func(s *pathState) { s.Samples = append(s.Samples, sample) })
	p.config.Changed()
}

// sampleFlows connects from many ports at once. A dial cannot show a path that loses some flows, as it takes the first answer.
func sampleFlows(ctx context.Context, address netip.AddrPort) facts.FlowSample {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, sampleWait)
	defer cancel()
	var lost atomic.Int32
	var flows sync.WaitGroup
	for range sampleSize {
		flows.Go(func() {
			if result := connect(ctx, address); result.conn != nil {
				_ = result.conn.Close()
			} else if result.outcome == facts.DialTimedOut {
				lost.Add(1)
			}
		})
	}
	flows.Wait()
	return facts.FlowSample{Address: address, At: began, Tried: sampleSize, Lost: int(lost.Load())}
}
