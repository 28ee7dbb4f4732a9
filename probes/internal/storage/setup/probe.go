// Package setup watches the node's attempts to set up the volumes that pods wait for.
//
// A mount of a silent server logs nothing for minutes, and neither does an iSCSI login, so it looks for the commands themselves.
// It rests until a pod has waited a few seconds. It calls no mount and no server, but it does resolve a server's name.
package setup

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/scsi"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// slowAfter is longer than most pods wait for their volumes, and than most commands run.
const slowAfter = 5 * time.Second

// Probe implements probes.Probe.
type Probe struct {
	env       *probe.Env
	guard     threads.Guard
	addresses *addresses
	// commands are those of the last pass, which was at observed.
	commands []facts.SetupCommand
	observed time.Time
	// sessions has when each was first seen.
	sessions map[string]time.Time
}

// NewProbe starts and opens nothing.
func NewProbe(env *probe.Env) *Probe { return &Probe{env: env, addresses: newAddresses()} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.VolumeSetupProbe }

// Run resolves the servers' names.
func (p *Probe) Run(ctx context.Context) { p.addresses.run(ctx) }

// Observe fills in Setup. It needs the pods, the mounts and the lookups.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	sources, awaited := awaitedSources(snapshot, now)
	if !awaited {
		p.sessions, p.commands = nil, nil
		return facts.Idle()
	}
	commands, tools := p.running(snapshot.Kubelet.PID, now)
	setup := facts.VolumeSetup{
		Commands: p.withEnded(commands, now), Calls: csiCalls(snapshot), Tools: tools,
		Sessions: p.dated(scsi.Sys(p.env.SysDir()).Sessions(), now), Addresses: p.addresses.of(sources, now),
	}
	if p.env.Targets.Devices != nil {
		setup.Stacked = p.stacked(p.env.Targets.Devices(snapshot, now))
	}
	setup.Initiator = p.settings("etc/iscsi/initiatorname.iscsi")["InitiatorName"]
	release := p.settings("usr/lib/os-release", "etc/os-release")
	setup.Distribution = strings.Fields(release["ID"] + " " + release["ID_LIKE"])
	snapshot.Setup = setup
	return facts.Idle()
}

// awaitedSources reports whether a pod has waited a while for a volume that the kubelet does not make itself, and returns the sources that are known.
func awaitedSources(snapshot *facts.Snapshot, now time.Time) (sources []facts.VolumeSource, awaited bool) {
	for _, pod := range snapshot.Pods.Items {
		if pod.State != facts.PodCreating || snapshot.Mounts.Progress[pod.DirUID].Sandbox || now.Sub(pod.Admitted) < slowAfter {
			continue
		}
		awaited = awaited || slices.ContainsFunc(pod.Volumes, func(v facts.Volume) bool { return v.Claim != "" || v.Driver != "" || v.Source != nil })
		for _, volume := range pod.Volumes {
			if volume.Source != nil {
				sources = append(sources, *volume.Source)
			}
		}
	}
	for _, volume := range snapshot.Storage.Volumes {
		sources = append(sources, volume.Source)
	}
	return sources, awaited
}

func (p *Probe) dated(sessions []facts.ISCSISession, now time.Time) []facts.ISCSISession {
	seen := map[string]time.Time{}
	for i, session := range sessions {
		since, known := p.sessions[session.Name]
		if !known || !session.IsUp() {
			since = now
		}
		sessions[i].Since, seen[session.Name] = since, since
	}
	p.sessions = seen
	return sessions
}

// hostFile is the path of one of the host's files. It can be read only with the capability SYS_PTRACE.
func (p *Probe) hostFile(name string) string { return p.env.ProcDir() + "/1/root/" + name }

// settings reads lines of KEY=VALUE from the host's files. A later file overrides an earlier one.
func (p *Probe) settings(names ...string) map[string]string {
	settings := map[string]string{}
	root, err := os.OpenRoot(p.hostFile("")) // It follows no link out to the agent's own files.
	if err != nil {
		return nil
	}
	defer func() { _ = root.Close() }()
	for _, name := range names {
		content, _ := root.ReadFile(name) // The host may lack it.
		for line := range strings.Lines(string(content)) {
			if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
				settings[key] = quote.Clean(strings.Trim(value, `"'`))
			}
		}
	}
	return settings
}
