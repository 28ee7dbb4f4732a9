package volumehealth

import (
	"cmp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/tcp"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// callInterval is the pause between an answer and the next call. At rest, it comes to one call in two samples.
	callInterval = 3 * time.Second
	// busyInterval is the pause for a filesystem whose counters show progress. It is still called, since one of its volumes may be stale.
	busyInterval = 15 * time.Second
)

// remote is what is remembered of a network or FUSE filesystem.
type remote struct {
	silence
	superblock superblock
	// named is the volume whose source names the filesystem. It does not change during a hang, so that a finding keeps its name.
	named volume
	// answered is the time of the last answer to a call. called is the start of the latest call that was seen under way.
	answered, called time.Time
	stale            []facts.StaleVolume
	// denied is when CephFS began to refuse the calls.
	denied time.Time
	nfs    nfsCounters
	fuse   fuseState
}

type remotes struct {
	env      *probe.Env
	guard    threads.Guard
	waiters  waiters
	daemons  daemons
	byDevice map[facts.DeviceNumber]*remote
}

// observe returns the filesystems that are in trouble. An error says why others may be stale without being seen.
func (r *remotes) observe(root string, kubeletPID int, mounted volumes, answers []answer, calls *caller, now time.Time) ([]facts.Remote, error) {
	for _, a := range answers {
		if state := r.byDevice[a.Device]; state != nil {
			state.record(a, now)
		}
	}
	connection := func(device facts.DeviceNumber) connection {
		return readConnection(device, root, r.env.ProcDir()+"/1/root")
	}
	nfs := sync.OnceValue(func() map[string]nfsCounters { return readNFSCounters(r.env.ProcDir(), cmp.Or(kubeletPID, 1)) })
	current, superblocks := map[facts.DeviceNumber]*remote{}, superblocks{sysDir: r.env.SysDir(), mounted: mounted}
	for device, mounts := range mounted {
		mount := mounts[0]
		if !mount.isRemote() {
			continue
		}
		state := r.byDevice[device]
		if state == nil || (!mount.unmounted && superblocks.isAnother(mount, state.superblock)) {
			state = new(remote)
		}
		if current[device] = state; !mount.unmounted {
			state.superblock = superblocks.of(mount)
		}
		if state.unanswered.IsZero() {
			state.named = mount.withSharedSource(mounts)
		}
		if isFUSE(mount.FSType) {
			state.fuse.noteConnection(connection(device), now)
		} else if mounted.isCalled(device) {
			state.noteCall(calls.calls[device], now)
		}
		if mount.isNFS() && !mount.unmounted {
			state.noteNFS(nfs()[mount.Path], mounted.isCalled(device), now)
		}
		state.stale = slices.DeleteFunc(state.stale, func(stale facts.StaleVolume) bool {
			return !slices.ContainsFunc(mounts, func(v volume) bool { return v.Name == stale.Name })
		})
	}
	r.byDevice = current
	var err error
	if !r.env.IsOff(facts.PtraceProbe) {
		err = r.findDaemons(mounted, now)
		r.watchUncalled(mounted, &locator{guard: &r.guard, mounted: mounted, connection: connection, tables: map[string]procdir.Mounts{}}, now)
	}
	return r.report(mounted, calls.queue), err
}

// watchUncalled follows the filesystems that the agent does not call, through the threads that are blocked on them.
func (r *remotes) watchUncalled(mounted volumes, locator *locator, now time.Time) {
	scope := searchNone
	for device, state := range r.byDevice {
		switch fuse := isFUSE(mounted[device][0].FSType); {
		case fuse && state.fuse.abortedSince.IsZero() && (!state.fuse.known || state.fuse.waiting > 0):
			scope = max(scope, searchFUSE)
		case !fuse && !mounted.isCalled(device):
			scope = searchAll
		}
	}
	waits := r.waiters.observe(scope, locator, now)
	peers := sync.OnceValue(func() tcp.Peers { return tcp.Unanswered(procdir.Dir(r.env.ProcDir() + "/1")) })
	for device, state := range r.byDevice {
		switch mount := state.named; {
		case isFUSE(mount.FSType):
			var traffic uint64
			if !state.unanswered.IsZero() {
				traffic = r.daemons.traffic(device)
			}
			state.watchFUSE(waits[device], traffic, now)
		case !mounted.isCalled(device):
			// On NFS, SMB and CephFS, a call also returns when a soft mount gives up, so a return does not end a known hang.
			if waits[device].returned && (!mount.isCallableType() || !state.hangs()) {
				state.progressed = now
				state.endSilence()
			}
			state.watch(waits[device], state.hangs() && peers().Serve(facts.ShareOf(mount.FSType, mount.Source)), now)
		}
	}
}

// needsSecondPass reports whether the first pass saw something that only a second can confirm.
func (r *remotes) needsSecondPass() bool {
	for _, state := range r.byDevice {
		if state.fuse.orphaned {
			return true
		}
	}
	return r.waiters.anyUnlocated()
}

// serverState sums up the mounts of one server.
type serverState struct {
	// silent is the start of its longest silence. lastAnswer is the latest answer or progress on any of its mounts.
	silent, lastAnswer time.Time
}

func (r *remotes) servers() map[string]serverState {
	servers := map[string]serverState{}
	for _, state := range r.byDevice {
		name := state.named.server()
		server := servers[name]
		if silent := state.silentSince(); state.sure && (server.silent.IsZero() || silent.Before(server.silent)) {
			server.silent = silent
		}
		server.lastAnswer = later(server.lastAnswer, later(state.answered, state.progressed))
		servers[name] = server
	}
	return servers
}

// report returns the filesystems in trouble. One whose call is still queued, or that is not called since its pods are
// stopping, is inferred to be silent if its server is.
func (r *remotes) report(mounted volumes, queued []*call) []facts.Remote {
	var result []facts.Remote
	servers, sessions := r.servers(), sync.OnceValue(r.cephSessions)
	for device, state := range r.byDevice {
		mount := state.named
		remote := facts.Remote{Device: device, Type: mount.FSType, SilentSince: state.silentSince(), Stale: slices.Clone(state.stale), AbortedSince: state.fuse.abortedSince}
		remote.Unsure, remote.Dormant = !remote.SilentSince.IsZero() && !state.sure, state.dormant
		server := servers[mount.server()]
		// The wait of an unmount that has only just begun must not make the hang young again.
		unproven := !mounted.isCalled(device) && !state.hangs() && remote.SilentSince.After(server.silent)
		unasked := remote.SilentSince.IsZero() && (!mounted.isCalled(device) || slices.ContainsFunc(queued, func(c *call) bool { return c.targets[0].Device == device }))
		if (unproven || unasked) && mount.isCallableType() && !server.silent.IsZero() && !server.lastAnswer.After(server.silent) {
			remote.SilentSince, remote.Inferred, remote.Unsure = server.silent, true, false
		}
		if remote.DeniedSince = state.denied; !cmp.Or(remote.SilentSince, remote.AbortedSince, remote.DeniedSince).IsZero() || len(remote.Stale) > 0 {
			if mount.isCephFS() {
				remote.Sessions = sessions()
			}
			remote.Type, remote.Source = quote.Clean(mount.FSType), quote.Clean(mount.Source)
			result = append(result, remote)
		}
	}
	slices.SortFunc(result, func(a, b facts.Remote) int { return compareDevices(a.Device, b.Device) })
	return result
}

// noteCall takes nil for a filesystem that is between calls.
func (r *remote) noteCall(call *call, now time.Time) {
	if call != nil && call.thread != 0 {
		r.unanswered, r.called = cmp.Or(r.unanswered, call.since), call.since
	}
	r.lastEvidence, r.sure, r.dormant = now, !r.unanswered.IsZero(), false
}

// gaveUp are the errors with which the kernel ends a call on a soft mount that got no answer. SMB mounts are soft by default.
var gaveUp = []syscall.Errno{syscall.EIO, syscall.ETIMEDOUT, syscall.EHOSTDOWN, syscall.EAGAIN, syscall.ECONNABORTED}

func (r *remote) record(a answer, now time.Time) {
	switch {
	case a.errno == syscall.ENOENT, a.errno == syscall.ESRCH: // The kubelet has exited, and its /proc entry with it.
		return
	case isFUSE(a.FSType):
		if r.fuse.hiddenDaemon = a.errno != syscall.ENOTCONN; !r.fuse.hiddenDaemon {
			r.fuse.abortedSince = cmp.Or(r.fuse.abortedSince, now)
		}
		return
	case slices.Contains(gaveUp, a.errno):
		r.unanswered = cmp.Or(r.unanswered, now)
		return
	}
	r.answered = now
	r.endSilence()
	if a.isCephFS() && a.errno == syscall.EACCES {
		r.denied = cmp.Or(r.denied, now)
	} else {
		r.denied = time.Time{}
	}
	isThis := func(stale facts.StaleVolume) bool { return stale.Name == a.Name }
	switch {
	case a.errno != syscall.ESTALE && a.errno != syscall.ENOTCONN:
		r.stale = slices.DeleteFunc(r.stale, isThis)
	case !slices.ContainsFunc(r.stale, isThis):
		r.stale = append(r.stale, facts.StaleVolume{Name: a.Name, Since: now, Error: a.errno.Error()})
	}
}

// noteNFS needs both counts to rise: before Linux 5.3, a request whose caller was killed counts as a success.
func (r *remote) noteNFS(counters nfsCounters, called bool, now time.Time) {
	if r.nfs.succeeded != 0 && counters.succeeded > r.nfs.succeeded && counters.received != r.nfs.received {
		if r.progressed = now; !called {
			r.endSilence()
		}
	}
	r.nfs = counters
}

func (r *remotes) due(mounted volumes, now time.Time) []*call {
	var due []*call
	for device, state := range r.byDevice {
		pause := callInterval
		if now.Equal(state.progressed) {
			pause = busyInterval
		}
		switch targets := mounted.targets(device); {
		case len(targets) == 0:
		case state.mayCallFUSE(now):
			due = append(due, &call{targets: targets[:1]})
		case targets[0].isCallableType() && now.Sub(state.answered) >= pause:
			due = append(due, &call{targets: targets, hangs: !state.unanswered.IsZero(), previous: later(state.called, state.answered)})
		}
	}
	return due
}

func compareDevices(a, b facts.DeviceNumber) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor))
}
