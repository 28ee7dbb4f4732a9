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
	"github.com/nodesleuth/nodesleuth/probes/resident"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	// While probes warm up, the loop runs more often, and reports only what is urgent.
	// A symptom would otherwise be reported before the probe that explains it had answered.
	warmUpPeriod = 500 * time.Millisecond
	maxWarmUp    = 15 * time.Second
	// After its start or longSpell passes, the agent gives back the memory that those took as it comes to rest.
	longSpell = 20
)

// loop observes, diagnoses and reports, when a probe has news or something falls due.
type loop struct {
	probes    *probes.Set
	rules     diagnose.Rulebook
	reporter  *report.Reporter
	publisher *keys.Publisher
	answers   *answers
	monitor   *monitor

	// stirred is when a probe last had news, or a pass found something amiss.
	warmUpEnd, firstFullPass, stirred time.Time
	// busyPasses counts those since the loop last gave memory back.
	busyPasses int
}

// run returns nil when ctx ends.
func (l *loop) run(ctx context.Context) error {
	l.warmUpEnd, l.busyPasses = time.Now().Add(maxWarmUp), longSpell
	for ctx.Err() == nil {
		next, err := l.pass(ctx)
		if err != nil {
			return err
		}
		if retry.Sleep(ctx, time.Until(next.earliest)) && l.probes.Wait(ctx, next.latest, l.monitor.noteUnchanged) {
			l.stirred = time.Now()
		}
	}
	return nil
}

// pass returns when the next is due.
func (l *loop) pass(ctx context.Context) (window, error) {
	l.monitor.beginPass(time.Now())
	if err := l.reporter.Adopt(ctx, time.Now()); err != nil || ctx.Err() != nil {
		return window{}, err
	}
	now := time.Now()
	snapshot := l.probes.Observe(l.reporter.Reported(), now)
	if now.Before(l.warmUpEnd) {
		// The pods have only just been listed, so a watch that is still catching up does not weaken an urgent finding.
		urgent := l.rules.Diagnose(snapshot, now).Urgent()
		if len(urgent.Findings) > 0 && (snapshot.WarmingUp() || snapshot.StalePods() != "") {
			return warmingUp.after(now), l.reporter.Report(ctx, urgent, now)
		} else if snapshot.WarmingUp() {
			return warmingUp.after(now), nil
		}
	}
	recordScene(snapshot, now)
	return l.report(ctx, api.NewPass(l.rules, snapshot, now))
}

func (l *loop) report(ctx context.Context, pass api.Pass) (window, error) {
	took := time.Since(pass.Time)
	// The answers come first, because a report can wait long for the apiserver.
	pass.Evident = l.reporter.Backdate(pass.Evident)
	l.answers.publish(pass)
	l.reporter.NoteKubelet(pass.Snapshot.APIPath.KubeletReplaced, pass.Time)
	l.publisher.NoteKubelet(pass.Snapshot.APIPath.KubeletReplaced)

	// An agent that has only just started cannot rule out the sandbox churn that it suspects.
	l.firstFullPass = cmp.Or(l.firstFullPass, pass.Time)
	diagnosis, undecided := pass.Diagnosis.ForNewAgent(pass.Time.Sub(l.firstFullPass))
	err := l.reporter.Report(ctx, diagnosis, pass.Time)
	l.monitor.record(pass, l.reporter.Status(diagnosis))
	if undecided {
		return warmingUp.after(pass.Time), err
	}
	attention := pass.Diagnosis.Attention(pass.Time)
	if !attention.Calm || !l.reporter.IsIdle() || isUnsettled(pass.Snapshot, pass.Time) || l.stirred.IsZero() {
		l.stirred = pass.Time
	}
	if pass.Time.Sub(l.stirred) < linger {
		l.busyPasses++
	} else if l.busyPasses >= longSpell {
		l.busyPasses = 0
		resident.Release()
	}
	return nextPass(attention, pass.Time, l.stirred, l.reporter.Heartbeat(), took), err
}
