package network_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	addFailed = `failed to setup network for sandbox: plugin type="calico" failed (add): `
	delFailed = `failed to destroy network for sandbox: plugin type="calico" failed (delete): `
	refused   = "error getting ClusterInformation: connection is unauthorized: Unauthorized"
	multus    = "the annotation k8s.v1.cni.cncf.io/networks"
)

type change func(*ruletest.Scene)

func with(changes ...change) func(*ruletest.Scene) {
	return func(s *ruletest.Scene) {
		for _, change := range changes {
			change(s)
		}
	}
}

func failing(text string, last int, pods ...string) change {
	return func(s *ruletest.Scene) {
		for _, pod := range pods {
			s.SandboxFails(pod, addFailed+text, 0, last)
		}
	}
}

func eachPod(do func(*facts.Pod)) change {
	return func(s *ruletest.Scene) {
		for i := range s.Pods.Items {
			do(&s.Pods.Items[i])
		}
	}
}

var usingMultus = eachPod(func(p *facts.Pod) { p.Sandbox = facts.SandboxSpec{Network: multus, Annotated: true} })

var annotated = eachPod(func(p *facts.Pod) { p.Sandbox.Annotated = true })

func inTwoNamespaces(s *ruletest.Scene) { s.Pods.Items[1].Namespace = "web" }

func addedAt(second int) change {
	return func(s *ruletest.Scene) { s.CNI.Added = append(s.CNI.Added, ruletest.Moment(second)) }
}

func calling(command string, started int) change {
	return func(s *ruletest.Scene) {
		s.CNI.Calls = append(s.CNI.Calls, facts.CNICall{
			Pod: ruletest.Ref("a"), Command: command, Started: ruletest.At(started),
			Process: facts.Process{PID: 41, Name: "bridge"}, Child: facts.Process{PID: 42, Name: "host-local"},
		})
	}
}

func TestCNIAddFailedWaitsForTheFailureToLast(t *testing.T) {
	ruletest.Run(t, []ruletest.Example{
		{Name: "the third attempt is awaited", Build: with(failing(refused, 15, "a", "b")), Now: 26},
		{Name: "a daemon's pod is replaced", Build: with(failing(refused, 15, "a", "b"), daemon(func(p *facts.Pod) { p.Admitted = ruletest.At(-2) })), Now: 32},
		{Name: "a daemon's container restarts", Now: 32, Build: with(failing(refused, 15, "a", "b"), daemon(func(p *facts.Pod) { p.Stops = []facts.Stop{{Finished: ruletest.At(-1)}} }))},
		{Name: "no daemon has restarted", Build: with(failing(refused, 15, "a", "b"), daemon(func(*facts.Pod) {})), Now: 27, Want: ruletest.Lines("event CNIAddFailed since 0 a b")},
		{Name: "a third attempt fails", Build: with(failing(refused, 21, "a", "b")), Now: 21, Want: ruletest.Lines("event CNIAddFailed since 0 a b")},
		{
			Name: "a power cut has emptied the cached result", Now: 130, Want: ruletest.Lines("pod-event CNIAddFailed since 0 a"), Contains: []string{"after a power cut", "/var/lib/cni/results"},
			Build: with(failing(`failed to get network "pods" cached result: decoding version from network config: unexpected end of JSON input`, 120, "a")),
		},
		{Name: "it lasts", Build: with(failing(refused, 110, "a")), Now: 120, Want: ruletest.Lines("condition CNIAddFailed since 0 a")},
		{
			Name: "each attempt takes long to fail", Build: with(failing("Cilium API client timeout exceeded", 0, "a"), calling("ADD", 12)), Now: 24,
			Want: ruletest.Lines("event CNIAddFailed since 0 a"), Contains: []string{"its daemon does not answer"},
		},
		{Name: "the network is up", Now: 130, Build: with(failing(refused, 110, "a"), func(s *ruletest.Scene) {
			s.Sandboxes["uid-a"] = facts.SandboxState{HasCgroup: true, Running: 1, Network: facts.NetworkUp, Connected: ruletest.At(122)}
		})},
		{Name: "so it is with CRI-O, which starts no process", Now: 130, Build: with(failing(refused, 110, "a"), func(s *ruletest.Scene) {
			s.Sandboxes["uid-a"] = facts.SandboxState{HasCgroup: true, Network: facts.NetworkUp, Connected: ruletest.At(122)}
		})},
		{Name: "the errors have stopped, and nothing shows why", Build: with(failing(refused, 21, "a")), Now: 120},
		{Name: "only the cleanup is retried", Now: 21, Want: ruletest.Lines("event CNIAddFailed since 0 a"), Build: func(s *ruletest.Scene) {
			s.AtSandbox("a")
			s.Repeats(facts.Signal{Kind: facts.PodSyncFailed, Pod: ruletest.Ref("a"), Step: facts.KillPodSandbox, Error: delFailed + refused}, 0, 21)
		}},
		{Name: "after a reboot, the pod's directory is old", Now: 21, Want: ruletest.Lines("event CNIAddFailed since 0 a"), Build: with(failing(refused, 21, "a"), func(s *ruletest.Scene) {
			s.Mounts.Progress["uid-a"] = facts.PodProgress{}
		})},
		{Name: "a pod that ran has lost its sandbox", Now: 21, Want: ruletest.Lines("event CNIAddFailed since 0 a"), Build: with(failing(refused, 21, "a"), eachPod(func(p *facts.Pod) {
			p.State, p.Stopped, p.Next.Exited = facts.PodStarted, true, ruletest.Start
		}))},
	})
}

func TestOnlyTheNodesFaultRaisesPodNetworkProblem(t *testing.T) {
	const odd = "the controller said no"
	ofNode, ofPods := ruletest.Lines("condition CNIAddFailed since 0 a b"), ruletest.Lines("pod-event CNIAddFailed since 0 a", "pod-event CNIAddFailed since 0 b")
	ruletest.Run(t, []ruletest.Example{
		{Name: "two workloads have an unknown error", Build: with(failing(odd, 190, "a", "b")), Now: 200, Want: ofNode, Contains: []string{"whole node"}},
		{Name: "their errors differ", Build: with(failing(odd, 190, "a"), failing("no such policy", 190, "b")), Now: 200, Want: ofPods},
		{
			Name: "one workload has it", Build: with(failing(odd, 190, "a", "b"), eachPod(func(p *facts.Pod) { p.Controller = "Deployment/web" })), Now: 200,
			Want: ruletest.Lines("pod-event CNIAddFailed since 0 a b"), Contains: []string{"Nothing shows yet"},
		},
		{Name: "one tenant's pods have annotations", Build: with(failing(odd, 190, "a", "b"), annotated), Now: 200, Want: ofPods},
		{Name: "an annotation is echoed as a node's error", Build: with(failing(refused, 190, "a", "b"), usingMultus), Now: 200, Want: ofPods, Contains: []string{"Next: check " + multus}},
		{Name: "a sysctl's value imitates the plugin", Now: 200, Want: ruletest.Lines("pod-event PodStuck since 0 a"), Build: func(s *ruletest.Scene) {
			s.SandboxFails("a", `failed to create containerd task: failed to write "`+addFailed+refused+`"`, 0, 190)
		}},
		{
			Name: "Multus lacks their network", Build: with(failing("GetNetworkDelegates: failed getting the delegate", 190, "a", "b"), usingMultus), Now: 200, Want: ofPods,
			Contains: []string{"own spec", "NetworkAttachmentDefinition"},
		},
		{Name: "so may an unknown one be", Build: with(failing(refused, 190, "a", "b"), annotated), Now: 200, Want: ofPods},
		{Name: "annotated pods of two namespaces", Build: with(failing(refused, 190, "a", "b"), annotated, inTwoNamespaces), Now: 200, Want: ofNode},
		{Name: "another pod has got a network", Build: with(failing(refused, 190, "a", "b"), addedAt(60)), Now: 200, Want: ofPods, Contains: []string{"works for other pods"}},
		{Name: "one got it before", Build: with(failing(refused, 190, "a", "b"), addedAt(-1)), Now: 200, Want: ofNode},
		{Name: "one has recovered first", Build: with(failing(refused, 190, "a", "b"), addedAt(195)), Now: 200, Want: ofNode},
		{Name: "a plain pod fails too", Build: with(failing(refused, 190, "a"), usingMultus, failing(refused, 190, "b")), Now: 200, Want: ofNode},
		{Name: "with no cache, a status shows the other pod", Now: 200, Want: ofPods, Build: with(failing(refused, 190, "a", "b"), func(s *ruletest.Scene) {
			other := s.Pod("c")
			other.State, other.Admitted, s.CNI.HasCache = facts.PodStarted, ruletest.At(60), false
		})},
	})
}

func TestEachKindOfPluginError(t *testing.T) {
	var examples []ruletest.Example
	for text, parts := range map[string][]string{
		`failed to find plugin "calico" in path [/opt/cni/bin]`: {"the binary calico is missing from /opt/cni/bin", "put calico in /opt/cni/bin"},
		refused: {"calico fails to set up networks: its credentials have expired", "(kubectl logs --namespace shop calico-node-x)", "Evidence: " + refused},
		"dial unix /var/run/cilium/cilium.sock: connect: no such file or directory":                {"does not listen on /var/run/cilium/cilium.sock.", "kubectl logs"},
		"Error while dialing: dial tcp 127.0.0.1:50051: connect: connection refused":               {"does not listen on 127.0.0.1:50051."},
		"stat /var/lib/calico/nodename: no such file or directory":                                 {"has not written /var/lib/calico/nodename"},
		`failed to set bridge addr: "cni0" already has an IP address different from 10.244.1.1/24`: {"the bridge cni0 still has an old address, and not 10.244.1.1/24", "ip address show cni0"},
		"dial tcp 10.96.0.1:443: i/o timeout":                                                      {"cannot connect to 10.96.0.1:443"},
		`plugin type="portmap" failed (add): incompatible CNI versions`:                            {"plugin portmap", "cniVersion"},
	} {
		examples = append(examples, ruletest.Example{Name: text, Now: 21, Want: ruletest.Lines("event CNIAddFailed since 0 a"), Contains: parts, Build: with(failing(text, 21, "a"), func(s *ruletest.Scene) {
			daemon := s.Pod("calico-node-x")
			daemon.State, daemon.Controller, daemon.HostNetwork = facts.PodStarted, "DaemonSet/calico-node", true
		})})
	}
	ruletest.Run(t, examples)
}

// daemon adds the network plugin's pod, which has run for an hour unless edit says otherwise.
func daemon(edit func(*facts.Pod)) change {
	return func(s *ruletest.Scene) {
		pod := s.Pod("calico-node-x")
		pod.State, pod.Controller, pod.HostNetwork, pod.Admitted = facts.PodStarted, "DaemonSet/calico-node", true, ruletest.At(-3600)
		edit(pod)
	}
}

func TestARiskyStepComesOnlyWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"dial tcp 10.96.0.1:443: i/o timeout": "",
		refused:                               "restart-network-plugin kubectl delete pod --namespace shop calico-node-x",
		"cni0 already has an IP address different from 10.244.1.1/24": "delete-bridge ",
	} {
		s := ruletest.NewScene()
		failing(text, 21, "a")(s)
		daemon(func(*facts.Pod) {})(s)
		var got string
		for _, step := range diagnose.Diagnose(&s.Snapshot, ruletest.At(21)).Findings[0].Steps() {
			if step.Risk != "" {
				got += step.ID + " " + step.Command
			}
		}
		if got != want {
			t.Errorf("%s has the risky steps %q", text, got)
		}
	}
}

func TestAPluginHangsInAdd(t *testing.T) {
	waiting := func(s *ruletest.Scene) { s.AtSandbox("a") }
	timedOut := func(s *ruletest.Scene) { s.SandboxFails("a", "context deadline exceeded", 240, 240) }
	ruletest.Run(t, []ruletest.Example{
		{Name: "it is slow", Build: with(waiting, calling("ADD", 0)), Now: 24},
		{
			Name: "it hangs", Build: with(waiting, calling("ADD", 0)), Now: 30, Want: ruletest.Lines("event CNIAddFailed since 0 a"),
			Contains: []string{"bridge (pid 41) hangs in ADD, with its child host-local (pid 42)", "strace -f -p 41"},
		},
		{Name: "it queues behind calls that succeed", Build: with(waiting, calling("ADD", 0), addedAt(10)), Now: 59},
		{Name: "it alone hangs", Build: with(waiting, calling("ADD", 0), addedAt(10)), Now: 120, Want: ruletest.Lines("pod-event CNIAddFailed since 0 a")},
		{
			Name: "it hangs once another error is mended", Build: with(func(s *ruletest.Scene) { s.SandboxFails("a", "failed to get sandbox image", 0, 20) }, calling("ADD", 32)), Now: 62,
			Want: ruletest.Lines("event CNIAddFailed since 32 a"),
		},
		{Name: "it hangs again after the timeout", Build: with(timedOut, calling("ADD", 252)), Now: 262, Want: ruletest.Lines("condition CNIAddFailed since 0 a")},
	})

	s := ruletest.NewScene()
	timedOut(s)
	s.Reported.Since = map[string]time.Time{"CNIAddFailed": ruletest.Start}
	if f := diagnose.Diagnose(&s.Snapshot, ruletest.At(245)).Findings[0]; f.Reason != "CNIAddFailed" || f.Subject != "node" || !f.Tentative {
		t.Errorf("between two attempts, got %+v", f)
	}
}

func TestCNIAddFailedFromEvents(t *testing.T) {
	s := ruletest.NewScene()
	s.Pod("a")
	s.Cluster = &facts.Cluster{Scope: facts.OnePod}
	s.Events = []facts.PodEvent{{PodUID: "uid-a", Reason: "FailedCreatePodSandBox", Warning: true, Message: addFailed + refused, Time: ruletest.At(5)}}
	found := diagnose.Diagnose(&s.Snapshot, ruletest.At(20)).Evident()
	if len(found) != 1 || found[0].Reason != "CNIAddFailed" || found[0].Condition() != "" || !strings.Contains(found[0].Summary, "credentials") {
		t.Errorf("got %+v", found)
	}
}

func TestCNIAddFailedInASavedLog(t *testing.T) {
	ruletest.WantAnalyzed(t, `E0102 03:00:01.000000 64 log.go:32] "RunPodSandbox from runtime service failed" err="rpc error: code = Unknown desc = failed to setup network for sandbox \"4f\": plugin type=\"calico\" failed (add): Get \"https://10.96.0.1:443/apis\": dial tcp 10.96.0.1:443: i/o timeout"
E0102 03:00:01.000001 64 kuberuntime_sandbox.go:71] "Failed to create sandbox for pod" err="rpc error: code = Unknown desc = failed to setup network for sandbox \"4f\": plugin type=\"calico\" failed (add): Get \"https://10.96.0.1:443/apis\": dial tcp 10.96.0.1:443: i/o timeout" pod="shop/a"
E0102 03:00:02.000000 64 pod_workers.go:1324] "Error syncing pod, skipping" err="failed to \"KillPodSandbox\" for \"1\" with KillPodSandboxError: \"rpc error: code = Unknown desc = failed to destroy network for sandbox \\\"4f\\\": plugin type=\\\"calico\\\" failed (delete): dial tcp 10.96.0.1:443: i/o timeout\"" pod="shop/a" podUID="1"`,
		"CNIAddFailed", "calico", "cannot connect to 10.96.0.1:443")
	ruletest.WantAnalyzed(t, `Failed to create pod sandbox: rpc error: code = Unknown desc = failed to create pod network sandbox k8s_a_shop_1_0(4f): error adding pod shop_a to CNI network "cbr0": plugin type="flannel" failed (add): open /run/flannel/subnet.env: no such file or directory`,
		"CNIAddFailed", "flannel", "has not written /run/flannel/subnet.env")
	ruletest.WantAnalyzed(t, `E0102 03:00:01.000000 64 cni.go:364] Error adding shop_a/4f to network bridge/lab: failed to find plugin "bridge" in path [/opt/cni/bin]`,
		"CNIAddFailed", "the binary bridge is missing")
}
