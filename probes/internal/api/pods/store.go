package pods

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

const (
	// routineGap is longer than it takes to renew a watch that has run its time.
	routineGap = 2 * time.Second
	// catchUp is the time that a resumed watch gets to replay what it missed, or to be replaced by a list.
	catchUp = 5 * time.Second
	// maxBroken is longer than the restart of an apiserver. After it, another route is tried.
	maxBroken = time.Minute
	// A watch that has had a bookmark gets one each minute, from Kubernetes 1.19. Before that, its only one comes as it ends.
	maxBookmarkGap = 150 * time.Second
	// maxOverrun is how long a watch may stay open past the time at which the apiserver was asked to end it.
	maxOverrun = 30 * time.Second
	// maxDeleted deleted pods are remembered. A kubelet whose own apiserver lags can take on a pod long after it has gone.
	maxDeleted = 1024
)

// store implements cache.ReflectorStore. It keeps only the facts of each pod, to save memory.
type store struct {
	booted time.Time
	// changed is optional. It is called, with mu held, when the facts of the pods change.
	changed func()

	mu     sync.Mutex
	byName map[string]facts.Pod
	// sorted is shared by the snapshots since the last change. It is nil until the first of them.
	sorted []facts.Pod
	health facts.Health
	// newest is the highest resource version that one of the pods has had.
	newest uint64
	// interrupted is when the last watch was found to have ended. It is zero while one is open.
	interrupted, caughtUp time.Time
	// The open watch should have ended by endsBy, and sent another bookmark by bookmarkBy, which is zero until it has sent one.
	endsBy, bookmarkBy time.Time
	// throttled says that the last answer was a 429.
	throttled bool
	// version is the resource version of the latest list, event or bookmark. listed is when a list last changed it.
	listed  time.Time
	version uint64
	// gone has the pods that were deleted lately, oldest first.
	gone []facts.PodRef
}

// watched is what the watch has shown, and its state.
type watched struct {
	pods   []facts.Pod
	gone   []facts.PodRef
	listed time.Time
	// silent says that the watch has been broken for long or has missed a deadline. overdue says that it is open past its timeout.
	silent, overdue, throttled bool
}

func (w watched) has(ref facts.PodRef) bool {
	return slices.ContainsFunc(w.pods, func(pod facts.Pod) bool { return ref.Matches(pod.PodRef) || ref.UID == pod.DirUID })
}

func (w watched) had(ref facts.PodRef) bool {
	return slices.ContainsFunc(w.gone, ref.Matches)
}

func (s *store) watched(now time.Time) watched {
	pods := s.snapshot().Items // Read first, so that a pod which is deleted meanwhile is in both lists and not in neither.
	s.mu.Lock()
	defer s.mu.Unlock()
	return watched{
		pods: pods, gone: s.gone, listed: s.listed, throttled: s.throttled,
		silent: s.isSilent(now), overdue: s.interrupted.IsZero() && isPast(s.endsBy, now),
	}
}

func isPast(deadline, now time.Time) bool { return !deadline.IsZero() && now.After(deadline) }

// isSilent needs s.mu.
func (s *store) isSilent(now time.Time) bool {
	if !s.interrupted.IsZero() {
		return now.Sub(s.interrupted) > maxBroken
	}
	return isPast(s.endsBy, now) || isPast(s.bookmarkBy, now)
}

func (s *store) convert(item any) (facts.Pod, error) {
	pod, ok := item.(*corev1.Pod)
	if !ok {
		return facts.Pod{}, fmt.Errorf("got a %T in place of a pod", item)
	}
	return objects.PodOnNode(pod, s.booted), nil
}

// change takes a function that reports whether it has changed the facts. Most updates of a pod do not.
func (s *store) change(item any, apply func(facts.Pod) bool) error {
	pod, err := s.convert(item)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if apply(pod) {
		s.announce()
	}
	s.newest, s.version = max(s.newest, versionOf(item)), versionOf(item)
	return nil
}

// announce needs s.mu.
func (s *store) announce() {
	if s.sorted = nil; s.changed != nil {
		s.changed()
	}
}

// parseVersion gives 0 for a version that is no number.
func parseVersion(version string) uint64 {
	number, _ := strconv.ParseUint(version, 10, 64)
	return number
}

func versionOf(object any) (version uint64) {
	if versioned, ok := object.(interface{ GetResourceVersion() string }); ok {
		version = parseVersion(versioned.GetResourceVersion())
	}
	return version
}

// isAheadOf reports whether the store has seen a change that the list lacks.
func (s *store) isAheadOf(list runtime.Object) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	version := versionOf(list)
	return version > 0 && version < s.newest
}

// isOutdatedBy reports whether the list has a change that the store lacks. While the watch is silent, any list that is not older will do.
func (s *store) isOutdatedBy(list *corev1.PodList, now time.Time) bool {
	if s.isAheadOf(list) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	differs := len(list.Items) != len(s.byName) || slices.ContainsFunc(list.Items, func(pod corev1.Pod) bool { return versionOf(&pod) > s.newest })
	return s.isSilent(now) || s.listed.IsZero() || (differs && versionOf(list) > s.version)
}

func (s *store) Add(item any) error { return s.Update(item) }

func (s *store) Update(item any) error {
	return s.change(item, func(pod facts.Pod) bool {
		before := s.byName[pod.String()]
		s.byName[pod.String()] = pod
		return !reflect.DeepEqual(before, pod)
	})
}

func (s *store) Delete(item any) error {
	return s.change(item, func(pod facts.Pod) bool {
		delete(s.byName, pod.String())
		s.noteDeleted(pod)
		return true
	})
}

// noteDeleted needs s.mu. It changes no element, as readers share them.
func (s *store) noteDeleted(pod facts.Pod) {
	s.gone = append(s.gone[max(0, len(s.gone)+1-maxDeleted):], pod.PodRef)
}

func (s *store) Replace(items []any, version string) error {
	byName := make(map[string]facts.Pod, len(items))
	var newest uint64
	for _, item := range items {
		pod, err := s.convert(item)
		if err != nil {
			return err
		}
		byName[pod.String()], newest = pod, max(newest, versionOf(item))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, pod := range s.byName {
		if byName[name].UID != pod.UID {
			s.noteDeleted(pod)
		}
	}
	if number := parseVersion(version); number != s.version || number == 0 {
		s.listed, s.version = time.Now(), number
	}
	s.byName, s.newest = byName, newest
	s.announce()
	if s.health.WarmingUp() {
		s.health = facts.Healthy()
	}
	return nil
}

func (s *store) Resync() error { return nil }

// Bookmark implements cache.ReflectorBookmarkStore.
func (s *store) Bookmark(version string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version, s.bookmarkBy = parseVersion(version), time.Now().Add(maxBookmarkGap)
	return nil
}

func (s *store) setThrottled(throttled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.throttled = throttled
}

// record takes a refusal, or nil once a watch is open. Only an open watch shows that both list and watch are allowed.
func (s *store) record(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.health = s.health.After(err, time.Now())
}

func (s *store) interrupt(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interrupted.IsZero() {
		s.interrupted = now
	}
}

// resume takes the time after which the apiserver should end the new watch.
func (s *store) resume(now time.Time, timeout time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.interrupted) > routineGap {
		s.caughtUp = now.Add(catchUp)
	}
	s.interrupted, s.endsBy, s.bookmarkBy = time.Time{}, now.Add(timeout+maxOverrun), time.Time{}
}

func (s *store) isStale(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return now.Before(s.caughtUp) || !s.interrupted.IsZero() || isPast(s.endsBy, now)
}

func (s *store) snapshot() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sorted == nil {
		s.sorted = slices.AppendSeq(make([]facts.Pod, 0, len(s.byName)), maps.Values(s.byName))
		slices.SortFunc(s.sorted, func(a, b facts.Pod) int { return a.Compare(b.PodRef) })
	}
	return State{facts.Pods{Items: s.sorted}, s.health}
}
