package cluster

import (
	"bytes"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// plainPod has no volumes, and has been on the Ready node b for an hour.
func plainPod(change func(*corev1.Pod)) Pod {
	view := podView("b")
	view.Chains, view.Pod.Spec.Volumes, view.Pod.CreationTimestamp = nil, nil, ago(time.Hour)
	change(view.Pod)
	return view
}

func waiting(reason string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Image: "app:typo", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
	}
}

func running(pod *corev1.Pod) {
	state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ago(time.Hour)}}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{Name: "app", State: state}}}
}

func deleted(graceEnded time.Duration, graceSeconds int64) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		running(pod)
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(ago(graceEnded)), &graceSeconds
	}
}

// printed gives the text of the answer, its exit status, and the stage that the pod is at.
func printed(view Pod) (text []string, status int, at api.StageProgress) {
	var out bytes.Buffer
	report := view.Report()
	status = render.ExitStatus(render.Pod(&out, render.Text, report), "", &out)
	for _, stage := range report.Stages {
		if stage.State == api.Broken || stage.State == api.InProgress {
			at = stage
		}
	}
	return []string{out.String()}, status, at
}

func TestNoStuckPodGetsExitStatusZero(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*corev1.Pod)
		stage  diagnose.Stage
		says   string
	}{
		"no scheduler": {func(pod *corev1.Pod) { pod.Spec.NodeName = "" }, "scheduling", "no scheduler"},
		"unschedulable": {func(pod *corev1.Pod) {
			pod.Spec.NodeName = ""
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "2 Insufficient cpu"}}
		}, "scheduling", "Insufficient cpu"},
		"gated": {func(pod *corev1.Pod) {
			pod.Spec.NodeName, pod.Spec.SchedulingGates = "", []corev1.PodSchedulingGate{{Name: "quota"}}
		}, "scheduling", "gate quota"},
		"running on a node that is down":     {func(pod *corev1.Pod) { running(pod); pod.Spec.NodeName = "a" }, "running", "its node a is NotReady"},
		"Terminating on a node that is down": {func(pod *corev1.Pod) { deleted(-time.Minute, 90)(pod); pod.Spec.NodeName = "a" }, "stop", "its node a is NotReady"},
		"creating in silence":                {waiting("ContainerCreating"), "mount", "No cause on its node could be ruled out"},
		"an image that does not exist":       {waiting("ImagePullBackOff"), "image", "app:typo"},
		"a crash loop": {func(pod *corev1.Pod) {
			waiting("CrashLoopBackOff")(pod)
			pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 3, FinishedAt: ago(time.Second)}
		}, "running", "exit code 3"},
		"out of memory": {func(pod *corev1.Pod) {
			waiting("CrashLoopBackOff")(pod)
			pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled", FinishedAt: ago(time.Second)}
		}, "running", "its container app keeps ending, last OOMKilled"},
		"past its grace period": {deleted(time.Minute, 30), "stop", "grace period is over"},
		"a finalizer":           {func(pod *corev1.Pod) { deleted(time.Minute, 0)(pod); pod.Finalizers = []string{"example.com/hold"} }, "finalizers", "example.com/hold"},
	} {
		reason := "PodStuck"
		if test.stage == "finalizers" {
			reason = "PodFinalizerStuck"
		}
		// An agent that answers may have missed the pod, have stalled, or have the reason switched off.
		sees := []api.PodStage{{UID: "uid", Stage: test.stage, Possible: []diagnose.Stage{test.stage}, Since: now.Add(-time.Hour)}}
		for agentIs, agent := range map[string]*api.Node{
			"silent": nil, "unaware": {Time: now}, "stalled": {Time: now.Add(-time.Hour), Pods: sees},
			"not looking": {Time: now, Pods: sees, Unchecked: []api.Unchecked{{Reasons: []diagnose.Reason{"PodStuck"}, Off: true}}},
		} {
			view := plainPod(test.change)
			view.Agent = agent
			text, status, at := printed(view)
			if wantText(t, name+", "+agentIs, text, reason+": ", test.says, "BROKEN <--"); status != 1 || at.Name != test.stage || at.State != api.Broken || at.Since.IsZero() {
				t.Errorf("%s, %s: the exit status is %d, at %+v", name, agentIs, status, at)
			}
		}
	}
}

func TestAPodThatIsNotStuck(t *testing.T) {
	pulling := plainPod(waiting("ContainerCreating"))
	pulling.Agent = &api.Node{Time: now, Pods: []api.PodStage{{UID: "uid", Stage: "image", Possible: []diagnose.Stage{"image"}, Since: now.Add(-40 * time.Second)}}}
	attaching := podView("b")
	attaching.Pod.CreationTimestamp = ago(4 * time.Second)
	attaching.Bound = []facts.BoundVolume{{PodUID: "uid", Name: "pv-1", Attachment: facts.Attachment{State: facts.AttachInProgress}}}
	for says, view := range map[string]Pod{
		`It is starting, and is not stuck so far: it has been at the stage "mount" for 5s`:  plainPod(func(pod *corev1.Pod) { pod.CreationTimestamp = ago(5 * time.Second) }),
		`It is starting, and is not stuck so far: it has been at the stage "image" for 40s`: pulling,
		`It is stopping, and is not stuck so far: it has been at the stage "stop" for 10s`:  plainPod(deleted(-20*time.Second, 30)),
		`It is starting, and is not stuck so far: it has been at the stage "attach" for 4s`: attaching,
		"finds no problem": plainPod(running),
		"is Succeeded on node a (NotReady), and nodesleuth finds no problem": plainPod(func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Status.Phase = "a", corev1.PodSucceeded }),
	} {
		text, status, _ := printed(view)
		if wantText(t, "", text, says, "!BROKEN"); status != 0 {
			t.Errorf("%s: the exit status is %d", says, status)
		}
	}
}

func TestACauseOnTheNodeTakesThePlaceOfPodStuck(t *testing.T) {
	view := plainPod(func(pod *corev1.Pod) { running(pod); pod.Spec.NodeName = "a" })
	view.Agent = &api.Node{Findings: []api.Finding{{Reason: "APIServerNoRoute", Condition: diagnose.APIServerProblem}}}
	wantText(t, "why the node is down", textOf(view.Report().Findings), "APIServerNoRoute", "!PodStuck")

	view = plainPod(waiting("ImagePullBackOff"))
	view.Agent = &api.Node{Findings: []api.Finding{{Reason: "VolumeUnmountStuck", Pods: []string{"shop/db-0"}}}}
	wantText(t, "a finding about another stage", textOf(view.Report().Findings), "PodStuck")
}

func TestTheStagesAreInOrder(t *testing.T) {
	view := podView("b")
	view.Bound = []facts.BoundVolume{{PodUID: "uid", Name: "pv-1", Attachment: facts.Attachment{State: facts.AttachUntouched}}}
	var got []string
	for _, stage := range view.Report().Stages {
		got = append(got, string(stage.Name)+" "+string(stage.State))
	}
	wantText(t, "", []string{strings.Join(got, ", ")}, "scheduling ok, provisioning ok, lookup ok, attach broken, mount not yet, sandbox not yet, "+
		"network not yet, image not yet, init not needed, start not yet, running not yet")
}

func TestTheAgentsAnswerMayBeFromBeforeThePodStarted(t *testing.T) {
	for reason, outlasts := range map[diagnose.Reason]bool{"PodStuck": false, "VolumeMountFailed": false, "MountHung": true} {
		view := plainPod(running)
		view.Agent = &api.Node{Time: now, Findings: []api.Finding{{Reason: reason, Stage: "mount", Pods: []string{"shop/db-0"}}}}
		if found := view.Report().Findings; (len(found) > 0) != outlasts {
			t.Errorf("%s gave %q", reason, textOf(found))
		}
	}
}

func TestOnlyACauseAtItsStageBreaksIt(t *testing.T) {
	view, chain := podView("a"), newChain()
	chain.Attachments = all(newAttachment("a", time.Hour, true))
	view.Chains["db"] = chain
	deleted(time.Minute, 30)(view.Pod)
	text, _, at := printed(view)
	if wantText(t, "", text, "VolumeAttachedElsewhere: "); at.Name != "stop" || at.Reason != "PodStuck" {
		t.Errorf("got %+v", at)
	}
}

// The agent says nothing of these pods, since they are neither starting nor stopping.
func TestAPodThatHasFailedOrIsNotReady(t *testing.T) {
	failed := func(reason, message string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: reason, Message: message}
		}
	}
	unready := func(since time.Duration, probe *corev1.Probe, gates ...corev1.PodReadinessGate) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			running(pod)
			pod.Spec.Containers, pod.Spec.ReadinessGates = []corev1.Container{{Name: "app", ReadinessProbe: probe}}, gates
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: ago(since)}}
		}
	}
	check := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"pg_isready"}}}
	for says, test := range map[string]struct {
		change func(*corev1.Pod)
		status int
	}{
		"was Evicted: The node was low on resource: memory.":                     {failed("Evicted", "The node was low on resource: memory."), 1},
		"was refused by its node's kubelet: UnexpectedAdmissionError: no GPU.":   {failed("UnexpectedAdmissionError", "no GPU"), 1},
		"has failed: DeadlineExceeded.":                                          {failed("DeadlineExceeded", ""), 1},
		"is not Ready: its container app fails its readiness probe (pg_isready)": {unready(time.Minute, &corev1.Probe{ProbeHandler: check}), 1},
		"its readiness gate balancer is not True":                                {unready(time.Minute, nil, corev1.PodReadinessGate{ConditionType: "balancer"}), 1},
		"none fails a probe":   {unready(time.Minute, nil), 1},
		"It is not Ready, but": {unready(time.Hour, &corev1.Probe{ProbeHandler: check, InitialDelaySeconds: 7200}), 0},
	} {
		for _, agent := range []*api.Node{nil, {Time: now}} {
			view := plainPod(test.change)
			view.Agent = agent
			text, status, _ := printed(view)
			if wantText(t, "", text, says); status != test.status {
				t.Errorf("%s: the exit status is %d", says, status)
			}
		}
	}
}
