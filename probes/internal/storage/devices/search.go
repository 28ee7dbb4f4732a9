package devices

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/blockdev"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/holders"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Probe is safe for concurrent use.
type Probe struct {
	probe.Passive
	hostRoot  string
	sys       sys
	kernel    blockdev.Reader
	users     *holders.UserFinder
	searching atomic.Bool

	mu      sync.Mutex
	current map[string]*seenMount // By path.
	past    []seenMount
}

// NewProbe returns a Probe for the host whose /proc and /sys are under hostRoot.
func NewProbe(hostRoot string, kernel blockdev.Reader) *Probe {
	return &Probe{hostRoot: hostRoot, sys: sys(filepath.Join(hostRoot, "sys")), kernel: kernel, users: holders.NewUserFinder(hostRoot), current: map[string]*seenMount{}}
}

// Search searches the node afresh, with the mounts that readMounts returns. If ctx ends first, or an earlier
// search is still running, it returns a result that has only a gap.
func (p *Probe) Search(ctx context.Context, id facts.VolumeID, pods []facts.Pod, readMounts func() (facts.Mounts, facts.Health)) facts.VolumeSearch {
	if !p.searching.CompareAndSwap(false, true) {
		return facts.VolumeSearch{Gaps: []string{"an earlier search has not finished"}}
	}
	done := make(chan facts.VolumeSearch, 1)
	go func() {
		result := p.search(id, pods, readMounts)
		p.searching.Store(false)
		done <- result
	}()
	select {
	case result := <-done:
		return result
	case <-ctx.Done():
		return facts.VolumeSearch{Gaps: []string{"the search did not finish in time"}}
	}
}

func (p *Probe) search(id facts.VolumeID, pods []facts.Pod, readMounts func() (facts.Mounts, facts.Health)) (result facts.VolumeSearch) {
	note := func(what string, err error) {
		if err != nil {
			result.Gaps = append(result.Gaps, quote.Clean(fmt.Sprintf("%s cannot be read: %v", what, err)))
		}
	}
	table, health := readMounts()
	if !health.Working {
		return facts.VolumeSearch{Gaps: []string{health.Failure}}
	}
	history := p.historyOf(id)
	var mounted []string
	for _, mount := range table.Volumes {
		if !isWorthRemembering(mount) {
			continue
		}
		s := p.inspect(mount, table)
		if s.learnOrigin(pods); s.mayBe(id) {
			result.Mounts, history = append(result.Mounts, mount), append(history, *s)
			for _, d := range s.devices {
				mounted = append(mounted, d.name)
			}
		}
	}
	all, err := p.devices()
	note("the block devices", err)
	remembered, gone := byHistory(id, history, all)
	image, serial := p.byImage(id, all), p.sys.bySerial(id, all)
	lun, disks := p.sys.byLUN(id, all)
	result.By, result.Gaps = cmp.Or(image.by, lun.by, serial.by, remembered.by), slices.Concat(result.Gaps, image.gaps, lun.gaps)
	result.Identified = result.By != "" && err == nil
	names := slices.Concat(mounted, remembered.names, image.names, lun.names, serial.names)
	result.Devices = p.sys.describe(names, p.sys.locksOf(id, history, all), all)
	result.Related = relatedTo(result.Devices, disks, history, all)
	result.Gone = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(gone))), func(name string) bool { return slices.Contains(names, name) })

	wanted := holders.Wanted{Devices: result.Devices, Own: result.Mounts, Library: libraryFor(id, history)}
	var watched []*facts.VolumeDevice
	for i, d := range result.Devices {
		watched, wanted.Passthrough = append(watched, &result.Devices[i]), append(wanted.Passthrough, p.sys.passthrough(d.Name)...)
	}
	for i := range result.Related {
		watched = append(watched, &result.Related[i].VolumeDevice)
	}
	for _, s := range history {
		if len(s.devices) == 0 {
			wanted.Shares = append(wanted.Shares, s.VolumeMount)
		}
		if !slices.ContainsFunc(result.Mounts, func(m facts.VolumeMount) bool { return m.MountID == s.MountID }) {
			result.Past = append(result.Past, facts.PastMount{VolumeMount: s.VolumeMount, Last: s.last})
			wanted.Unmounted = append(wanted.Unmounted, s.MountID)
		}
	}
	countersErr, openersErr := p.watch(watched, func() { result.Users = p.users.Find(table, wanted) })
	note("a device's counters", countersErr)
	note("the kernel's count of a device's users", openersErr)
	result.Directories, err = directoriesOf(id, table)
	note("the kubelet's directories", err)
	return result
}
