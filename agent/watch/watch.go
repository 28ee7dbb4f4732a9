// Package watch follows every connection to one address, for nodesleuth check --watch.
package watch

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes"
)

// Connects calls emit for each line until ctx ends, and returns how many problems it saw. apiserver is a URL or HOST:PORT.
func Connects(ctx context.Context, hostRoot, apiserver string, emit func(api.WatchLine) error) (problems int, err error) {
	address, err := probes.ParseServer(apiserver)
	if err != nil {
		return 0, fmt.Errorf("--apiserver %s: %w", apiserver, err)
	}
	watch, err := probes.WatchConnects(ctx, address)
	if err != nil {
		return 0, err
	}
	// Only Run releases the watch. A failure to write shows again at the next line.
	_ = emit(api.WatchLine{Watching: watch.Addresses()})
	t := newTally(emit, watch.TracesPackets())
	lost, err := watch.Run(ctx, filepath.Join(hostRoot, "proc"), t)
	slices.SortStableFunc(t.callers, func(a, b *api.Caller) int { return cmp.Or(b.Hung-a.Hung, b.Stalled-a.Stalled) })
	problems = len(t.limits)
	for _, caller := range t.callers {
		problems += caller.Hung + caller.Stalled
	}
	return problems, cmp.Or(err, emit(api.WatchLine{Summary: &api.WatchSummary{Callers: t.callers, Lost: lost, Next: t.next}}))
}
