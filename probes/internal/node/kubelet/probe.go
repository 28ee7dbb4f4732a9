package kubelet

import (
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// Probe puts the kubelet's process in the snapshot, and logs when it changes.
type Probe struct {
	probe.Passive
	finder *Finder
	log    *zap.Logger
	logged Kubelet
}

// NewProbe returns a Probe that asks finder.
func NewProbe(finder *Finder, log *zap.Logger) *Probe { return &Probe{finder: finder, log: log} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.KubeletProbe }

// Observe fills in Kubelet. A kubelet that is down is a fact, and no failure of the probe.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	found := p.finder.Find(now)
	snapshot.Kubelet = facts.Kubelet{PID: found.PID, Dir: found.Dir}
	if found.PID != p.logged.PID || found.Settings != p.logged.Settings {
		p.logged = found
		p.log.Info("kubelet", zap.Bool("running", found.PID != 0), zap.Int("pid", found.PID),
			zap.String("unit", found.Unit), zap.String("dir", found.Dir), zap.String("apiserver", found.Server), zap.String("logFile", found.LogFile))
	}
	return facts.Idle()
}

// GuessNodeName takes the name from the kubelet's certificate or, failing that, chooses as the kubelet would.
func GuessNodeName(procDir string, overrides Settings) string {
	hostname, _ := os.Hostname()
	finder, err := NewFinder(procDir, overrides)
	if err != nil {
		return hostname // The probes report the error.
	}
	found := finder.Find(time.Now())
	if name, ok := strings.CutPrefix(finder.Credentials(found).Client.User, facts.NodeUser("")); ok {
		return name
	}
	cmdline, _ := os.ReadFile(finder.path(found.PID, "cmdline"))
	if name := flagValue(strings.Split(string(cmdline), "\x00"), "hostname-override"); name != "" && !strings.HasPrefix(name, "-") {
		hostname = name
	}
	return strings.ToLower(hostname)
}
