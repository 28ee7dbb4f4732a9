//go:build root

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var scenes = flag.String("scenes", "", "record scenes for deploy/golden into this `directory`, which every host of the lab must see")

// sceneTags are the flags that build the programs' recorders.
func sceneTags() []string {
	if *scenes == "" {
		return nil
	}
	return []string{"-tags=scenes"}
}

func (n *node) scenePath(scene, file string) string {
	dir := filepath.Join(*scenes, n.Name+"-"+scene)
	must(n.t, os.MkdirAll(dir, 0o755))
	return filepath.Join(dir, file)
}

// recordScene keeps the agent's snapshot, the kubelet's latest errors, and what the plugin reads for a pod that has an Event.
func (n *node) recordScene(reason string) {
	if *scenes == "" || reason == "Resolved" {
		return
	}
	// A test may look for the Event again after the incident.
	if _, err := os.Stat(n.scenePath(reason, "snapshot.json")); err == nil {
		return
	}
	ctx := n.t.Context()
	n.recordSnapshot(reason)
	if log, err := n.Run(ctx, "sh", "-c", `journalctl --unit=kubelet --all --output=short-iso | grep -E ': [EW][0-9]{4} ' | tail -n 30`); err == nil {
		must(n.t, os.WriteFile(n.scenePath(reason, "kubelet.log"), []byte(log), 0o644))
	}
	events, _ := n.events(ctx)
	for _, key := range slices.Sorted(maps.Keys(events)) {
		if pod := events[key][0].InvolvedObject; pod.Kind == "Pod" && events[key][0].Reason == reason {
			// The plugin saves what it read, whatever its exit status.
			_, _ = n.cluster.Control.Run(ctx, "env", "NODESLEUTH_SCENE="+n.scenePath(reason, "pod.json"), pluginBinary(), "pod", pod.Namespace+"/"+pod.Name)
			return
		}
	}
}

// recordSnapshot keeps nothing if the incident has stopped the agent.
func (n *node) recordSnapshot(scene string) {
	if n.Host == nil {
		return
	}
	if snapshot, err := n.Run(n.t.Context(), "timeout", "5", "/bin/busybox", "wget", "-Y", "off", "-qO-", "http://127.0.0.1:20269/"); err == nil {
		must(n.t, os.WriteFile(n.scenePath(scene, "snapshot.json"), []byte(snapshot), 0o644))
	}
}

// sceneOfPlugin is the command that has one run of the plugin save what it reads.
func (n *node) sceneOfPlugin(args []string) []string {
	words := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.HasPrefix(arg, "-") })
	if *scenes == "" || len(words) == 0 {
		return nil
	}
	kind, _, hasName := strings.Cut(words[0], "/")
	scene, file := fmt.Sprint("plugin-", n.pluginRuns.Add(1)), kind+".json"
	switch hasName = hasName || len(words) > 1; {
	case kind == "volume" && !hasName:
		file = "volumes.json"
	case kind == "pods" && hasName:
		file = "pod.json"
	case kind == "pvc", kind == "pv":
		file = "volume.json"
	case slices.Contains([]string{"deploy", "sts", "ds", "job"}, kind):
		file = "workload.json"
	}
	n.recordSnapshot(scene)
	return []string{"env", "NODESLEUTH_SCENE=" + n.scenePath(scene, file)}
}
