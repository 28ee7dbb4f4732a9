//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

const agentMetrics = "http://127.0.0.1:20262/metrics"

// reading is what the agent's metrics say about the kubelet's log.
type reading struct {
	lines, suppressed, evicted float64
	lag                        time.Duration
}

func (n *node) reading(ctx context.Context) (r reading, err error) {
	page, err := n.agent.scrape(ctx)
	if err != nil {
		return r, err
	}
	value := func(sample string) float64 {
		number, missing := page.value(sample)
		err = errors.Join(err, missing)
		return number
	}
	r = reading{
		lines:      value(`nodesleuth_log_lines_total`),
		suppressed: value(`nodesleuth_dropped_total{kind="log_lines"}`),
		evicted:    value(`nodesleuth_dropped_total{kind="log_series"}`),
		lag:        time.Duration(value(`nodesleuth_probe_lag_seconds{probe="kubeletLog"}`) * float64(time.Second)),
	}
	return r, err
}

func (n *node) requireRead(ctx context.Context, before reading, lines float64) error {
	now, err := n.reading(ctx)
	if err == nil && (now.lines-before.lines < lines || now.suppressed > 0) {
		return fmt.Errorf("the agent has read %.0f of %.0f lines, and journald has suppressed %.0f", now.lines-before.lines, lines, now.suppressed)
	}
	return err
}

// requireEvicted shows that the lines were stored as errors, and not skipped.
func (n *node) requireEvicted(ctx context.Context, before reading, series float64) error {
	now, err := n.reading(ctx)
	if err == nil && now.evicted-before.evicted < series {
		return fmt.Errorf("the agent has evicted %.0f series, not %.0f", now.evicted-before.evicted, series)
	}
	return err
}

// requireEveryProbe fails if a probe is not working, because a broken probe would seem cheap.
func (n *node) requireEveryProbe(ctx context.Context) error {
	const up = "nodesleuth_probe_up{"
	page, err := n.agent.scrape(ctx)
	if err != nil {
		return err
	}
	if !strings.Contains(string(page), up) {
		return errors.New("the agent's metrics name no probe")
	}
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, up) && !strings.HasSuffix(line, " 1\n") {
			return fmt.Errorf("a probe of the agent does not work: %s", strings.TrimSpace(line))
		}
	}
	return nil
}
