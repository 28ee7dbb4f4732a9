package mounts

import (
	"os"
	"path/filepath"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// progress looks for what the status hides: a pod that pulls a large image
// shows ContainerCreating, just as one that waits for a volume does.
// What cannot be read counts as no progress.
func (p *Probe) progress(kubeletDir string, pods []facts.Pod) map[string]facts.PodProgress {
	all := map[string]facts.PodProgress{}
	for _, pod := range pods {
		if pod.Stage != facts.PodCreating {
			continue
		}
		var progress facts.PodProgress
		// The kubelet makes the log directory as the first step of a sandbox.
		logs, err := os.Lstat(filepath.Join(p.host.Root, "var/log/pods", pod.Namespace+"_"+pod.Name+"_"+pod.DirUID))
		progress.Sandbox = err == nil && logs.ModTime().After(p.host.Booted)

		// It makes a ConfigMap volume's directory only once it has the object.
		entries, _ := os.ReadDir(filepath.Join(kubeletDir, "pods", pod.DirUID, "volumes/kubernetes.io~configmap"))
		for _, entry := range entries {
			progress.ConfigMaps = append(progress.ConfigMaps, entry.Name())
		}
		all[pod.DirUID] = progress
	}
	return all
}
