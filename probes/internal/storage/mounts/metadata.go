package mounts

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// badMetadata reads vol_data.json for each CSI mount that the kubelet should be
// taking down. The file lies beside the mount point, on the kubelet's own disk.
func (p *Probe) badMetadata(now time.Time, mounts facts.Mounts, pods []facts.Pod) []facts.BadMetadata {
	staying := make(map[string]bool, len(pods))
	for _, pod := range pods {
		staying[pod.DirUID] = pod.State != facts.PodLeaving && pod.State != facts.PodFinished
	}
	var found []facts.BadMetadata
	for _, mount := range mounts.Volumes {
		if mount.Kind != facts.Published || mount.Plugin != "kubernetes.io/csi" || staying[mount.PodDirUID] {
			continue
		}
		bad := facts.BadMetadata{Mount: mount, Path: filepath.Join(filepath.Dir(mount.Path), "vol_data.json"), Since: now}
		if bad.Fault = faultOf(filepath.Join(mounts.Root, bad.Path)); bad.Fault == "" {
			continue
		}
		for _, before := range p.lastBad {
			if before.Path == bad.Path {
				bad.Since = before.Since
			}
		}
		found = append(found, bad)
	}
	p.lastBad = found
	return found
}

func faultOf(path string) string {
	content, err := os.ReadFile(path)
	var data struct{ DriverName, VolumeHandle string }
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Lstat(filepath.Dir(path)); err != nil {
			return "" // The volume has gone since the table was read.
		}
		return "missing"
	case err != nil:
		return "" // The file may be fine, and the agent merely not allowed to read it.
	case len(content) == 0:
		return "empty"
	case json.Unmarshal(content, &data) != nil || data.DriverName == "" || data.VolumeHandle == "":
		return "not valid"
	default:
		return ""
	}
}
