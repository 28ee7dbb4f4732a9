package volumehealth

import (
	"cmp"
	"errors"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// No signal ends a call that a FUSE daemon has read, and the call keeps the mount busy.
// So a FUSE mount is called only when nothing is left that could read the call.

// isFUSE includes virtiofs, whose daemon is outside the machine.
func isFUSE(fsType string) bool {
	return strings.HasPrefix(fsType, "fuse") && fsType != "fusectl" || fsType == "virtiofs"
}

// connection is the kernel's link to one FUSE daemon.
type connection struct {
	// known is false unless the host has fusectl mounted, and root made the mount.
	known   bool
	waiting uint64
	// aborted is for good: every call fails with ENOTCONN.
	aborted bool
}

// readConnection tries each of the roots, as a kubelet in a container may not see fusectl.
func readConnection(device facts.DeviceNumber, roots ...string) connection {
	const minorBits = 20
	for _, root := range roots {
		dir := sysfs.Dir{Path: filepath.Join(root, "sys/fs/fuse/connections", strconv.Itoa(device.Major<<minorBits|device.Minor))}
		// The kernel lifts the limit when it aborts a connection. A daemon can set no more than 65535.
		if waiting, limit := dir.Number("waiting"), dir.Number("max_background"); dir.Err == nil {
			return connection{known: true, waiting: waiting, aborted: limit == math.MaxUint32}
		}
	}
	return connection{}
}

// transfer is the traffic of a daemon, in one pass, that shows an upload or a download rather than a log or a retry.
const transfer = 256 << 10

// fuseState is what is remembered of a FUSE filesystem.
type fuseState struct {
	connection
	// busySince is the first of the unbroken run of samples with requests waiting, and lowest their least number while a thread was.
	busySince time.Time
	lowest    uint64
	// abortedSince is when the daemon was found to have gone.
	abortedSince time.Time
	// searched is when the daemons were first searched for its sake, and traffic its own one's count.
	searched time.Time
	traffic  uint64
	// orphaned says that no process in sight can be its daemon. One that then answers a call is outOfSight.
	orphaned, outOfSight bool
}

func (f *fuseState) noteConnection(c connection, now time.Time) {
	f.connection, f.busySince = c, cmp.Or(f.busySince, now)
	if c.waiting == 0 {
		f.busySince = time.Time{}
	}
	if c.aborted {
		f.abortedSince = cmp.Or(f.abortedSince, now)
	}
}

// drains takes only a new low for progress: the count also falls when a waiter is killed.
func (f *fuseState) drains(w waits) bool {
	fell := f.waiting < f.lowest
	if fell || f.lowest == 0 {
		f.lowest = f.waiting
	}
	if w.since.IsZero() {
		f.lowest = 0
	}
	return fell && !w.vanished
}

// moved returns how many bytes the daemon has moved since it was last asked.
func (f *fuseState) moved(traffic uint64) uint64 {
	before := f.traffic
	if f.traffic = traffic; before == 0 || traffic < before {
		return 0
	}
	return traffic - before
}

// watchFUSE judges a FUSE filesystem by its counters, its daemon and its waiters.
func (r *remote) watchFUSE(w waits, traffic uint64, now time.Time) {
	if !r.fuse.abortedSince.IsZero() {
		r.endSilence()
		return
	}
	if w.guessed && r.fuse.known && !w.since.IsZero() {
		if w.since = later(w.since, r.fuse.busySince); r.fuse.busySince.IsZero() {
			w.since = time.Time{}
		}
	}
	// Once nobody waits, any stir of the daemon shows that it is not frozen.
	moved := r.fuse.moved(traffic)
	if r.fuse.drains(w) || w.returned || moved >= transfer || (moved > 0 && w.since.IsZero()) {
		r.progressed = now
		r.endSilence()
	}
	r.watch(w, false, now)
}

// needsDaemon reports whether knowing its daemon would add to what the counters show.
func (r *remote) needsDaemon() bool {
	return r.fuse.abortedSince.IsZero() && (!r.fuse.known || !r.unanswered.IsZero())
}

// findDaemons keeps them up to date. Its error is for a daemon that has gone, and cannot be tied to its mount.
func (r *remotes) findDaemons(mounted volumes, now time.Time) error {
	var wanted []facts.DeviceNumber
	search := false
	for device, state := range r.byDevice {
		state.fuse.orphaned = false
		if fsType := mounted[device][0].FSType; isFUSE(fsType) && fsType != "virtiofs" && state.needsDaemon() {
			wanted, search = append(wanted, device), search || state.fuse.searched.IsZero()
			state.fuse.searched = cmp.Or(state.fuse.searched, now)
		}
	}
	if len(wanted) > 0 && (search || r.daemons.anyGone()) {
		r.daemons.search()
	}
	unassigned, unserved := r.daemons.unassigned(), 0
	for _, device := range wanted {
		if state := r.byDevice[device]; !state.fuse.known && !state.fuse.outOfSight && len(r.daemons.of(device)) == 0 {
			state.fuse.orphaned = unassigned == 0
			if !mounted[device][0].inline() {
				unserved++
			}
		}
	}
	if unassigned > 0 && unassigned < unserved {
		return errors.New("there are fewer FUSE daemons than FUSE volumes, and without fusectl this kernel does not show which has ended; " +
			"on the node, run mount -t fusectl fusectl /sys/fs/fuse/connections")
	}
	return nil
}

// mayCallFUSE waits for the second pass, by which a thread that is blocked would show that a daemon lives.
func (r *remote) mayCallFUSE(now time.Time) bool {
	return r.fuse.orphaned && r.fuse.searched.Before(now) && r.unanswered.IsZero()
}
