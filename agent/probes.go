package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes/apipath"
	"github.com/nodesleuth/nodesleuth/probes/claims"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/journal"
	"github.com/nodesleuth/nodesleuth/probes/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/kubeletlog"
	"github.com/nodesleuth/nodesleuth/probes/mounts"
	"github.com/nodesleuth/nodesleuth/probes/pods"
	"github.com/nodesleuth/nodesleuth/probes/rbd"
	"github.com/nodesleuth/nodesleuth/probes/volumehealth"
)

// lookBack spans two of the kubelet's longest silences in a live failure.
const lookBack = 10 * time.Minute

// probes wires the sources of facts together.
type probes struct {
	node   facts.Node
	client rest.Interface
	// changed asks for a diagnosis before the next is due.
	changed chan struct{}

	kubelet     *kubelet.Finder
	journal     *journal.Tailer
	signals     *kubeletlog.Store
	pods        *pods.Watcher
	mounts      *mounts.Probe
	rbd         *rbd.Probe
	apiPath     *apipath.Probe
	kernel      *kernellog.Follower
	holders     *holderProbe
	storage     *claims.Probe
	volumes     *volumehealth.Probe
	serverMinor atomic.Int32

	lastUnanswered time.Time
	changes        changeLog
}

func newProbes(options Options, client rest.Interface, budget report.Budget, log *zap.Logger) (*probes, error) {
	procDir := filepath.Join(options.HostRoot, "proc")
	booted, err := bootTime(procDir)
	if err != nil {
		return nil, fmt.Errorf("the host's /proc is not at %s; check --host-root: %w", procDir, err)
	}
	finder, err := kubelet.NewFinder(procDir, options.Kubelet)
	if err != nil {
		return nil, err
	}
	node := facts.Node{Name: options.NodeName, Booted: booted}
	p := &probes{
		node:    node,
		client:  client,
		changed: make(chan struct{}, 1),
		kubelet: finder,
		signals: kubeletlog.NewStore(),
		pods:    pods.NewWatcher(client, node),
		rbd:     rbd.NewProbe(filepath.Join(options.HostRoot, "sys")),
		mounts:  mounts.NewProbe(mounts.Host{Root: options.HostRoot, Booted: booted}),
		kernel:  kernellog.NewFollower(booted),
		holders: newHolderProbe(options.HostRoot),
		storage: claims.NewProbe(client, node.Name, budget.AllowLookup),
		volumes: volumehealth.NewProbe(volumehealth.Config{ProcDir: procDir, SysDir: filepath.Join(options.HostRoot, "sys"), Executable: "/proc/self/exe"}),
		changes: changeLog{log: log},
	}
	p.journal = journal.NewTailer(journal.Config{
		HostRoot: options.HostRoot,
		Dir:      options.JournalDir,
		Since:    slices.MaxFunc([]time.Time{booted, time.Now().Add(-lookBack)}, time.Time.Compare),
		Unit: func() journal.Unit {
			found := finder.Find(time.Now())
			return journal.Unit{Name: found.Unit, Certain: found.LogsToUnit}
		},
	}, kubeletlog.NewJoiner(p.signals.Add), log.Named("journal"))
	p.apiPath = apipath.NewProbe(apipath.Config{
		ProcDir: procDir,
		Server: func() (string, error) {
			found := finder.Find(time.Now())
			return found.Server, found.NoServer
		},
		Changed: func() {
			select {
			case p.changed <- struct{}{}:
			default: // One is already due.
			}
		},
	}, log.Named("apipath"))
	return p, nil
}

func bootTime(procDir string) (time.Time, error) {
	proc, err := procfs.NewFS(procDir)
	if err != nil {
		return time.Time{}, err
	}
	stat, err := proc.Stat()
	return time.Unix(int64(stat.BootTime), 0), err
}

func (p *probes) start(ctx context.Context, running *sync.WaitGroup) {
	for _, run := range []func(context.Context){p.journal.Run, p.pods.Run, p.apiPath.Run, p.holders.run, p.storage.Run, p.volumes.Run, p.followVersion} {
		running.Go(func() { run(ctx) })
	}
}

// followVersion only sharpens advice, so a failure is left for the other requests to report.
func (p *probes) followVersion(ctx context.Context) {
	for {
		pause := time.Minute
		request, cancel := context.WithTimeout(ctx, pause)
		if minor, err := kube.ServerMinor(request, p.client); err == nil {
			p.serverMinor.Store(int32(minor))
			pause = time.Hour
		}
		cancel()
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause, 0.5)):
		}
	}
}

// observe must be called from one goroutine.
func (p *probes) observe(now time.Time) *facts.Snapshot {
	found := p.kubelet.Find(now)
	snapshot := &facts.Snapshot{
		Node: p.node,
		Pods: p.pods.Observe(),
		// The health is read first: if it says the log is caught up, the series are too.
		Log:     facts.Log{Health: p.journal.Health(), Series: p.signals.Series(now)},
		Kernel:  p.kernel.Observe(now),
		APIPath: p.apiPath.Observe(now),
	}
	snapshot.Node.ServerMinor = int(p.serverMinor.Load())
	snapshot.Mounts = p.mounts.Observe(now, mounts.Kubelet{PID: found.PID, Dir: found.Dir}, snapshot.Pods.Items, snapshot.Kernel.Lines)
	snapshot.RBD = p.rbd.Observe(now, snapshot.Kernel.Lines)
	snapshot.VolumeHealth = p.volumes.Observe(snapshot, found.PID, now)
	snapshot.Holders = p.holders.observe(snapshot, now)
	snapshot.Storage = p.storage.Observe(snapshot, now)

	// Where there is no tracer, the log is what sets off a dial.
	for _, series := range snapshot.Log.Series {
		if series.Cause == facts.APIUnanswered && series.Time.After(p.lastUnanswered) {
			p.lastUnanswered = series.Time
			p.apiPath.Suspect()
		}
	}
	p.changes.kubelet(found)
	for name, health := range healthOf(snapshot) {
		p.changes.health(name, health)
	}
	return snapshot
}
