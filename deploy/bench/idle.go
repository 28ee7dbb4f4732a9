//go:build linux

package main

import (
	"context"
	"time"
)

const (
	settleTime = time.Minute
	// idleTime is the longest that Go goes without collecting garbage.
	idleTime     = 2 * time.Minute
	samplePeriod = 5 * time.Second
	scrapePeriod = 30 * time.Second
)

type idle struct {
	// pss is the mean of the samples, in bytes.
	pss        float64
	millicores float64
}

// measureIdle scrapes each container's metrics meanwhile, as Prometheus would. The results are in the order of measured.
func (n *node) measureIdle(ctx context.Context) ([]idle, error) {
	say("Measuring the node at rest for %v, after %v to settle", idleTime, settleTime)
	if err := sleep(ctx, settleTime); err != nil {
		return nil, err
	}
	if err := n.requireEveryProbe(ctx); err != nil {
		return nil, err
	}
	all, began := make([]idle, len(n.measured())), time.Now()
	used, err := n.cpuDuring(func() error {
		for at := time.Duration(0); at < idleTime; at += samplePeriod {
			for i, c := range n.measured() {
				pss, err := c.pss()
				if err == nil && at%scrapePeriod == 0 {
					_, err = c.scrape(ctx)
				}
				if err != nil {
					return err
				}
				all[i].pss += pss / float64(idleTime/samplePeriod)
			}
			if err := sleep(ctx, time.Until(began.Add(at+samplePeriod))); err != nil {
				return err
			}
		}
		return nil
	})
	for i, cpu := range used {
		all[i].millicores = 1000 * cpu.Seconds() / time.Since(began).Seconds()
	}
	return all, err
}

// cpuDuring returns the CPU time that each container used, in the order of measured.
func (n *node) cpuDuring(do func() error) ([]time.Duration, error) {
	used := make([]time.Duration, len(n.measured()))
	sample := func() error {
		for i, c := range n.measured() {
			total, err := c.cpu()
			if err != nil {
				return err
			}
			used[i] = total - used[i]
		}
		return nil
	}
	for _, step := range []func() error{sample, do, sample} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return used, nil
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
