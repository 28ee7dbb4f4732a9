// Package probe holds what every probe is made from. The contract itself is probes.Probe.
package probe

import (
	"context"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Env is the host and the cluster that the probes observe.
type Env struct {
	// HostRoot is the directory that holds the host's /proc, /sys, /var/log and /run/log.
	HostRoot string
	// JournalDir is the journal's directory on the host. It is searched for if empty.
	JournalDir string
	Node       facts.Node
	API        API
	Targets    Targets
	// Off says why a probe is switched off. Such a probe is neither run nor observed.
	Off map[facts.ProbeName]string
	// Once says that a command takes only a few snapshots, and ends as soon as no probe is warming up.
	Once bool
	// Wake asks for a snapshot soon. It does not block. At rest there is otherwise only one each minute.
	Wake func()
	Log  *zap.Logger
}

// API is the agent's connection to the apiservers.
type API struct {
	Client rest.Interface
	// Missing is set if the client can send nothing.
	Missing facts.NoAPI
	// ToEndpoint makes the client's requests under a context go to one apiserver.
	ToEndpoint func(context.Context, netip.AddrPort) context.Context
	// AllowReview and AllowLookup take a request from the agent's budget, or report that it is spent.
	AllowReview, AllowLookup func(now time.Time) bool
}

// Targets are the functions by which the rules ask for costly facts, since a probe does not judge.
// Each function gets the snapshot as far as the earlier probes have filled it in.
type Targets struct {
	// Errors are the wordings to look for in the logs, beside those that the probes know themselves.
	Errors facts.ErrorPatterns
	// Holders returns the mounts and devices whose holders are wanted.
	Holders func(snapshot *facts.Snapshot, leftovers []facts.Leftover, now time.Time) []facts.HoldTarget
	// Resources returns the disks and the limits to measure.
	Resources func(snapshot *facts.Snapshot, now time.Time) facts.ResourceChecks
	// Devices returns the paths of the devices whose claimants are wanted.
	Devices func(snapshot *facts.Snapshot, now time.Time) []string
	// Review returns the object to ask each apiserver about, or zero.
	Review func(snapshot *facts.Snapshot, now time.Time) facts.Object
	// Cgroups says whether to keep reading every pod's cgroups.
	Cgroups func(snapshot *facts.Snapshot) bool
	// Runtime says whether to read the Node's readiness, and which socket to look up, if any.
	Runtime func(log facts.Log, now time.Time) (node bool, socket string)
}

// ProcDir is the host's /proc.
func (e *Env) ProcDir() string { return filepath.Join(e.HostRoot, "proc") }

// SysDir is the host's /sys.
func (e *Env) SysDir() string { return filepath.Join(e.HostRoot, "sys") }

// IsOff reports whether a probe is switched off.
func (e *Env) IsOff(name facts.ProbeName) bool { return e.Off[name] != "" }

// Passive is embedded by a probe that does all its work in Observe.
type Passive struct{}

// Run returns at once.
func (Passive) Run(context.Context) {}

// Signal wakes the goroutine that receives from a channel with room for one signal. It does not block.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default: // One is already due.
	}
}

// BootTime reads when the host booted. The answer moves when the clock is set.
func BootTime(procDir string) (time.Time, error) {
	proc, err := procfs.NewFS(procDir)
	if err != nil {
		return time.Time{}, err
	}
	stat, err := proc.Stat()
	return time.Unix(int64(stat.BootTime), 0), err
}
