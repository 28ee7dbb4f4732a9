package agent

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/config"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// checkPatience is how long a check goes on while a finding lacks evidence.
	checkPatience = 12 * time.Second
	// checkWatch is how long harm must last that only the check's own samples show. A mount may be merely slow.
	checkWatch = 8 * time.Second
	// logPatience is how long the other probes wait for the log.
	logPatience = 4 * time.Second
)

// Check takes one look at the node, and writes nothing. It does without the API if it has no credentials or
// no answer, and guesses a NodeName that is empty. Its errors are faults in its configuration.
// The program must call journal.ServeIfReader first.
func Check(ctx context.Context, options Options) (api.Check, error) {
	client, noAPI, err := connect(ctx, &options)
	if err != nil {
		return api.Check{}, err
	}
	options.Config = options.Config.Without(config.AccessReviews) // They are POSTs.
	probes, err := newProbes(options, client, report.NewBudget(), zap.NewNop())
	if err != nil {
		return api.Check{}, err
	}
	probes.forCheck(options.HostRoot, noAPI)

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	seen, err := probes.settle(ctx, &running)
	if err != nil {
		return api.Check{}, err
	}
	return conclude(seen, os.Geteuid() == 0), nil
}

// settle looks until more looks would add nothing.
func (p *probes) settle(ctx context.Context, running *sync.WaitGroup) (look, error) {
	began, unstarted := time.Now(), p.groups[1:]
	p.groups[0].start(ctx, running)
	for {
		now := time.Now()
		snapshot := p.observe(now)
		// The log says which dials to make, and each round of them can take seconds.
		if !snapshot.Log.Health.WarmingUp() || now.Sub(began) >= logPatience {
			for _, group := range unstarted {
				group.start(ctx, running)
			}
			unstarted = nil
		}
		seen := p.judge(snapshot, now)
		seen.evident = slices.DeleteFunc(seen.evident, func(f diagnose.Finding) bool {
			return f.Young && !f.Since.Before(began) && now.Sub(f.Since) < checkWatch
		})
		unsettled := len(seen.evident) < len(seen.diagnosis.Findings)
		if waited := now.Sub(began); (waited >= maxWarmUp || !isWarmingUp(snapshot)) && (waited >= checkPatience || !unsettled) {
			return seen, nil
		}
		select {
		case <-ctx.Done():
			return look{}, errors.New("interrupted")
		case <-time.After(warmUpPeriod):
		}
	}
}

func conclude(seen look, isRoot bool) api.Check {
	checked := api.Check{Node: seen.spelledOut()}
	checked.Blind = !isRoot || slices.ContainsFunc(checked.Unchecked, func(gap api.Unchecked) bool { return !gap.Off && gap.Because != errNoCredentials.Error() })
	if !isRoot {
		checked.Probes = append(checked.Probes, api.Probe{Name: "privileges", Failure: "other users' processes and the kubelet's volumes are hidden; run it as root"})
	}
	for _, f := range seen.diagnosis.Findings {
		if slices.ContainsFunc(seen.evident, func(evident diagnose.Finding) bool { return evident.Reason == f.Reason }) {
			continue
		}
		gap := api.Unchecked{Reasons: []diagnose.Reason{f.Reason}, Because: "there are signs of it, but too few to be sure; look again in a minute"}
		// The kubelet can take a minute to show what a dial shows at once.
		if entry, _ := diagnose.Lookup(f.Reason); entry.Condition == diagnose.APIServerProblem && !f.EventsOnly && f.Owner != diagnose.OwnerWorkload {
			gap.Because, checked.Blind = gap.Because+". It seems that "+f.Summary, true
		}
		if !slices.ContainsFunc(checked.Unchecked, func(known api.Unchecked) bool { return slices.Contains(known.Reasons, f.Reason) }) {
			checked.Unchecked = append(checked.Unchecked, gap)
		}
	}
	return checked
}

// Replay gives what Check would for a snapshot that was recorded.
func Replay(scene facts.Scene) api.Check {
	diagnosis := diagnose.Diagnose(scene.Snapshot, scene.Time)
	return conclude(look{snapshot: scene.Snapshot, at: scene.Time, diagnosis: diagnosis, evident: diagnosis.Evident()}, true)
}
