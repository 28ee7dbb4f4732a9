package sandboxes

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// cniResults follows the files that libcni, in containerd and CRI-O, keeps from a successful ADD to a successful DEL.
type cniResults struct {
	// byFile is nil if the directory cannot be read.
	byFile map[string]cniResult
}

type cniResult struct {
	pod     facts.PodRef
	written time.Time
}

// refresh reads only the files that are new.
func (c *cniResults) refresh(dir string, booted time.Time) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		c.byFile = nil
		return
	}
	current := make(map[string]cniResult, len(entries))
	for _, entry := range entries {
		// containerd sets up the loopback interface in a call of its own, which says nothing of the network.
		if result, known := c.byFile[entry.Name()]; known {
			current[entry.Name()] = result
		} else if info, err := entry.Info(); err == nil && info.ModTime().After(booted) && !strings.HasSuffix(entry.Name(), "-lo") {
			if pod, ok := podOfResult(filepath.Join(dir, entry.Name())); ok {
				current[entry.Name()] = cniResult{pod, info.ModTime()}
			}
		}
	}
	c.byFile = current
}

// podOfResult reports false for a file that has gone, or is being written. Old runtimes leave out the UID.
func podOfResult(path string) (pod facts.PodRef, ok bool) {
	var result struct{ CNIArgs [][2]string }
	content, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(content, &result) != nil {
		return pod, false
	}
	for _, arg := range result.CNIArgs {
		switch arg[0] {
		case "K8S_POD_NAMESPACE":
			pod.Namespace = arg[1]
		case "K8S_POD_NAME":
			pod.Name = arg[1]
		case "K8S_POD_UID":
			pod.UID = arg[1]
		}
	}
	return pod, true
}

// stateOf also gives the time at which the network came up.
func (c *cniResults) stateOf(pod *facts.Pod) (state facts.NetworkState, connected time.Time) {
	if c.byFile == nil {
		return facts.NetworkUnknown, connected
	}
	state = facts.NetworkDown
	for _, result := range c.byFile {
		// A file that an earlier pod of the same name leaked is older than this pod.
		if result.pod.Matches(facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}) && (result.pod.UID != "" || result.written.After(pod.Admitted)) && result.written.After(connected) {
			state, connected = facts.NetworkUp, result.written
		}
	}
	return state, connected
}
