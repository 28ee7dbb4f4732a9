package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/keys"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes"
)

const (
	period = 4 * time.Second
	// retryPeriod keeps the loop from adding to the delay of an Event that waits for the kubelet's next attempt.
	retryPeriod = time.Second
	// While probes warm up, the loop runs more often, and reports only what is urgent.
	// A symptom would otherwise be reported before the probe that explains it had answered.
	warmUpPeriod = 500 * time.Millisecond
	maxWarmUp    = 15 * time.Second
)

// loop observes, diagnoses and reports, every few seconds.
type loop struct {
	probes    *probes.Set
	rules     diagnose.Rulebook
	reporter  *report.Reporter
	publisher *keys.Publisher
	answers   *answers
	monitor   *monitor

	warmUpEnd, firstFullPass time.Time
}

// run returns nil when ctx ends.
func (l *loop) run(ctx context.Context) error {
	l.warmUpEnd = time.Now().Add(maxWarmUp)
	for {
		pause, err := l.pass(ctx)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.probes.Changed():
		case <-time.After(pause):
		}
	}
}

// pass returns how long to wait before the next.
func (l *loop) pass(ctx context.Context) (time.Duration, error) {
	l.monitor.beginPass(time.Now())
	if err := l.reporter.Adopt(ctx, time.Now()); err != nil || ctx.Err() != nil {
		return 0, err
	}
	now := time.Now()
	snapshot := l.probes.Observe(l.reporter.Reported(), now)
	if now.Before(l.warmUpEnd) {
		// The pods have only just been listed, so a watch that is still catching up does not weaken an urgent finding.
		urgent := l.rules.Diagnose(snapshot, now).Urgent()
		if len(urgent.Findings) > 0 && (snapshot.WarmingUp() || snapshot.StalePods() != "") {
			return warmUpPeriod, l.reporter.Report(ctx, urgent, now)
		} else if snapshot.WarmingUp() {
			return warmUpPeriod, nil
		}
	}
	recordScene(snapshot, now)
	return l.report(ctx, api.NewPass(l.rules, snapshot, now))
}

func (l *loop) report(ctx context.Context, pass api.Pass) (time.Duration, error) {
	// The answers come first, because a report can wait long for the apiserver.
	pass.Evident = l.reporter.Backdate(pass.Evident)
	l.answers.publish(pass)
	l.reporter.NoteKubelet(pass.Snapshot.APIPath.KubeletReplaced, pass.Time)
	l.publisher.NoteKubelet(pass.Snapshot.APIPath.KubeletReplaced)

	// An agent that has only just started cannot rule out the sandbox churn that it suspects.
	diagnosis, pause := pass.Diagnosis.ForReport(), period
	if diagnosis.AwaitsRetry(pass.Time) {
		pause = retryPeriod
	}
	l.firstFullPass = cmp.Or(l.firstFullPass, pass.Time)
	if cautious, undecided := diagnosis.ForNewAgent(pass.Time.Sub(l.firstFullPass)); undecided {
		diagnosis, pause = cautious, warmUpPeriod
	}
	err := l.reporter.Report(ctx, diagnosis, pass.Time)
	l.monitor.record(pass, l.reporter.Status(diagnosis))
	return pause, err
}
