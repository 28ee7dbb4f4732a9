package apipath

import (
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/bpf"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// Packets are traced for traceLength, which outlasts a dial. In trouble that lasts, that comes to once in lastTraceGap,
	// so that a node which drops a flood of other packets is hardly slowed.
	traceLength, lastTraceGap = 10 * time.Second, 2 * time.Minute
	maxFlows                  = 128
)

// lookout traces packets while the host's connections are in doubt, and keeps what it saw of them. It is safe for concurrent use.
type lookout struct {
	log *zap.Logger

	mu sync.Mutex
	// packets is nil if they cannot be traced.
	packets *bpf.PacketTracer
	pace    pace
	// until is zero unless the tracer is attached.
	until time.Time
	// doubted has the connections to ask the tracer about, and seen those of which it has said something. The latest are last.
	doubted, seen []facts.Flow
}

// use takes nil before the tracer is closed.
func (l *lookout) use(packets *bpf.PacketTracer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.packets, l.until = packets, time.Time{}
}

// doubt records a connection that has had a timeout, or a connect that has failed.
func (l *lookout) doubt(flow facts.Flow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.doubted = withFlow(l.doubted, flow)
}

func withFlow(flows []facts.Flow, flow facts.Flow) []facts.Flow {
	flows = slices.DeleteFunc(flows, func(f facts.Flow) bool { return f.Source == flow.Source && f.Destination == flow.Destination })
	if len(flows) == maxFlows {
		flows = slices.Delete(flows, 0, 1)
	}
	return append(flows, flow)
}

// begin traces for traceLength, if the trouble is new or the pace allows it.
func (l *lookout) begin(isNew bool, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.packets == nil || !l.pace.take(traceLength, lastTraceGap, isNew, now) {
		return
	}
	if err := l.packets.Attach(); err != nil {
		l.log.Warn("cannot trace packets", zap.Error(err))
		return
	}
	l.until = now.Add(traceLength)
	time.AfterFunc(traceLength, l.endIfDue)
}

// resetPace lets the next trouble be traced at once.
func (l *lookout) resetPace() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pace = pace{}
}

func (l *lookout) endIfDue() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.until.IsZero() || time.Now().Before(l.until) {
		return
	}
	l.read()
	l.until, l.doubted = time.Time{}, nil
	if err := l.packets.Detach(); err != nil {
		l.log.Warn("cannot stop tracing packets", zap.Error(err))
	}
}

// flows returns the recent ones, and whether packets can be traced at all.
func (l *lookout) flows(now time.Time) ([]facts.Flow, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.until.IsZero() {
		l.read()
	}
	l.seen = slices.DeleteFunc(l.seen, func(f facts.Flow) bool { return now.Sub(f.Left.At) > retention && now.Sub(f.Drop.At) > retention })
	return slices.Clone(l.seen), l.packets != nil
}

// read needs l.mu, and an attached tracer.
func (l *lookout) read() {
	reader := newFlowReader(l.packets)
	for _, doubted := range l.doubted {
		flow, err := reader.read(doubted)
		if err != nil {
			l.log.Warn("cannot read the traced packets", zap.Error(err))
			return
		}
		if flow != doubted {
			l.seen = withFlow(l.seen, flow)
		}
	}
}
