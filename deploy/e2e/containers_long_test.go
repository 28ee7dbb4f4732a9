//go:build root && long

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
)

// noAgent has the plugin look for the agents where there are none.
const noAgent = "--agent-namespace=default"

// awaitAnswer waits until kubectl sleuth pod exits with 1, and gives the reason and all the parts in its first sentence.
func (n *node) awaitAnswer(pod, reason string, parts []string, flags ...string) (f api.Finding) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		report, err := sleuthJSON[pluginReport](n, append([]string{"pod", pod, "--namespace=" + n.Name}, flags...)...)
		if err != nil || len(report.Findings) == 0 {
			return fmt.Errorf("%s has no finding (%w)", pod, err)
		}
		f = report.Findings[0]
		first, _, _ := strings.Cut(f.Message, ". ")
		return mentions(string(f.Reason)+": "+first, append([]string{reason + ": "}, parts...)...)
	})
	n.t.Logf("%s %q: %s: %s %q %q", pod, flags, f.Reason, f.Message, f.Evidence, slices.Concat(f.SafeSteps, f.RiskySteps))
	return f
}

// wantEventsOnlyOn fails for a Warning on any other pod, or with another reason.
func (n *node) wantEventsOnlyOn(keys ...string) {
	n.t.Helper()
	events, err := n.events(n.t.Context())
	must(n.t, err)
	for key, found := range events {
		if !slices.Contains(keys, key) && !strings.HasSuffix(key, " Resolved") {
			n.t.Errorf("there is an Event %s: %s", key, found[0].Message)
		}
	}
}

func (n *node) awaitPulling(pod string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		reasons, err := n.cluster.Kubectl(ctx, "get", "events", "--namespace="+n.Name, "--field-selector=involvedObject.name="+pod, "--output=jsonpath={.items[*].reason}")
		if err != nil {
			return err
		}
		return mentions(reasons, "Pulling")
	})
}

func TestASilentPullAndThePodsBehindIt(t *testing.T) {
	const reason = "ImagePullStuck"
	n, ctx := newNode(t, current, "pulling"), t.Context()
	silent, undo, err := fault.HangingImage(ctx, n.Worker)
	must(t, err)
	working, err := fault.SlowImage(ctx, n.Worker, time.Second)
	must(t, err)
	_, err = n.cluster.Kubectl(ctx, "create", "namespace", "tenant")
	must(t, err)

	must(t, n.cluster.Create(ctx, n.podPulling("first", silent)))
	n.awaitPulling("first")
	began := time.Now()
	stranger := n.podPulling("stranger", working)
	stranger.Namespace = "tenant"
	must(t, n.cluster.Create(ctx, n.podPulling("second", working), stranger, n.Pod("cached", corev1.VolumeSource{})))

	event := n.awaitPodEvent("first", reason, began, silent, "the registry 127.0.0.1:5000 does not answer")
	if delay := event.FirstTimestamp.Sub(began); delay > time.Minute {
		t.Errorf("the Event came after %s", delay)
	}
	n.awaitPodEvent("second", reason, began, "queues behind the pull of "+silent+" for pod first")
	if told := n.awaitPodEvent("stranger", reason, began, working, "queues behind"); strings.Contains(fmt.Sprint(told.Message, told.Annotations[api.FindingAnnotation]), "127.0.0.1:5000") {
		t.Errorf("another tenant is told: %s", told.Message)
	}
	must(t, mentions(said(n.awaitEvent("Node/"+n.Name, reason)), n.Name+"/first", "tenant/stranger"))
	n.awaitAnswer("second", reason, []string{"127.0.0.1:5000 does not answer"})
	n.sleuth(0, "pod", n.Name+"/cached")

	// A new agent knows at once, and the pull outlives the deletion of its pod.
	n.replaceAgent("APIServerProblem")
	n.deletePods("first")
	deleted := time.Now()
	await(t, func(context.Context) error {
		if left := 45*time.Second - time.Since(deleted); left > 0 {
			return fmt.Errorf("%v to go until a wrong Event about its stop would have come", left)
		}
		return nil
	})
	n.awaitAnswer("second", reason, []string{"127.0.0.1:5000 does not answer"})
	// An older kubelet lets go of the pod.
	if n.cluster.Release.Minor >= 22 {
		n.awaitAnswer("first", reason, []string{silent})
	}

	must(t, undo(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "second"))
	n.awaitEvent("Pod/second", "Resolved")
	n.wantEventsOnlyOn("Pod/first "+reason, "Pod/second "+reason, "Pod/stranger "+reason, "Node/"+n.Name+" "+reason)
	n.wantHistory()
}

func TestASlowPullIsNotStuckButAStalledOneIs(t *testing.T) {
	const reason = "ImagePullStuck"
	n, ctx := newNode(t, current, "slowpull"), t.Context()
	slow, err := fault.SlowImage(ctx, n.Worker, 90*time.Second)
	must(t, err)
	stalling, undo, err := fault.StallingImage(ctx, n.Worker)
	must(t, err)
	// The image is that of a second container, which the pod's status does not show.
	pod := n.Pod("slow", corev1.VolumeSource{})
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "big", Image: slow})
	must(t, n.cluster.Create(ctx, pod))
	n.awaitPulling("slow")
	began := time.Now()
	must(t, n.cluster.Create(ctx, n.podPulling("stalled", stalling)))

	await(t, func(context.Context) error {
		output, status := n.trySleuth("pod", n.Name+"/slow")
		if status != 0 {
			t.Fatalf("after %s: %s", time.Since(began), output)
		} else if time.Since(began) < 70*time.Second {
			return fmt.Errorf("it has not yet waited long: %s", output)
		}
		return nil
	})
	must(t, mentions(n.sleuth(0, "pod", n.Name+"/slow"), slow, "making progress"))
	n.sleuth(0, "pod", n.Name+"/stalled")
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "slow"))
	n.wantEventsOnlyOn()

	n.awaitPodEvent("stalled", reason, time.Now(), "127.0.0.1:5003 has stopped sending in the middle of a layer")
	must(t, undo(ctx))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "stalled"))
	n.awaitEvent("Pod/stalled", "Resolved")
	n.wantEventsOnlyOn("Pod/stalled " + reason)
	n.wantHistory()
}

func busyboxShell(script string) []string { return []string{"/bin/busybox", "sh", "-c", script} }

func execHook(command ...string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}
}

func TestHooksFinalizersAndContainersThatCannotStart(t *testing.T) {
	const failed, hook, finalizer = "ContainerStartFailed", "PodHookStuck", "PodFinalizerStuck"
	n, ctx := newNode(t, current, "hooks"), t.Context()
	server, err := n.ServeLoopback(ctx, 8099, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	must(t, err)
	t.Cleanup(func() { must(t, server.Close()) })
	httpHook := func(path string) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Port: intstr.FromInt32(8099), Path: path}}
	}
	hooked := func(name string, lifecycle corev1.Lifecycle) *corev1.Pod {
		pod := n.podWith(name, func(app *corev1.Container) { app.Lifecycle = &lifecycle })
		if lifecycle.PreStop != nil {
			pod.Spec.TerminationGracePeriodSeconds = new(int64(90))
		}
		return pod
	}
	untilFile := busyboxShell("until [ -e /data/done ]; do /bin/busybox sleep 1; done")
	kept := n.Pod("kept", corev1.VolumeSource{})
	kept.Finalizers = []string{"lab.invalid/keep"}
	n.startPods(kept, hooked("pre-stop", corev1.Lifecycle{PreStop: execHook(untilFile...)}), hooked("pre-http", corev1.Lifecycle{PreStop: httpHook("/drain")}),
		hooked("sleeping", corev1.Lifecycle{PreStop: execHook("/bin/busybox", "sleep", "80")}))

	settings, config := n.ConfigMap("settings")
	noKey := n.podWith("no-key", func(app *corev1.Container) {
		app.Env = []corev1.EnvVar{{Name: "DB_HOST", ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{LocalObjectReference: config.ConfigMap.LocalObjectReference, Key: "host"}}}}
	})
	onFile := n.Pod("on-file", config)
	onFile.Spec.Containers[0].VolumeMounts[0].SubPath, onFile.Spec.Containers[0].VolumeMounts[0].MountPath = "typo", "/bin/busybox"
	underFile := n.Pod("under-file", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/run/cni"}})
	underFile.Spec.Containers[0].VolumeMounts[0].SubPath = "lab.conflist/inner"
	must(t, n.cluster.Create(ctx, settings, noKey, onFile, underFile, n.podWith("no-program", func(app *corev1.Container) { app.Command = []string{"/bin/absent"} }),
		hooked("post-fails", corev1.Lifecycle{PostStart: execHook("/bin/busybox", "false")}), hooked("post-start", corev1.Lifecycle{PostStart: execHook(untilFile...)}),
		hooked("post-http", corev1.Lifecycle{PostStart: httpHook("/warm")}), hooked("slow-start", corev1.Lifecycle{PostStart: execHook("/bin/busybox", "sleep", "50")})))
	n.deletePods("kept", "pre-stop", "pre-http", "sleeping")
	began := time.Now()

	n.awaitPodEvent("no-key", failed, began, "its variable DB_HOST needs the key host, which ConfigMap settings does not have")
	n.awaitPodEvent("on-file", failed, began, "the subPath typo of the volume data at /bin/busybox")
	n.awaitPodEvent("under-file", failed, began, "the subPath lab.conflist/inner of the volume data")
	n.awaitPodEvent("post-fails", failed, began, "its postStart hook (/bin/busybox false) fails")
	n.awaitPodEvent("kept", finalizer, began, "lab.invalid/keep", "The node has finished its part")
	n.awaitPodEvent("post-start", hook, began, "the postStart hook (/bin/busybox sh -c until", "(pid ")
	n.awaitPodEvent("post-http", hook, began, "GET http://127.0.0.1:8099/warm")
	n.awaitPodEvent("pre-stop", hook, began, "the preStop hook (/bin/busybox sh -c until", "(pid ")
	n.awaitPodEvent("pre-http", hook, began, "GET http://127.0.0.1:8099/drain")
	n.sleuth(0, "pod", n.Name+"/sleeping")
	n.sleuth(0, "pod", n.Name+"/slow-start")
	for _, flags := range [][]string{nil, {noAgent}} {
		n.awaitAnswer("no-program", failed, []string{"its command /bin/absent cannot be run"}, flags...)
		n.awaitAnswer("post-fails", failed, []string{"postStart hook"}, flags...)
		n.awaitAnswer("post-start", hook, []string{"postStart hook"}, flags...)
	}

	// Each ends by the step that the plugin gives.
	pid := n.awaitAnswer("post-start", hook, nil).Processes[0].PID
	n.shell(fmt.Sprintf("touch /proc/%d/root/data/done", pid))
	steps := n.awaitAnswer("kept", finalizer, []string{"lab.invalid/keep"}).Steps
	_, err = n.cluster.Control.Run(ctx, "sh", "-c", steps[slices.IndexFunc(steps, func(step api.Step) bool { return step.Risk != "" })].Command)
	must(t, err)
	_, err = n.cluster.Kubectl(ctx, "patch", "configmap", "--namespace="+n.Name, "settings", `--patch={"data": {"host": "db"}}`)
	must(t, err)
	must(t, n.cluster.AwaitGone(ctx, n.Name, "kept"))
	for _, pod := range []string{"no-key", "post-start"} {
		must(t, n.cluster.AwaitRunning(ctx, n.Name, pod))
		n.awaitEvent("Pod/"+pod, "Resolved")
	}
	n.wantEventsOnlyOn("Pod/no-key "+failed, "Pod/on-file "+failed, "Pod/under-file "+failed, "Pod/post-fails "+failed, "Pod/kept "+finalizer,
		"Pod/post-start "+hook, "Pod/post-http "+hook, "Pod/pre-stop "+hook, "Pod/pre-http "+hook)
	n.wantHistory()
}

func TestThePluginNamesWhatIsWrongWithEveryPod(t *testing.T) {
	n, ctx := newNode(t, current, "answers"), t.Context()
	absent, err := fault.MissingImage(ctx, n.Worker)
	must(t, err)
	says := map[string][]string{}
	add := func(name string, change func(*corev1.Pod, *corev1.Container), parts ...string) {
		pod := n.Pod(name, corev1.VolumeSource{})
		change(pod, &pod.Spec.Containers[0])
		must(t, n.cluster.Create(ctx, pod))
		says[name] = parts
	}
	failing := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(81)}}}
	huge := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
	add("no-image", func(_ *corev1.Pod, app *corev1.Container) { app.Image, app.ImagePullPolicy = absent, corev1.PullAlways }, absent, "does not exist")
	add("hungry", func(_ *corev1.Pod, app *corev1.Container) {
		app.Command, app.Resources.Limits = []string{"/bin/busybox", "tail", "/dev/zero"}, corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("24Mi")}
	}, "container app", "OOMKilled")
	add("unready", func(_ *corev1.Pod, app *corev1.Container) { app.ReadinessProbe = failing }, "readiness probe (TCP port 81)")
	add("unhealthy", func(_ *corev1.Pod, app *corev1.Container) {
		app.LivenessProbe = &corev1.Probe{ProbeHandler: failing.ProbeHandler, FailureThreshold: 1, PeriodSeconds: 2}
	}, "liveness probe")
	add("ungated", func(pod *corev1.Pod, _ *corev1.Container) {
		pod.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "lab.invalid/balancer"}}
	}, "readiness gate lab.invalid/balancer")
	add("refused", func(_ *corev1.Pod, app *corev1.Container) { app.Resources.Requests = huge }, "refused", "OutOfcpu")
	add("too-big", func(pod *corev1.Pod, app *corev1.Container) { pod.Spec.NodeName, app.Resources.Requests = "", huge }, "Insufficient cpu")
	add("failed", func(pod *corev1.Pod, app *corev1.Container) {
		pod.Spec.RestartPolicy, app.Command = corev1.RestartPolicyNever, busyboxShell("exit 3")
	}, "has failed", "container app", "exit code 3")
	add("evicted", func(pod *corev1.Pod, app *corev1.Container) {
		pod.Spec.Volumes[0].EmptyDir = &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}
		app.Command = busyboxShell("/bin/busybox head -c 2000000 /dev/zero >/data/file; exec /bin/busybox sleep 1000000")
	}, "Evicted", "exceeds the limit")
	add("endless", func(pod *corev1.Pod, app *corev1.Container) {
		pod.Spec.InitContainers = []corev1.Container{{Name: "migrate", Image: app.Image, ImagePullPolicy: corev1.PullNever}}
	}, "init container migrate")
	if n.cluster.Release.Minor >= 27 {
		add("gated", func(pod *corev1.Pod, _ *corev1.Container) {
			pod.Spec.NodeName, pod.Spec.SchedulingGates = "", []corev1.PodSchedulingGate{{Name: "lab.invalid/quota"}}
		}, "scheduling gate lab.invalid/quota")
	}
	for pod, parts := range says {
		n.awaitAnswer(pod, "PodStuck", parts)
		n.awaitAnswer(pod, "PodStuck", parts, noAgent)
	}
	// This finding is the agent's, which knows nothing of the plugin's flags.
	context, err := n.cluster.Kubectl(ctx, "config", "current-context")
	must(t, err)
	must(t, mentions(n.sleuth(1, "pod", n.Name+"/endless", "--context="+strings.TrimSpace(context)), "--container migrate --context"))
	n.wantEventsOnlyOn()
	n.wantHistory()
}
