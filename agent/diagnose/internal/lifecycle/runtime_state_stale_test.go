package lifecycle_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

const lostLayer = "failed to create containerd container: failed to stat parent: stat /var/lib/containerd/snapshots/2/fs: no such file or directory"

var reservedName = `failed to reserve container name "app_a_shop_uid_1": name "app_a_shop_uid_1" is reserved for "` + strings.Repeat("c0ffee01", 8) + `"`

func retries(step, text string, last int) change {
	return func(s *ruletest.Scene, pod *facts.Pod) {
		s.Repeats(facts.Signal{Kind: facts.PodSyncFailed, Pod: pod.PodRef, Step: step, Error: quote.Clean(quote.Innermost(text))}, 0, last)
	}
}

func TestRuntimeStateStale(t *testing.T) {
	cannotCreate := status(facts.PodConfiguring, facts.Container{Name: "app", Image: "shop:1", Reason: "CreateContainerError"})
	withPodOf := func(namespace string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			sceneOf(cannotCreate, retries(facts.StartContainer, lostLayer, 120))(s)
			b := s.Pod("b")
			b.Namespace = namespace
			cannotCreate(s, b)
			retries(facts.StartContainer, lostLayer, 120)(s, b)
		}
	}
	one := ruletest.Lines("event RuntimeStateStale since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "one failure", Build: sceneOf(onNode(0, facts.NetworkDown), retries(facts.CreatePodSandbox, lostLayer, 0)), Now: 20},
		{Name: "the pause image", Build: sceneOf(onNode(0, facts.NetworkDown), retries(facts.CreatePodSandbox, lostLayer, 12)), Now: 20, Want: one, Contains: []string{"lost a layer", "pause image"}},
		{Name: "a pod's image", Build: sceneOf(cannotCreate, retries(facts.StartContainer, lostLayer, 12)), Now: 20, Want: one, Contains: []string{"crictl rmi -- shop:1"}},
		{
			Name: "an image that is never pulled", Now: 20, Want: one, Contains: []string{"do not remove it"},
			Build: sceneOf(cannotCreate, func(_ *ruletest.Scene, pod *facts.Pod) { pod.Next.NeverPulls = true }, retries(facts.StartContainer, lostLayer, 12)),
		},
		{
			Name: "an image that is a flag", Now: 20, Want: one, Contains: []string{"Next: on the node, see what"},
			Build: sceneOf(cannotCreate, func(_ *ruletest.Scene, pod *facts.Pod) { pod.Next.Image = "--all" }, retries(facts.StartContainer, lostLayer, 12)),
		},
		{Name: "a name", Build: sceneOf(cannotCreate, retries(facts.StartContainer, reservedName, 12)), Now: 20, Want: one, Contains: []string{"crictl inspect c0ffee01c0ff)"}},
		{Name: "a lost task", Build: sceneOf(overdue, retries(facts.KillContainer, "failed to kill container: ttrpc: closed: unknown", 40)), Now: 40, Want: one, Contains: []string{"cannot stop", "crictl ps --all"}},
		{Name: "the container has started", Build: sceneOf(status(facts.PodStarted, facts.Container{}), retries(facts.StartContainer, lostLayer, 12)), Now: 30},
		{Name: "one tenant's pods", Build: withPodOf("shop"), Now: 120, Want: ruletest.Lines("event RuntimeStateStale since 0 a b")},
		{Name: "two tenants' pods", Build: withPodOf("web"), Now: 120, Want: ruletest.Lines("condition RuntimeStateStale since 0 a b"), Contains: []string{"The same holds up pod web/b."}},
		{Name: "a name that has been freed", Build: sceneOf(cannotCreate, retries(facts.StartContainer, reservedName, 12)), Now: 31},
		{Name: "the name of a call that hangs", Now: 50, Want: ruletest.Lines("event RuntimeCallStuck since 32 a"), Build: sceneOf(cannotCreate, retries(facts.StartContainer, reservedName, 40), stuckCall(nil))},
	})
}

func TestRuntimeStateStaleInAStatus(t *testing.T) {
	s := podWith(status(facts.PodConfiguring, facts.Container{Name: "app", Reason: "CreateContainerError", Message: lostLayer}))
	s.Cluster, s.Health[facts.KubeletLogProbe] = &facts.Cluster{}, facts.Health{}
	if found := diagnose.Diagnose(&s.Snapshot, ruletest.At(60)).Findings; len(found) != 1 || found[0].Reason != "RuntimeStateStale" {
		t.Errorf("got %+v", found)
	}
}

func TestRuntimeStateStaleInASavedLog(t *testing.T) {
	const failed = `E0102 03:00:00.000000      64 log.go:32] "CreateContainer in sandbox from runtime service failed" err=%q`
	for text, want := range map[string]string{
		lostLayer: "lost a layer", reservedName: "reserved",
		"error reserving pod name k8s_a_shop_uid_0 for id 0a1b: name is reserved":          "reserved",
		`error creating pod sandbox with name "k8s_a_shop_uid_0": layer not known`:         "lost a layer",
		"failed to get sandbox container task: no running task found: task 0a1b not found": "lost a container",
	} {
		ruletest.WantAnalyzed(t, fmt.Sprintf(failed, "rpc error: code = Unknown desc = "+text), "RuntimeStateStale", want)
	}
	ruletest.WantAnalyzed(t, `E0102 03:00:00.000000      64 kubelet.go:1] Container garbage collection failed: rpc error: code = ResourceExhausted desc = grpc: trying to send message larger than max (16777300 vs. 16777216)`,
		"RuntimeStateStale", "dead containers")
}

func TestATenantsTextCannotPassForStaleState(t *testing.T) {
	for reason, text := range map[string]string{
		"InvalidImageName":           `Failed to apply default image tag "x: layer not known": couldn't parse image name "x: layer not known": invalid reference format`,
		"CreateContainerConfigError": "cannot find volume: " + lostLayer,
		"ErrImagePull":               "failed to pull and unpack image: " + lostLayer,
		"ImagePullBackOff":           lostLayer,
		"RunContainerError":          `failed to create containerd task: runc create failed: exec: "` + lostLayer + `": not found`,
	} {
		line := fmt.Sprintf(`E0102 03:00:00.000000      64 pod_workers.go:1324] "Error syncing pod, skipping" err=%q pod="shop/a"`,
			fmt.Sprintf(`failed to "StartContainer" for "app" with %s: %q`, reason, text))
		s := podWith(status(facts.PodConfiguring, facts.Container{Name: "app", Image: "--all", Reason: reason, Message: text}), retries(facts.StartContainer, text, 60))
		s.Cluster = &facts.Cluster{}
		for _, f := range append(ruletest.Analyze(t, line), diagnose.Diagnose(&s.Snapshot, ruletest.At(60)).Findings...) {
			if f.Reason == "RuntimeStateStale" {
				t.Errorf("%s was taken for the runtime's own words: %s", reason, f.Summary)
			}
		}
	}
}
