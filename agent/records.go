package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/bundle"
)

// Anyone on the node's network can ask, so after a burst the requests are spaced out to bound their CPU cost.
const (
	bundleBurst, bundleGap   = 4, 10 * time.Second
	historyBurst, historyGap = 20, time.Second
)

var errAskedTooOften = errors.New("the agent is busy with other such requests; ask again")

// History implements serve.Source. It needs no pass, so it answers while the loop is held up.
func (a *answers) History(ctx context.Context, query api.HistoryQuery) (api.History, error) {
	if a.histories.Wait(ctx) != nil {
		return api.History{}, errAskedTooOften
	}
	return a.history.History(query, time.Now()), nil
}

// Bundle implements serve.Source. It makes one at a time.
func (a *answers) Bundle(ctx context.Context) (api.Bundle, error) {
	select {
	case a.bundling <- struct{}{}:
		defer func() { <-a.bundling }()
	case <-ctx.Done():
		return api.Bundle{}, errAskedTooOften
	}
	if a.bundles.Wait(ctx) != nil {
		return api.Bundle{}, errAskedTooOften
	}
	pass, err := a.recentPass(ctx)
	if err != nil {
		return api.Bundle{}, err
	}
	archive, _, err := bundle.Write(bundle.Contents{
		Manifest: api.BundleManifest{Release: a.options.Version, Source: api.FromAgent},
		Look:     &bundle.Look{Pass: pass, Tuning: a.options.Config.Tuning, IsRoot: isRoot()},
		History:  reportOf(a.history.History(api.HistoryQuery{}, time.Now())),
	})
	return api.Bundle{Archive: archive}, err
}

func reportOf(h api.History) *api.HistoryReport {
	report := api.NewHistoryReport(api.HistoryQuery{}, h.Node, h.Time)
	report.Add(h)
	report.Sort()
	return &report
}
