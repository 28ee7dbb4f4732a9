package devices

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/holders"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// quietSpan is the least time for which a device must have no I/O.
const quietSpan = time.Second

// Probe is safe for concurrent use.
type Probe struct {
	hostRoot  string
	sys       sys
	users     *holders.UserFinder
	searching atomic.Bool

	mu      sync.Mutex
	current map[string]*sighting // By path.
	past    []sighting
}

// NewProbe returns a Probe for the host whose /proc and /sys are under hostRoot.
func NewProbe(hostRoot string) *Probe {
	return &Probe{hostRoot: hostRoot, sys: sys(filepath.Join(hostRoot, "sys")), users: holders.NewUserFinder(hostRoot), current: map[string]*sighting{}}
}

// Search looks afresh, with the mounts that readMounts gives. It returns once ctx ends, with a gap.
// It does not start while an earlier one has yet to finish.
func (p *Probe) Search(ctx context.Context, id facts.VolumeID, pods []facts.Pod, readMounts func() facts.Mounts) facts.VolumeSearch {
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

func (p *Probe) search(id facts.VolumeID, pods []facts.Pod, readMounts func() facts.Mounts) (result facts.VolumeSearch) {
	note := func(what string, err error) {
		if err != nil {
			result.Gaps = append(result.Gaps, quote.Clean(fmt.Sprintf("%s cannot be read: %v", what, err)))
		}
	}
	table := readMounts()
	if !table.Health.Working {
		return facts.VolumeSearch{Gaps: []string{table.Health.Failure}}
	}
	sightings := p.recall(id)
	var mounted []string
	for _, mount := range table.Volumes {
		if !isWorthSighting(mount) {
			continue
		}
		s := p.sys.sight(mount, table)
		if s.learnOrigin(pods); s.mayBe(id) {
			result.Mounts, sightings = append(result.Mounts, mount), append(sightings, *s)
			for _, d := range s.devices {
				mounted = append(mounted, d.name)
			}
		}
	}
	all, err := p.sys.devices()
	note("the block devices", err)
	remembered, gone := byMemory(id, sightings, all)
	image, serial := p.byImage(id, all), p.sys.bySerial(id, all)
	result.By, result.Gaps = cmp.Or(image.by, serial.by, remembered.by), append(result.Gaps, image.gaps...)
	result.Identified = result.By != "" && err == nil
	names := slices.Concat(mounted, remembered.names, image.names, serial.names)
	result.Devices = p.sys.describe(names, p.sys.locksOf(id, sightings, all))
	result.Gone = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(gone))), func(name string) bool { return slices.Contains(names, name) })

	wanted := holders.Wanted{Devices: result.Devices, Own: result.Mounts}
	for _, s := range sightings {
		if len(s.devices) == 0 {
			wanted.Shares = append(wanted.Shares, s.VolumeMount)
		}
		if !slices.ContainsFunc(result.Mounts, func(m facts.VolumeMount) bool { return m.MountID == s.MountID }) {
			traceless := len(s.devices) > 0 && !isRaw(s.VolumeMount) && !slices.Contains(tracedFilesystems, s.FSType)
			result.Past = append(result.Past, facts.PastMount{VolumeMount: s.VolumeMount, Last: s.last, Traceless: traceless})
			wanted.Unmounted = append(wanted.Unmounted, s.MountID)
		}
	}
	note("a device's counters", p.sys.watchIO(result.Devices, func() { result.Users = p.users.Find(table, wanted) }))
	result.Directories, err = directoriesOf(id, table)
	note("the kubelet's directories", err)
	return result
}

// locksOf names the loop devices that the kubelet has put on a raw volume.
func (s sys) locksOf(id facts.VolumeID, sightings []sighting, all []device) (names []string) {
	for _, d := range all {
		backing := s.text(d.name, "loop/backing_file")
		seen := slices.ContainsFunc(sightings, func(s sighting) bool { return slices.ContainsFunc(s.locks, d.is) })
		if backing != "" && (seen || strings.Contains(backing, "/volumeDevices/"+id.Name+"/")) {
			names = append(names, d.name)
		}
	}
	return names
}

// describe adds the devices' partitions, and all that is built on them.
func (s sys) describe(names, locks []string) (devices []facts.VolumeDevice) {
	live, mappings := s.filesystems(), map[string]string{}
	for _, name := range locks {
		mappings[name] = "it, as the kubelet's lock on a raw volume"
	}
	for queue := slices.Concat(names, locks); len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		d, ok := s.device(name)
		if !ok || slices.ContainsFunc(devices, func(known facts.VolumeDevice) bool { return known.Name == name }) {
			continue
		}
		if strings.HasPrefix(name, "rbd") || strings.HasPrefix(name, "nbd") {
			mappings[name] = quote.Clean("its image " + s.rbdImage(name).spec)
		}
		devices = append(devices, facts.VolumeDevice{Name: name, Number: d.number, Mapping: strings.TrimSpace(mappings[name]), Filesystem: live[name]})
		above := s.list("class/block", name, "holders")
		for _, loop := range s.loopsOn("/dev/" + name) {
			above = append(above, loop.name)
		}
		for _, holder := range above {
			mappings[holder] = "/dev/" + name
			for i := range devices {
				if devices[i].Name == holder {
					devices[i].Mapping = mappings[holder]
				}
			}
		}
		queue = slices.Concat(queue, s.partitions(name), above)
	}
	return devices
}

// watchIO fills in what the devices do while meanwhile runs.
func (s sys) watchIO(devices []facts.VolumeDevice, meanwhile func()) (err error) {
	began, before := time.Now(), make([]uint64, len(devices))
	for i, d := range devices {
		var failure error
		devices[i].InFlight, before[i], failure = s.counters(d.Name)
		err = cmp.Or(err, failure)
	}
	if meanwhile(); len(devices) > 0 {
		time.Sleep(quietSpan - time.Since(began))
	}
	for i, d := range devices {
		inFlight, completed, failure := s.counters(d.Name)
		devices[i].InFlight, devices[i].Active, err = max(d.InFlight, inFlight), completed != before[i], cmp.Or(err, failure)
	}
	return err
}
