package kubelet

import (
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	maxExits = 4
	// unfound stands for the pid of a kubelet that listens on its socket, but whose process is not found.
	unfound = -1
	// leaseWait is how long a watch takes to give the Lease.
	leaseWait = 2 * time.Second
	// userHZ is the unit of the times in /proc/PID/stat.
	userHZ = 100
)

// Probe follows the kubelet's process: whether it runs, stays up and does any work. While it does, it reads only /proc/PID/stat.
type Probe struct {
	probe.Passive
	env    *probe.Env
	finder *Finder
	logged Kubelet

	// observed is the time of the last pass. pid is what ran then: a process, unfound, or 0.
	observed time.Time
	pid      int
	// settled says that some kubelet has been seen to run for facts.KubeletSettle.
	settled  bool
	state    facts.Kubelet
	activity activity
}

// NewProbe returns a Probe that asks finder.
func NewProbe(env *probe.Env, finder *Finder) *Probe { return &Probe{env: env, finder: finder} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.KubeletProbe }

// Observe fills in Kubelet. A kubelet that is down is a fact, and no failure of the probe.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	found := p.finder.Find(now)
	p.logChange(found)
	k := &p.state
	k.PID, k.Dir, k.Unit, k.LogFile = found.PID, found.Dir, quote.Clean(found.Unit), quote.Clean(found.LogFile)
	p.followProcess(found, now)
	k.Idle, k.Freeze = p.observeActivity(found.PID, now)
	if k.Absence.Expected || k.Freeze != (facts.Freeze{}) || (!k.Idle.IsZero() && now.Sub(k.Idle) >= facts.KubeletSettle) {
		k.Interrupted = now
	}
	p.observed, snapshot.Kubelet = now, *k
	return facts.Idle()
}

// HasNews implements probes.Sampler. It has none while the same process goes on using the CPU.
func (p *Probe) HasNews(now time.Time) bool {
	if p.pid <= 0 || !p.settled || !p.state.Absence.Since.IsZero() {
		return true
	}
	stat, ok := p.finder.stat(p.pid)
	if !ok || stat.Starttime != p.activity.started {
		return true
	}
	idle, freeze := p.noteActivity(stat, now)
	p.observed = now
	return !idle.IsZero() || freeze != facts.Freeze{}
}

// ActivityHealth is the health of facts.KubeletActivityProbe.
func (p *Probe) ActivityHealth() facts.Health {
	if p.pid == unfound {
		return facts.SwitchedOff("a kubelet runs, but its process is not among those that the agent can see")
	}
	// A command waits for a sign of work, which takes about a second, or else until the Lease can tell.
	a := p.activity
	if p.env.Once && p.env.API.Missing.Cause == "" && a.pid != 0 && !a.hasWorked && p.state.Freeze == (facts.Freeze{}) && p.observed.Sub(a.since) < facts.KubeletSettle+leaseWait {
		return facts.Health{}
	}
	return facts.Idle()
}

func (p *Probe) logChange(found Kubelet) {
	if found.PID != p.logged.PID || found.Settings != p.logged.Settings {
		p.logged = found
		p.env.Log.Info("kubelet", zap.Bool("running", found.PID != 0), zap.Int("pid", found.PID),
			zap.String("unit", found.Unit), zap.String("dir", found.Dir), zap.String("apiserver", found.Server), zap.String("logFile", found.LogFile))
	}
}

// followProcess records starts and exits, and the absence that they add up to.
func (p *Probe) followProcess(found Kubelet, now time.Time) {
	k, pid, isFirst := &p.state, found.PID, p.observed.IsZero()
	var sockets socketTable
	if pid == 0 {
		if sockets = readSockets(p.env.ProcDir()); sockets.hasKubelet() {
			pid = unfound
		}
	}
	// A new process can show its socket before the next scan finds it.
	changed := pid != p.pid && (p.pid != unfound || pid == 0)
	exited := changed && p.pid != 0
	if exited {
		k.Exits = slices.Concat(k.Exits[max(0, len(k.Exits)+1-maxExits):], []time.Time{now})
	}
	if changed && pid != 0 {
		k.Started = now
		if isFirst {
			k.Started = slices.MinFunc([]time.Time{now, p.env.Node.Booted.Add(time.Duration(p.finder.startTime(found.PID)) * (time.Second / userHZ))}, time.Time.Compare)
		}
	}
	p.pid = pid

	absence := &k.Absence
	switch {
	case pid != 0 && now.Sub(k.Started) >= facts.KubeletSettle:
		p.settled, *absence = true, facts.KubeletAbsence{}
	case pid == 0 || exited || !absence.Since.IsZero():
		if absence.Since.IsZero() {
			absence.Since, absence.Inherited = now, !p.settled
		}
		absence.Starting = pid != 0
		absence.Expected = absence.Expected || exited || (sockets.hasRuntime() && hasRunKubelet(p.env.ProcDir()))
		absence.ShuttingDown = absence.Expected && isShuttingDown(p.env.ProcDir(), absence.Since)
	}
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
