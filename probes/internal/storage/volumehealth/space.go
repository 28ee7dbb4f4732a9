package volumehealth

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/volumehealth/mounthelper"
)

const (
	// A disk that is in use or full is measured every measureInterval. Filling a filesystem takes I/O, but xfs can put that off
	// for 30 s, so it is measured every xfsInterval in any case. Any other is measured every restInterval.
	measureInterval, xfsInterval, restInterval = 3 * time.Second, 15 * time.Second, 5 * time.Minute
	// A filesystem refuses writes before its last block has gone, since it keeps some for its own metadata.
	lastBytes, lastShare = 1 << 20, 100
)

// measuredTypes answer statfs from memory, even if their device hangs.
var measuredTypes = []string{"ext2", "ext3", "ext4", "xfs"}

type space mounthelper.Space

func (s space) outOfBytes() bool {
	return s.Bytes > 0 && s.FreeBytes <= min(lastBytes, s.Bytes/lastShare)
}

// outOfInodes is false of a filesystem that has no fixed number of them, and reports 0.
func (s space) outOfInodes() bool { return s.Inodes > 0 && s.FreeInodes == 0 }

func (s space) isFull() bool { return s.outOfBytes() || s.outOfInodes() }

type volumeKey struct {
	device facts.DeviceNumber
	name   string
}

// spaces remembers which volumes are full. It measures those on disks itself, since a helper process would cost every node its memory.
type spaces struct {
	// wake is optional. It announces the first volume that is full.
	wake func()
	full map[volumeKey]facts.FullVolume

	mu sync.Mutex
	// measured has the answers that no pass has taken yet. calling has the disks with a call under way, and running counts the measurements.
	measured []answer
	calling  map[facts.DeviceNumber]bool
	running  int
}

// isPending reports whether a measurement has answers still to give.
func (s *spaces) isPending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running > 0 || len(s.measured) > 0
}

// observe takes the answers of the helper, and those of the last measurement.
func (s *spaces) observe(mounted volumes, answers []answer, now time.Time) []facts.FullVolume {
	s.mu.Lock()
	answers, s.measured = slices.Concat(answers, s.measured), nil
	s.mu.Unlock()
	if s.full == nil {
		s.full = map[volumeKey]facts.FullVolume{}
	}
	for _, a := range answers {
		switch key := (volumeKey{a.Device, a.Name}); {
		case a.errno != 0 || a.space == space{}:
		case a.space.isFull():
			s.full[key] = facts.FullVolume{
				Device: a.Device, Name: a.Name, Since: cmp.Or(s.full[key].Since, now), OutOfInodes: !a.space.outOfBytes(), Bytes: a.space.Bytes, Inodes: a.space.Inodes,
			}
		default:
			delete(s.full, key)
		}
	}
	maps.DeleteFunc(s.full, func(key volumeKey, _ facts.FullVolume) bool {
		return !slices.ContainsFunc(mounted[key.device], func(v volume) bool { return v.Name == key.name && v.callable() && !v.ReadOnly })
	})
	return slices.SortedFunc(maps.Values(s.full), func(a, b facts.FullVolume) int {
		return cmp.Or(compareDevices(a.Device, b.Device), cmp.Compare(a.Name, b.Name))
	})
}

// hasFoundFull reports whether a pass would learn of a full volume. Otherwise it drops the answers, which no pass needs.
func (s *spaces) hasFoundFull() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := len(s.full) > 0 || slices.ContainsFunc(s.measured, func(a answer) bool { return a.space.isFull() })
	if !found {
		s.measured = nil
	}
	return found
}

func (s *spaces) isDue(state *disk, now time.Time) bool {
	interval := restInterval
	if state.Filesystem.Type == "xfs" {
		interval = xfsInterval
	}
	for key := range s.full {
		if key.device == state.Device {
			interval = measureInterval
		}
	}
	if state.counters.completed != state.completed {
		interval = measureInterval
	}
	return now.Sub(state.measured) >= interval
}

// measure begins to measure the disks that are due. It leaves out one that is in trouble, since xfs in Linux 5.15 to 5.18 can wait for that.
func (s *spaces) measure(root string, mounted volumes, disks map[facts.DeviceNumber]*disk, now time.Time) {
	var targets []volume
	for device, state := range disks {
		if s.isDue(state, now) && slices.Contains(measuredTypes, state.Filesystem.Type) && !isInDoubt(state.Disk) {
			if callable := mounted.targets(device); len(callable) > 0 {
				targets, state.measured, state.completed = append(targets, callable...), now, state.counters.completed
			}
		}
	}
	if len(targets) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calling == nil {
		s.calling = map[facts.DeviceNumber]bool{}
	}
	s.running++
	go s.call(root, targets, len(s.full) == 0 && s.wake != nil)
}

// call gives up after a call that was slow, since the pods of the other targets may have begun to leave.
// The next measurement leaves out a disk whose call has not returned.
func (s *spaces) call(root string, targets []volume, announce bool) {
	deadline, foundFull := time.Now().Add(time.Second), false
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, target := range targets {
		if s.calling[target.Device] || time.Now().After(deadline) {
			continue
		}
		s.calling[target.Device] = true
		s.mu.Unlock()
		size, err := mounthelper.Statfs(filepath.Join(root, target.Path))
		s.mu.Lock()
		if delete(s.calling, target.Device); err == nil {
			s.measured, foundFull = append(s.measured, answer{volume: target, space: space(size)}), foundFull || space(size).isFull()
		}
	}
	if s.running--; foundFull && announce {
		s.wake()
	}
}
