package volumehealth

import (
	"cmp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/quote"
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
	stale      []facts.StaleVolume
	// replies is NFS's count. queue is the lowest of FUSE's during this call.
	replies, queue uint64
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
	var result []facts.Remote
	for device, mounts := range mounted {
		mount := mounts[0]
		if !mount.isRemote() {
			continue
		}
		state := cmp.Or(r.byDevice[device], new(remote))
		current[device] = state
		switch call := calls.calls[device]; {
		case call != nil && call.thread != 0:
			state.unanswered = cmp.Or(state.unanswered, call.since)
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
		if silent := state.silentSince(); !silent.IsZero() || len(state.stale) > 0 {
			result = append(result, facts.Remote{
				Device: device, Type: quote.Clean(mount.FSType), Source: quote.Clean(mount.Source),
				SilentSince: silent, Stale: slices.Clone(state.stale),
			})
		}
	}
	r.byDevice = current
	slices.SortFunc(result, func(a, b facts.Remote) int { return compareDevices(a.Device, b.Device) })
	return result
}

func (r *remote) record(a answer, now time.Time) {
	// With these the kernel gives up on a soft mount. From a FUSE server, any error is an answer.
	if !a.isFUSE() && slices.Contains([]syscall.Errno{syscall.EIO, syscall.ETIMEDOUT, syscall.EHOSTDOWN}, a.errno) {
		r.unanswered = cmp.Or(r.unanswered, now)
		return
	}
	r.answered, r.unanswered, r.queue = now, time.Time{}, 0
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

func (r *remote) silentSince() time.Time {
	if !r.unanswered.IsZero() && r.progressed.After(r.unanswered) {
		return r.progressed
	}
	return r.unanswered
}

func (r *remotes) due(mounted volumes, now time.Time) []*call {
	var due []*call
	for device, state := range r.byDevice {
		pause := rest
		if now.Equal(state.progressed) {
			pause = busyRest
		}
		if targets := mounted.targets(device); len(targets) > 0 && now.Sub(state.answered) >= pause {
			due = append(due, &call{targets: targets})
		}
	}
	return due
}

func compareDevices(a, b facts.DeviceNumber) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor))
}
