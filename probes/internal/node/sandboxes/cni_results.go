package sandboxes

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// cniResults follows the files that libcni, in containerd and CRI-O, keeps from a successful ADD to a successful DEL.
type cniResults struct {
	// byFile is nil if the directory cannot be read.
	byFile map[string]cniResult
	// added and deleted say when the latest files came and went.
	added, deleted []facts.Span
	refreshed      time.Time
}

type cniResult struct {
	pod     facts.PodRef
	written time.Time
}

// maxCalls is more than a node makes between two of the kubelet's retries.
const maxCalls = 64

// withCalls returns a new slice, since the old one has been handed out.
func withCalls(calls []facts.Span, more ...facts.Span) []facts.Span {
	calls = slices.SortedFunc(slices.Values(slices.Concat(calls, more)), func(a, b facts.Span) int { return a.Last.Compare(b.Last) })
	return calls[max(0, len(calls)-maxCalls):]
}

// refresh reads only the files that are new.
func (c *cniResults) refresh(dir string, booted, now time.Time) {
	var added []facts.Span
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
				current[entry.Name()], added = cniResult{pod, info.ModTime()}, append(added, facts.Span{First: info.ModTime(), Last: info.ModTime()})
			}
		}
	}
	for name := range c.byFile {
		if _, stays := current[name]; !stays {
			c.deleted = withCalls(c.deleted, facts.Span{First: c.refreshed, Last: now})
			break
		}
	}
	c.byFile, c.added, c.refreshed = current, withCalls(c.added, added...), now
}

// podOfResult reports false for a file that has gone, or is being written. Old runtimes leave out the UID.
func podOfResult(path string) (pod facts.PodRef, ok bool) {
	var result struct{ CNIArgs [][2]string }
	content, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(content, &result) != nil {
		return pod, false
	}
	for _, arg := range result.CNIArgs {
		pod.SetCNIArg(arg[0], arg[1])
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
