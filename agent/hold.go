package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// A search costs a pass, a list of pods and a scan of all processes. After a burst, they are searchGap apart.
	searchBurst, searchGap = 10, 3 * time.Second
	// gatherTimeout is for the pass and the list, which an outage holds up.
	gatherTimeout = 5 * time.Second
	searchTimeout = 15 * time.Second
)

var errBusy = errors.New("the agent is busy with other searches; ask again")

// Hold searches the node afresh, one request at a time.
func (a *answers) Hold(ctx context.Context, query api.VolumeQuery) (api.Hold, error) {
	if _, ok := a.passAfter(ctx, time.Time{}); !ok {
		return api.Hold{}, errStarting
	}
	select {
	case a.searching <- struct{}{}:
		defer func() { <-a.searching }()
	case <-ctx.Done():
		return api.Hold{}, errBusy
	}
	if a.searches.Wait(ctx) != nil {
		return api.Hold{}, errBusy
	}
	inquiry := a.gather(ctx, facts.VolumeID(query))

	// The node is searched last, so that what it shows is the freshest.
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	inquiry.Search = a.probes.SearchVolume(ctx, inquiry.Volume, inquiry.Snapshot.Pods.Items)
	return api.NewHold(inquiry, time.Now()), nil
}

func (a *answers) gather(ctx context.Context, volume facts.VolumeID) diagnose.Inquiry {
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	inquiry := diagnose.Inquiry{Volume: volume, Asked: time.Now()}
	var listing sync.WaitGroup
	// The pods are listed afresh, because a watch on a dead path seems open for a while.
	listing.Go(func() { inquiry.Listed, inquiry.ListHealth = a.probes.ListPods(ctx) })
	a.probes.Wake()
	latest, _ := a.passAfter(ctx, inquiry.Asked)
	listing.Wait()
	inquiry.Snapshot, inquiry.Observed, inquiry.StalePods = latest.Snapshot, latest.Time, latest.Snapshot.StalePods() != ""
	return inquiry
}
