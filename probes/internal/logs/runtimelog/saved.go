package runtimelog

import (
	"cmp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// harmless are the errors of a healthy runtime, beside those of isRoutine: races with what has just ended, and remarks on its settings.
var harmless = []string{
	"not found", "o such container", "o such image", "no such process", "does not exist", "context canceled", "ttrpc: closed", "file already closed", "broken pipe", "closed network connection", "closed fifo",
	"copy shim log", "stream copy error", "inactive stream", "cgroup", "etrics", "OOM", "oom", "load cni during init", "reload cni configuration", "tracing", "skip plugin", "snapshotter", "Failed to get usage",
	"already in progress", "is already stopped", "using the force", "does not support", "is not running", "exit file", "Not continuing with pull", "next endpoint", "log file", "ReopenContainerLog", "forward", "exec", "Exec",
	"for container event", "enable controllers", "GenerateCRIEvent", "post event", "console", "close stdin", "attach", "drain ", "stats", "Stats", "backoffDuration", "RW layer size", "(*service).Write", "locked for ", "deprecated", "log msg",
}

// ReadSaved is Read for a saved log. An error that has no other kind, and is not known to be harmless, is Unexplained.
func (r *Reader) ReadSaved(program string, line Line) Reading {
	// CRI-O tells of a call that takes too long only as information, and so does dockerd of a container that outlives SIGKILL.
	if !line.isError() && substr.ContainsAny(line.Msg, "not yet finished. Currently at stage", "the deadline was exceeded: context deadline exceeded", " of kill - trying") {
		line.Level = "warning"
	}
	reading := r.Read(program, line)
	isUnknown := reading.Kind == 0 || (reading.Kind == facts.OtherError && reading.Pattern == "" && !reading.FailsCall)
	if !isUnknown || !line.isError() || line.Level == "warning" || isRoutine(line) || isHarmless(line) {
		return reading
	}
	text := innermost(line, false)
	reading.Signal = facts.Signal{Kind: facts.Unexplained, Runtime: program, Pod: reading.Pod, Step: quote.FixedWords(text), Error: text}
	return reading
}

// isHarmless is false for the error that ends a call to start a container, which can have any of the harmless words.
func isHarmless(line Line) bool {
	if step := cmp.Or(crioCall(line).step, containerdCall(line.Msg).step); step == createContainer || step == facts.StartContainer {
		return strings.Contains(line.Text(), "context canceled")
	}
	return substr.ContainsAny(line.Text(), harmless...)
}
