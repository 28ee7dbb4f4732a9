package pods

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// routineGap is longer than it takes to renew a watch that has run its time.
	routineGap = 2 * time.Second
	// catchUp lets a watch replay what was missed, or be refused and give way to a list.
	catchUp = 5 * time.Second
)

// store is the reflector's sink. It holds converted pods, never whole ones.
type store struct {
	booted time.Time

	mu     sync.Mutex
	byName map[string]facts.Pod
	// sorted is shared by the snapshots since the last change. It is nil until the first of them.
	sorted []facts.Pod
	health facts.Health
	// newest is the highest resource version that one of the pods has had.
	newest uint64
	// interrupted is when the last watch was found to have ended. It is zero while one is open.
	interrupted, caughtUp time.Time
}

func (s *store) convert(item any) (facts.Pod, error) {
	pod, ok := item.(*corev1.Pod)
	if !ok {
		return facts.Pod{}, fmt.Errorf("got a %T in place of a pod", item)
	}
	return reduce(pod, s.booted), nil
}

func (s *store) change(item any, apply func(facts.Pod)) error {
	pod, err := s.convert(item)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	apply(pod)
	s.sorted, s.newest = nil, max(s.newest, versionOf(item))
	return nil
}

// versionOf gives 0 for a version that is no number.
func versionOf(object any) (version uint64) {
	if versioned, ok := object.(interface{ GetResourceVersion() string }); ok {
		version, _ = strconv.ParseUint(versioned.GetResourceVersion(), 10, 64)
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

func (s *store) Add(item any) error { return s.Update(item) }

func (s *store) Update(item any) error {
	return s.change(item, func(pod facts.Pod) { s.byName[pod.String()] = pod })
}

func (s *store) Delete(item any) error {
	return s.change(item, func(pod facts.Pod) { delete(s.byName, pod.String()) })
}

func (s *store) Replace(items []any, _ string) error {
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
	s.byName, s.sorted, s.newest = byName, nil, newest
	if s.health.WarmingUp() {
		s.health = facts.Healthy()
	}
	return nil
}

func (s *store) Resync() error { return nil }

// record takes a refusal, or nil for an open watch: only that shows both verbs to be allowed.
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

func (s *store) resume(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.interrupted) > routineGap {
		s.caughtUp = now.Add(catchUp)
	}
	s.interrupted = time.Time{}
}

func (s *store) isStale(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return now.Before(s.caughtUp) || !s.interrupted.IsZero()
}

func (s *store) snapshot() facts.Pods {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sorted == nil {
		s.sorted = slices.Clip(slices.SortedFunc(maps.Values(s.byName), func(a, b facts.Pod) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		}))
	}
	return facts.Pods{Health: s.health, Items: s.sorted}
}
