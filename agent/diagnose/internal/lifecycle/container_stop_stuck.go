package lifecycle

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var containerStopStuck = rule.Entry{
	Reason:         "ContainerStopStuck",
	Condition:      rule.PodLifecycleProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     facts.HungAfter,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageStop, rule.StageRunning},
	Hides:          rule.Symptoms{At: []rule.Stage{rule.StageStop}},
	Meaning: "A container does not stop, because SIGKILL does not end one of its processes: that process sleeps in the kernel, and has not woken for 15 s. " +
		"The message names the file and the mount that it waits on if it runs as root, and otherwise the pod's volumes. A volume that is known to hang gives MountHung or an rbd reason instead. " +
		"A wait that the pod can have caused, as on an inline volume, gives only an Event on that pod.",
	ClearedBy: "The process ends, or the pod is gone from the API.",
	Steps: []rule.Step{
		{ID: "read-stack", Text: "On the node, see where in the kernel the process waits", Command: "cat /proc/PID/task/*/stack"},
		{ID: "end-wait", Text: "Bring back the storage or the device that it waits for, or thaw a frozen filesystem. The process then ends by itself."},
		{ID: "kill-shim", Risk: rule.RiskDataLoss, Text: "Killing the shim does not end the process. Kubernetes then takes the container for stopped, while a write of its is still in flight."},
		forceDeleteStuck,
		{ID: "reboot", Risk: rule.RiskDataLoss, Text: "If the wait cannot be ended, only a reboot removes the process. That loses unwritten data, and the shutdown may hang."},
	},
	Patterns: []facts.ErrorPattern{
		{Marker: " to be killed", Regexp: regexp.MustCompile(`(?:waiting for|wait) container .*to be killed`)},
		{Marker: "did not receive an exit event"},
		{Marker: "container init still running"},
		{Marker: "failed to wait process", Regexp: regexp.MustCompile(`failed to wait process.*(?:timeout reached|timed out)`)},
	},
	Needs: []rule.Need{rule.NeedPods, rule.NeedAPI, rule.NeedSandboxes},
	Rule:  findContainerStopStuck,
	Saved: rule.Saved{
		Matches: isFailedKill,
		Patterns: func() []facts.ErrorPattern {
			return slices.Concat(
				rule.Markers(facts.ErrorPattern{}, "failed to get container 'stopped' status", " of kill - trying", "rror occurs during waiting for container", " in uninterruptible sleep"),
				rule.Markers(facts.ErrorPattern{Unless: isNotRunning, Variant: killRefused}, "annot kill container", "could not kill running container", "unable to signal init", "unknown error after kill"),
			)
		},
		Summary: "a container does not end after SIGKILL, most likely because one of its processes is in state D",
		Read: func(e *rule.LoggedError) {
			if e.Signal.Variant != killRefused && !isFailedKill(e.Run) {
				readTimeout(e)
				return
			}
			e.Subject, e.Summary, e.FollowsNode = killRefused, "the runtime fails to kill a container", true
			e.Next = "read the error. If the signal is not permitted, look in the kernel's log for a denial by AppArmor or SELinux."
		},
	},
}

// killRefused is the variant for a signal that the runtime could not send.
const killRefused = "refused"

// isNotRunning matches a kill of a container that has already ended.
var isNotRunning = regexp.MustCompile(`is not running|[Nn]o such (?:container|process)|not found|process already finished|container not running|does not exist`)

func findContainerStopStuck(v *rule.View) (findings []rule.Finding) {
	for _, process := range v.Blocked.Killed {
		b, ok := blockageOf(v, process)
		if !ok || v.Explained[b.pod.UID] || !v.Blames(b.pod) || mayHangOnVolume(v, b.pod) {
			continue
		}
		// The kubelet also stops a container whose probe fails.
		due := b.pod.DeleteBy
		if failure, failed := v.SyncError(b.pod); due.IsZero() && failed && failure.Step == facts.KillContainer {
			due = failure.First
		}
		if due.IsZero() || v.Now.Before(due) {
			continue
		}
		what := fmt.Sprintf("does not stop, because SIGKILL does not end its process %s. That %s.", rule.NameProcess(b.Process), b.describeWait())
		f := rule.Finding{
			Subject: b.subject(), Since: rule.Latest(due, b.Since), Tentative: !b.Still, Processes: []facts.Process{b.Process},
			Summary: fmt.Sprintf("pod %s %s", b.pod, what),
			Brief:   rule.Brief{Cause: fmt.Sprintf("SIGKILL does not end the process %s, which %s.", rule.NameProcess(b.Process), b.describeWait())},
		}
		f.Next, f.Command = b.next()
		f.Pods = []rule.AffectedPod{{PodRef: b.pod.PodRef, Summary: "this pod " + what, Brief: f.Brief, Next: f.Next}}
		if volume, known := b.volume(); known {
			f.Pods[0].Volumes = []string{volume.Name}
		}
		if b.mayBeTenants() {
			f.Owner = rule.OwnerUnknown
		}
		findings = append(findings, f)
	}
	return rule.Merge(findings)
}

// readTimeout is for an error that is logged only at the end of a long wait.
func readTimeout(e *rule.LoggedError) {
	e.FollowsNode = true
	// containerd gives a shim only 2 s for its state, which a busy one misses now and then.
	if !strings.HasPrefix(e.Signal.Error, "get state for") {
		e.Lasted += facts.HungAfter
	} else if e.Count < 3 {
		e.Lasted = 0
	}
}

// isFailedKill reports whether the runtime has failed to stop a container with an error that no pattern knows.
func isFailedKill(run facts.Run) bool {
	s := run.Signal
	isOfContainer := s.Step == facts.KillContainer || (s.Step == facts.KillPodSandbox && containerKill.MatchString(s.Error))
	return s.Kind == facts.PodSyncFailed && s.Pattern == "" && isOfContainer && !isNotRunning.MatchString(s.Error) && !strings.Contains(s.Error, "context canceled")
}

var containerKill = regexp.MustCompile(`(?i)(?:failed to|cannot) (?:stop|kill) (?:\w+ )?container`)
