package volumehealth

import (
	"cmp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const (
	// rest runs from when an answer is taken to the next call, which makes one in two passes of the agent's loop.
	rest = 3 * time.Second
	// busyRest is for a filesystem whose counters show progress. One of its volumes may still be stale.
	busyRest = 15 * time.Second
)

// remote is what is remembered of a network or FUSE filesystem.
type remote struct {
	// answered is the last answer to a call, and progressed the last sign of one to anybody else.
	answered, progressed time.Time
	// unanswered is the start of the first call since the last answer.
	unanswered time.Time
	// called is the start of the latest call that was seen under way.
	called time.Time
	stale  []facts.StaleVolume
	// replies is NFS's count. queue is the lowest of FUSE's during this call.
	replies, queue uint64
	// backlog is FUSE's count while others of its kind hang, and backlogSince the first of the samples in which it has not fallen.
	backlog      uint64
	backlogSince time.Time
}

type remotes struct {
	procDir  string
	byDevice map[facts.DeviceNumber]*remote
}

func (r *remotes) observe(root string, kubeletPID int, mounted volumes, answers []answer, calls *caller, now time.Time) []facts.Remote {
	for _, a := range answers {
		if state := r.byDevice[a.Device]; state != nil {
			state.record(a, now)
		}
	}
	replies := sync.OnceValue(func() map[string]uint64 { return nfsReplies(r.procDir, cmp.Or(kubeletPID, 1)) })
	current := map[facts.DeviceNumber]*remote{}
	for device, mounts := range mounted {
		mount := mounts[0]
		if !mount.isRemote() {
			continue
		}
		state := cmp.Or(r.byDevice[device], new(remote))
		current[device] = state
		switch call := calls.calls[device]; {
		case call != nil && call.thread != 0:
			state.unanswered, state.called = cmp.Or(state.unanswered, call.since), call.since
			if mount.isFUSE() {
				state.noteQueue(root, device, now)
			}
		case call == nil && len(mounted.targets(device)) == 0:
			state.unanswered = time.Time{} // No call could show the end.
		}
		if mount.isNFS() {
			state.noteReplies(replies()[mount.Path], now)
		}
		state.stale = slices.DeleteFunc(state.stale, func(stale facts.StaleVolume) bool {
			return !slices.ContainsFunc(mounts, func(v volume) bool { return v.Name == stale.Name })
		})
	}
	r.byDevice = current
	return r.report(mounted, calls.queue)
}

// serverState sums up the mounts of one server.
type serverState struct {
	// silent is the start of its longest silence, and heard the last sign of life from any mount.
	silent, heard time.Time
}

func (r *remotes) servers(mounted volumes) map[string]serverState {
	servers := map[string]serverState{}
	for device, state := range r.byDevice {
		name := mounted[device][0].server()
		server := servers[name]
		if silent := state.silentSince(); !silent.IsZero() && (server.silent.IsZero() || silent.Before(server.silent)) {
			server.silent = silent
		}
		server.heard = later(server.heard, later(state.answered, state.progressed))
		servers[name] = server
	}
	return servers
}

// report takes the calls for which there was no room.
func (r *remotes) report(mounted volumes, passedOver []*call) []facts.Remote {
	var result []facts.Remote
	servers := r.servers(mounted)
	for device, state := range r.byDevice {
		mount := mounted[device][0]
		silent, inferred := state.silentSince(), false
		if silent.IsZero() && slices.ContainsFunc(passedOver, func(c *call) bool { return c.targets[0].Device == device }) {
			silent = state.inferSilence(mount, servers[mount.server()])
			inferred = !silent.IsZero()
		}
		if !silent.IsZero() || len(state.stale) > 0 {
			result = append(result, facts.Remote{
				Device: device, Type: quote.Clean(mount.FSType), Source: quote.Clean(mount.Source),
				SilentSince: silent, Inferred: inferred, Stale: slices.Clone(state.stale),
			})
		}
	}
	slices.SortFunc(result, func(a, b facts.Remote) int { return compareDevices(a.Device, b.Device) })
	return result
}

// inferSilence is for a mount that cannot be called. A FUSE mount has a daemon of its own, so its queue must agree.
func (r *remote) inferSilence(mount volume, server serverState) time.Time {
	switch {
	case server.silent.IsZero():
	case mount.isFUSE() && !r.backlogSince.IsZero():
		return later(server.silent, r.backlogSince)
	case !mount.isFUSE() && !server.heard.After(server.silent):
		return server.silent
	}
	return time.Time{}
}

func (r *remote) record(a answer, now time.Time) {
	// With these the kernel gives up on a soft mount. From a FUSE server, any error is an answer.
	if !a.isFUSE() && slices.Contains([]syscall.Errno{syscall.EIO, syscall.ETIMEDOUT, syscall.EHOSTDOWN}, a.errno) {
		r.unanswered = cmp.Or(r.unanswered, now)
		return
	}
	r.answered, r.unanswered, r.queue, r.backlogSince = now, time.Time{}, 0, time.Time{}
	isThis := func(stale facts.StaleVolume) bool { return stale.Name == a.Name }
	switch {
	case a.errno == syscall.ENOENT: // The kubelet has exited, and its /proc entry with it.
	case a.errno != syscall.ESTALE && a.errno != syscall.ENOTCONN:
		r.stale = slices.DeleteFunc(r.stale, isThis)
	case !slices.ContainsFunc(r.stale, isThis):
		r.stale = append(r.stale, facts.StaleVolume{Name: a.Name, Since: now, Error: a.errno.Error()})
	}
}

func (r *remote) noteReplies(count uint64, now time.Time) {
	if r.replies != 0 && count > r.replies {
		r.progressed = now
	}
	r.replies = count
}

// noteQueue takes only a new low for progress: the count also falls when a waiter is killed.
func (r *remote) noteQueue(root string, device facts.DeviceNumber, now time.Time) {
	waiting, known := fuseWaiting(root, device)
	if !known {
		return
	}
	if waiting < r.queue {
		r.progressed = now
	}
	if r.queue == 0 || waiting < r.queue {
		r.queue = waiting
	}
}

func (r *remote) noteBacklog(root string, device facts.DeviceNumber, now time.Time) {
	waiting, _ := fuseWaiting(root, device)
	switch {
	case waiting == 0:
		r.backlogSince = time.Time{}
	case waiting < r.backlog, r.backlogSince.IsZero():
		r.backlogSince = now
	}
	r.backlog = waiting
}

func (r *remote) silentSince() time.Time {
	if !r.unanswered.IsZero() && r.progressed.After(r.unanswered) {
		return r.progressed
	}
	return r.unanswered
}

func (r *remotes) due(root string, mounted volumes, now time.Time) []*call {
	var due []*call
	servers := r.servers(mounted)
	for device, state := range r.byDevice {
		pause := rest
		if now.Equal(state.progressed) {
			pause = busyRest
		}
		targets := mounted.targets(device)
		if len(targets) == 0 || now.Sub(state.answered) < pause {
			continue
		}
		next := &call{targets: targets, hangs: !state.unanswered.IsZero(), previous: later(state.called, state.answered)}
		// One that has answered while others of its kind hang is only busy.
		if silent := servers[targets[0].server()].silent; targets[0].isFUSE() && !silent.IsZero() && !state.answered.After(silent) {
			state.noteBacklog(root, device, now)
			next.backedUp = state.backlog > 0
		}
		due = append(due, next)
	}
	return due
}

func compareDevices(a, b facts.DeviceNumber) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor))
}
