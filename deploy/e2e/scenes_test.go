//go:build root

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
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

// recordScene keeps the agent's snapshot, the kubelet's latest errors, and what the plugin reads for the pod of an Event.
func (n *node) recordScene(reason, pod string) {
	if *scenes == "" || reason == "Resolved" {
		return
	}
	ctx := n.t.Context()
	snapshot, err := n.Run(ctx, "/bin/busybox", "wget", "-Y", "off", "-qO-", "http://127.0.0.1:20269/")
	if err != nil || json.Unmarshal([]byte(snapshot), &facts.Scene{}) != nil {
		return // The incident has stopped the agent.
	}
	must(n.t, os.WriteFile(n.scenePath(reason, "snapshot.json"), []byte(snapshot), 0o644))
	if log, err := n.Run(ctx, "sh", "-c", `journalctl --unit=kubelet --all --output=short-iso | grep -E ': [EW][0-9]{4} ' | tail -n 40`); err == nil {
		must(n.t, os.WriteFile(n.scenePath(reason, "kubelet.log"), []byte(log), 0o644))
	}
	if pod != "" {
		// Whatever it answers, it has saved what it read.
		_, _ = n.cluster.Control.Run(ctx, "env", "NODESLEUTH_SCENE="+n.scenePath(reason, "pod.json"), pluginBinary(), "pod", pod)
	}
}

// sceneOfPlugin is the command that has one run of the plugin save what it reads.
func (n *node) sceneOfPlugin(args []string) []string {
	words := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return strings.HasPrefix(arg, "-") })
	if *scenes == "" || len(words) == 0 {
		return nil
	}
	file := words[0] + ".json"
	if slices.Equal(words, []string{"volume"}) {
		file = "volumes.json"
	}
	return []string{"env", "NODESLEUTH_SCENE=" + n.scenePath(fmt.Sprint("plugin-", n.pluginRuns.Add(1)), file)}
}
