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
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// maxCheck is how long a check goes on while a finding lacks evidence.
	maxCheck = 12 * time.Second
	// minSampledHarm is how long harm must last if only the check's own samples show it, since a mount may be merely slow.
	minSampledHarm = 8 * time.Second
	// maxLogWait is how long the other probes wait for the kubelet's log.
	maxLogWait = 4 * time.Second
)

// Check diagnoses the node once, and writes nothing. It does without the API if it has no credentials or
// gets no answer, and guesses a NodeName that is empty. Its errors are faults in its configuration.
func Check(ctx context.Context, options Options) (api.Check, error) {
	pass, err := lookOnce(ctx, options)
	if err != nil {
		return api.Check{}, err
	}
	return pass.Check(isRoot()), nil
}

func isRoot() bool { return os.Geteuid() == 0 }

func lookOnce(ctx context.Context, options Options) (api.Pass, error) {
	if options.NodeName == "" {
		options.NodeName = probes.GuessNodeName(options.Host)
	}
	client, noAPI, err := connect(ctx, options)
	if err != nil {
		return api.Pass{}, err
	}
	set, err := newProbes(options, client, noAPI, report.NewBudget(), true, zap.NewNop())
	if err != nil {
		return api.Pass{}, err
	}
	return settle(ctx, set, diagnose.NewRulebook(options.Config.Tuning))
}

// settle runs the probes, and makes passes until another would add nothing.
func settle(ctx context.Context, set *probes.Set, rules diagnose.Rulebook) (api.Pass, error) {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	// The log starts first, because it says which dials to make, and each round of dials can take seconds.
	set.Start(ctx, &running, facts.KubeletLogProbe)
	for began := time.Now(); ; {
		now := time.Now()
		snapshot, waited := set.Observe(facts.Reported{}, now), now.Sub(began)
		if !snapshot.Health[facts.KubeletLogProbe].WarmingUp() || waited >= maxLogWait {
			set.Start(ctx, &running)
		}
		pass := api.NewPass(rules, snapshot, now)
		pass.Evident = slices.DeleteFunc(pass.Evident, func(f diagnose.Finding) bool {
			return f.Young && !f.Since.Before(began) && now.Sub(f.Since) < minSampledHarm
		})
		warm := waited >= maxWarmUp || !snapshot.WarmingUp()
		if warm && (waited >= maxCheck || len(pass.Evident) == len(pass.Diagnosis.Findings)) {
			return pass, nil
		}
		select {
		case <-ctx.Done():
			return api.Pass{}, errors.New("interrupted")
		case <-time.After(warmUpPeriod):
		}
	}
}
