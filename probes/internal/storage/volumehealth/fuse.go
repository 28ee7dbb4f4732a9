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
	// aborted is permanent: every call fails with ENOTCONN.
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

// minTransfer is how many bytes a daemon must move in transferSpan for that to be an upload or a download, and not a log line or a retry.
const minTransfer, transferSpan = 256 << 10, 4 * time.Second

// fuseState is what is remembered of a FUSE filesystem.
type fuseState struct {
	connection
	// busySince is the first of the unbroken run of samples in which requests were waiting.
	busySince time.Time
	// lowest is the least number of waiting requests that was seen while a thread was blocked.
	lowest uint64
	// abortedSince is when the daemon was found to have gone.
	abortedSince time.Time
	// searched is when its daemon was first searched for.
	searched time.Time
	// traffic is its daemon's count of bytes at counted.
	traffic uint64
	counted time.Time
	// orphaned says that no visible process can be its daemon. hiddenDaemon says that it answered a call all the same.
	orphaned, hiddenDaemon bool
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

// drains reports whether requests are being answered. Only a new low counts, since the number also falls when a waiter is killed.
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

// moved returns how many bytes the daemon has moved in the present span, however often it is asked.
func (f *fuseState) moved(traffic uint64, now time.Time) (bytes uint64) {
	if f.traffic != 0 && traffic > f.traffic {
		bytes = traffic - f.traffic
	}
	if bytes == 0 || bytes >= minTransfer || now.Sub(f.counted) >= transferSpan {
		f.traffic, f.counted = traffic, now
	}
	return bytes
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
	// If no thread waits, any traffic at all shows that the daemon is not frozen.
	moved := r.fuse.moved(traffic, now)
	if r.fuse.drains(w) || w.returned || moved >= minTransfer || (moved > 0 && w.since.IsZero()) {
		r.progressed = now
		r.endSilence()
	}
	r.watch(w, false, now)
}

// needsDaemon reports whether knowing its daemon would add to what the counters show.
func (r *remote) needsDaemon() bool {
	return r.fuse.abortedSince.IsZero() && (!r.fuse.known || !r.unanswered.IsZero())
}

// findDaemons updates the list of daemons. It returns an error if a daemon has gone and its mount cannot be identified.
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
		if state := r.byDevice[device]; !state.fuse.known && !state.fuse.hiddenDaemon && len(r.daemons.of(device)) == 0 {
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

// mayCallFUSE is false until the pass after the search. By then, a blocked thread would have shown that a daemon is still alive.
func (r *remote) mayCallFUSE(now time.Time) bool {
	return r.fuse.orphaned && r.fuse.searched.Before(now) && r.unanswered.IsZero()
}
