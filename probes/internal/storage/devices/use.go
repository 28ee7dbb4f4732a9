package devices

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/scsi"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// minWatch is the least time for which a device is watched for I/O.
const minWatch = time.Second

// locksOf names the loop devices that the kubelet has put on a raw volume.
func (s sys) locksOf(id facts.VolumeID, history []seenMount, all []device) (names []string) {
	for _, d := range all {
		backing := s.text(d.name, "loop/backing_file")
		seen := slices.ContainsFunc(history, func(s seenMount) bool { return slices.ContainsFunc(s.locks, d.is) })
		if backing != "" && (seen || strings.Contains(backing, "/volumeDevices/"+id.Name+"/")) {
			names = append(names, d.name)
		}
	}
	return names
}

// describe returns the named devices, their partitions, and all that is built on them.
func (s sys) describe(names, locks []string, all []device) (devices []facts.VolumeDevice) {
	live, below := s.filesystems(), map[string]string{}
	for queue := slices.Concat(names, locks); len(queue) > 0; queue = queue[1:] {
		i := slices.IndexFunc(all, func(d device) bool { return d.name == queue[0] })
		if i < 0 || slices.ContainsFunc(devices, func(known facts.VolumeDevice) bool { return known.Name == queue[0] }) {
			continue
		}
		d := all[i]
		session, _ := scsi.Sys(s).SessionOf(d.name)
		paths := scsi.Sys(s).DownPaths(d.name)
		devices = append(devices, facts.VolumeDevice{Name: d.name, Number: d.number, Filesystem: live[d.name], Session: session, CutOff: paths.AllDown()})
		above := s.list("class/block", d.name, "holders")
		for _, loop := range all {
			if loop.backing == d.number {
				above = append(above, loop.name)
			}
		}
		for _, holder := range above {
			below[holder] = d.name
		}
		queue = slices.Concat(queue, s.partitions(d.name), above)
	}
	for i, d := range devices {
		switch {
		case slices.Contains(locks, d.Name):
			devices[i].Mapping = "it, as the kubelet's lock on a raw volume"
		case strings.HasPrefix(s.text(d.Name, "dm/uuid"), "mpath-"):
			paths := cmp.Or(strings.Join(s.list("class/block", d.Name, "slaves"), " and "), "no path")
			devices[i].Mapping = quote.Clean(fmt.Sprintf("it, as the multipath map %s on %s", s.text(d.Name, "dm/name"), paths))
		case below[d.Name] != "":
			devices[i].Mapping = "/dev/" + below[d.Name]
		case strings.HasPrefix(d.Name, "rbd"), strings.HasPrefix(d.Name, "nbd"):
			devices[i].Mapping = strings.TrimSpace(quote.Clean("its image " + s.rbdImage(d.Name).spec))
		}
	}
	return devices
}

// watch samples the devices' openers and I/O before and after it runs meanwhile.
func (p *Probe) watch(devices []*facts.VolumeDevice, meanwhile func()) (countersErr, openersErr error) {
	sample := func(name string) (inFlight, completed uint64, openers facts.Openers) {
		dir := sysfs.Dir{Path: p.sys.block(name)}
		inFlight, completed, _ = dir.Requests()
		openers, err := p.kernel.Openers(name)
		countersErr, openersErr = cmp.Or(countersErr, dir.Err), cmp.Or(openersErr, err)
		return inFlight, completed, openers
	}
	before := make([]uint64, len(devices))
	for i, d := range devices {
		d.InFlight, before[i], d.Openers = sample(d.Name)
	}
	began := time.Now()
	if meanwhile(); len(devices) > 0 {
		time.Sleep(minWatch - time.Since(began))
	}
	for i, d := range devices {
		inFlight, completed, openers := sample(d.Name)
		d.InFlight, d.Active, d.Openers = max(d.InFlight, inFlight), completed != before[i], combineOpeners(d.Openers, openers)
	}
	return countersErr, openersErr
}

func combineOpeners(first, last facts.Openers) facts.Openers {
	switch {
	case first == facts.Uncounted, last == facts.Uncounted:
		return facts.Uncounted
	case (first == facts.NoOpener) != (last == facts.NoOpener):
		return facts.BrieflyOpen
	}
	return last
}
