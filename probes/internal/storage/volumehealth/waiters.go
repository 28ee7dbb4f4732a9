package volumehealth

import (
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
)

// pausePerThread spaces out the searches of a large node, which then take under 1% of a core.
const pausePerThread = 2 * time.Millisecond

// waiter is a thread that is blocked in what may be a call on a filesystem.
type waiter struct {
	since  time.Time
	status threads.Status
	// located says that it has been seen twice in the same sleep, and that its location has been worked out.
	located bool
	location
}

// waits is what the node's threads show of one filesystem.
type waits struct {
	// since is when the oldest waiter was first seen. It is zero if there is none.
	since time.Time
	// sure says that a thread is known to wait for this filesystem, in a call that should be quick or that a signal has failed to end.
	sure bool
	// guessed says that each of the threads may be waiting for another filesystem instead.
	guessed bool
	// returned says that a thread's call has returned. vanished says that a thread has exited, which may be because it was killed.
	returned, vanished bool
}

// waiters follows the threads that are blocked on the filesystems that the agent does not call.
type waiters struct {
	procDir    string
	guard      *threads.Guard
	byThread   map[threads.Thread]*waiter
	nextSearch time.Time
}

// searchScope says which blocked threads a search must find.
type searchScope int

const (
	searchNone searchScope = iota
	// searchFUSE needs only the function in which each thread sleeps. searchAll must also read its system call.
	searchFUSE
	searchAll
)

func (w *waiters) observe(scope searchScope, locator *locator, now time.Time) map[facts.DeviceNumber]waits {
	result := map[facts.DeviceNumber]waits{}
	searching := scope != searchNone && !now.Before(w.nextSearch)
	for t, waiter := range w.byThread {
		if waiter.located && len(waiter.devices) == 0 && !searching && scope != searchNone {
			continue // It waits for something else.
		}
		status := t.Status()
		// A signal wakes a thread, which then sleeps again in the same call. So does each resend to an NFS server.
		wakes := status.Sleeps - waiter.status.Sleeps
		blocked := status.Asleep && (wakes == 0 || status.Signalled || (wakes == 1 && t.Sleep() == threads.SleepOnRPC))
		if blocked && !waiter.located {
			waiter.located, waiter.location = true, locator.locate(t)
		}
		waiter.status = status
		for _, device := range waiter.devices {
			result[device] = result[device].with(waiter, blocked)
		}
		if !blocked || (scope == searchNone && len(waiter.devices) == 0) {
			delete(w.byThread, t)
		}
	}
	if searching {
		w.search(scope, now)
	}
	return result
}

func (w waits) with(waiter *waiter, blocked bool) waits {
	switch {
	case blocked:
		w.guessed = waiter.guessed && (w.guessed || w.since.IsZero())
		w.sure = w.sure || (!waiter.guessed && (waiter.quick || waiter.status.Signalled))
		if w.since.IsZero() || waiter.since.Before(w.since) {
			w.since = waiter.since
		}
	case waiter.status.Exists:
		w.returned = w.returned || !waiter.guessed
	default:
		w.vanished = true
	}
	return w
}

func (w *waiters) search(scope searchScope, now time.Time) {
	if w.byThread == nil {
		w.byThread = map[threads.Thread]*waiter{}
	}
	count := 0
	for _, process := range threads.Processes(w.procDir) {
		for _, t := range threads.Of(process) {
			if count++; w.byThread[t] != nil || !w.mayWait(t, scope) {
				continue
			}
			if status := t.Status(); status.Asleep {
				w.byThread[t] = &waiter{since: now, status: status}
			}
		}
	}
	w.nextSearch = now.Add(time.Duration(count) * pausePerThread)
}

func (w *waiters) mayWait(t threads.Thread, scope searchScope) bool {
	switch sleep := t.Sleep(); {
	case sleep == threads.SleepOnFUSE, sleep == threads.SleepOnPage:
		return true
	case sleep == threads.SleepUnnamed, (sleep == threads.SleepOther || sleep == threads.SleepOnRPC) && scope == searchAll:
		return !slices.Contains([]threads.CallKind{threads.NotOnFiles, threads.Endless}, w.guard.Call(t).Kind())
	}
	return false
}

// anyUnlocated reports whether the next pass may know more.
func (w *waiters) anyUnlocated() bool {
	for _, waiter := range w.byThread {
		if !waiter.located {
			return true
		}
	}
	return false
}
