// Package container has the reasons for which one pod's own containers hold it up: their images, configuration and hooks, and its finalizers.
// They give only Events, because a tenant can cause each of them.
package container

import (
	"fmt"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Reasons are in the order of a pod's life.
var Reasons = []rule.Entry{imagePullStuck, containerStartFailed, podHookStuck, podFinalizerStuck}

// unexplained also leaves out the pods that any earlier finding holds up at the stage where they are, and those on a node that is down.
func unexplained(v *rule.View) []*facts.Pod {
	return slices.DeleteFunc(v.Unexplained(), func(pod *facts.Pod) bool {
		position := v.Position(pod)
		if v.Cluster != nil && position.Stage != rule.StageFinalizers && v.Cluster.Node(v.Cluster.NodeOf(pod.UID)).State.IsDown() {
			return true
		}
		return slices.ContainsFunc(v.Earlier, func(f rule.Finding) bool {
			affected, listed := f.Pod(pod.UID)
			return listed && f.IsEvident() && affected.Stage == position.Stage
		})
	})
}

// aboutPod completes a finding about one pod. what follows the pod's name, and is whole sentences.
func aboutPod(pod *facts.Pod, stage rule.Stage, what string, f rule.Finding) rule.Finding {
	f.Summary = fmt.Sprintf("pod %s %s", pod, what)
	f.Pods = []rule.AffectedPod{{PodRef: pod.PodRef, Stage: stage, Summary: "this pod " + what, Brief: f.Brief, Evidence: f.Evidence, Next: f.Next, Then: f.Then}}
	return f
}

// nameHook gives what a hook does, in brackets.
func nameHook(hook facts.Hook) string {
	switch {
	case hook.Command != "":
		return "(" + hook.Command + ")"
	case hook.URL != "":
		return "(GET " + hook.URL + ")"
	default:
		return "(a sleep of " + rule.NameDuration(hook.Sleep) + ")"
	}
}
