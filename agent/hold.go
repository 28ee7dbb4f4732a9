package agent

import (
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/state"
)

// Hold goes by the kubelet's mounts alone, which can prove a use but no release.
func (a *answers) Hold(ctx context.Context, query state.VolumeQuery) (state.Hold, error) {
	asked := time.Now()
	a.probes.wake()
	latest, ok := a.lookAfter(ctx, asked)
	if !ok {
		return state.Hold{}, errStarting
	}
	hold := state.Hold{Node: a.probes.node.Name, Volume: query.Name, Time: latest.at.UTC(), Verdict: state.Unknown, Devices: []string{}}
	for _, volume := range latest.volumes() {
		if volume.Name == query.Name {
			hold.Verdict, hold.Devices = state.InUse, []string{volume.Device}
			hold.Because = append(hold.Because, "It is mounted for pod "+volume.Pod+".")
		}
	}
	if hold.Verdict == state.Unknown {
		hold.Because = []string{"The agent does not know which device it is."}
	}
	return hold, nil
}
