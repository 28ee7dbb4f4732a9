package rbd

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// waitsFor returns nothing where debugfs is not mounted, or is locked down.
func (p *Probe) waitsFor(device facts.RBDDevice) []facts.OSD {
	dir := filepath.Join(p.sys, "kernel/debug/ceph", device.Cluster+"."+device.Client)
	requests, err := os.ReadFile(filepath.Join(dir, "osdc"))
	if err != nil {
		return nil
	}
	osdMap, _ := os.ReadFile(filepath.Join(dir, "osdmap")) // It adds only the addresses.
	var osds []facts.OSD
	for _, id := range targetsOf(string(requests), device.ImageID) {
		osds = append(osds, facts.OSD{ID: id, Address: addressOf(string(osdMap), id)})
	}
	return osds
}

// targetsOf returns the OSDs that hold requests for one image's data. The file lists the requests of every device that shares the client.
func targetsOf(requests, imageID string) []int {
	targets := map[int]bool{}
	for line := range strings.Lines(requests) {
		fields := strings.Fields(line)
		// An object is rbd_data.ID.INDEX, or rbd_data.POOL.ID.INDEX in a separate data pool.
		if len(fields) < 2 || !strings.Contains(line, "rbd_data.") || !strings.Contains(line, "."+imageID+".") {
			continue
		}
		if id, err := strconv.Atoi(strings.TrimPrefix(fields[1], "osd")); err == nil {
			targets[id] = true
		}
	}
	return slices.Sorted(maps.Keys(targets))
}

func addressOf(osdMap string, id int) string {
	for line := range strings.Lines(osdMap) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "osd"+strconv.Itoa(id) {
			return fields[1][strings.Index(fields[1], ")")+1:] // After the protocol's version, if it is given.
		}
	}
	return ""
}
