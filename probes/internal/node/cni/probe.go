// Package cni finds the CNI plugins that are running, and the addresses that host-local has reserved.
//
// A plugin is a child of the runtime, and has its command and its pod in its environment. No other process's environment
// is read. A plugin that only passes the call to a daemon is found too, but the daemon is not.
package cni

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// scanAfter spares the pods that start or stop normally any reads.
const scanAfter = 15 * time.Second

// dataDirs are where host-local keeps a directory for each network: by default, and as kindnet sets it.
var dataDirs = []string{"/var/lib/cni/networks", "/run/cni-ipam-state"}

// Probe implements probes.Probe.
type Probe struct {
	probe.Passive
	env       *probe.Env
	processes processTable
}

// NewProbe starts and opens nothing.
func NewProbe(env *probe.Env) *Probe {
	return &Probe{env: env, processes: processTable{procDir: env.ProcDir()}}
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.CNIProbe }

// Observe fills in the Calls and the Reserved of CNI. It needs the pods, the mounts, the log and the sandboxes.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	if snapshot.CNI.Unseen = p.env.IsOff(facts.PtraceProbe); snapshot.CNI.Unseen {
		return facts.Idle()
	}
	if slices.ContainsFunc(snapshot.Log.Series, func(s facts.Series) bool {
		return s.IsOfSandbox() && now.Sub(s.Time) <= facts.SandboxRetry && strings.Contains(s.Error, "no IP addresses available")
	}) {
		snapshot.CNI.Reserved = reservations(snapshot.Mounts.Root)
	}
	if mayWaitForPlugin(snapshot, now) {
		snapshot.CNI.Calls = p.processes.calls(now)
	} else {
		p.processes.parents = nil
	}
	return facts.Idle()
}

// mayWaitForPlugin reports whether some pod has been slow to start or to stop, and has no process. The runtime calls the plugin only then.
func mayWaitForPlugin(snapshot *facts.Snapshot, now time.Time) bool {
	for i := range snapshot.Pods.Items {
		pod := &snapshot.Pods.Items[i]
		node, inTransit := snapshot.Sandboxes[pod.DirUID]
		// A pod from before the boot has its directories already, so nothing shows that its sandbox has begun.
		restarts := pod.State == facts.PodCreating && pod.Admitted.Before(snapshot.Node.Booted)
		if (inTransit || restarts) && node.Running == 0 && !pod.HostNetwork && now.Sub(pod.Admitted) >= scanAfter && now.Sub(pod.Deletion.Asked) >= scanAfter {
			return true
		}
	}
	return false
}

// reservations lists host-local's files, each of which is named after an address. It opens none of them.
func reservations(root string) map[string][]netip.Addr {
	reserved := map[string][]netip.Addr{}
	for _, dataDir := range dataDirs {
		for _, network := range sysfs.Names(filepath.Join(root, dataDir)) {
			dir := filepath.Join(dataDir, network)
			for _, name := range sysfs.Names(filepath.Join(root, dir)) {
				if address, err := netip.ParseAddr(name); err == nil {
					reserved[dir] = append(reserved[dir], address)
				}
			}
		}
	}
	return reserved
}
