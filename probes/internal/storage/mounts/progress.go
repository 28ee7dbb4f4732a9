package mounts

import (
	"os"
	"path/filepath"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// progress looks for what the status hides: a pod that pulls a large image
// shows ContainerCreating, just as one that waits for a volume does.
// What cannot be read counts as no progress.
func (p *Probe) progress(now time.Time, pods []facts.Pod) map[string]facts.PodProgress {
	kubeletDir, all := filepath.Join(p.last.Root, p.last.Dir), map[string]facts.PodProgress{}
	for _, pod := range pods {
		if pod.State != facts.PodCreating {
			continue
		}
		var progress facts.PodProgress
		// The kubelet makes the log directory as the first step of a sandbox.
		logs, err := os.Lstat(filepath.Join(p.env.HostRoot, "var/log/pods", pod.Namespace+"_"+pod.Name+"_"+pod.DirUID))
		progress.Sandbox = err == nil && logs.ModTime().After(p.env.Node.Booted)

		// It makes a ConfigMap volume's directory only once it has the object.
		progress.ConfigMaps = sysfs.Names(filepath.Join(kubeletDir, "pods", pod.DirUID, "volumes/kubernetes.io~configmap"))
		for _, mount := range p.last.Volumes {
			if mount.PodDirUID == pod.DirUID {
				progress.Mounts++
			}
		}
		progress.Changed = now
		if before, ok := p.lastProgress[pod.DirUID]; ok && before.Mounts == progress.Mounts && len(before.ConfigMaps) == len(progress.ConfigMaps) {
			progress.Changed = before.Changed
		}
		all[pod.DirUID] = progress
	}
	p.lastProgress = all
	return all
}
