//go:build root && long

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fuse"
)

// statefulSetOf leaves its pods to the scheduler, and gives each a claim of the class.
func (n *node) statefulSetOf(name, class string, replicas int32) *appsv1.StatefulSet {
	meta, selector, template := n.templateOf(name, scratchVolume)
	template.Spec.NodeName, template.Spec.NodeSelector, template.Spec.Volumes = "", map[string]string{corev1.LabelHostname: n.Name}, nil
	claim := n.claimOfClass("data", class)
	return &appsv1.StatefulSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"}, ObjectMeta: meta,
		Spec: appsv1.StatefulSetSpec{
			Replicas: &replicas, Selector: selector, Template: template, ServiceName: name, PodManagementPolicy: appsv1.ParallelPodManagement,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: claim.Name}, Spec: claim.Spec}},
		},
	}
}

func (n *node) jobOf(name string, command ...string) *batchv1.Job {
	meta, _, template := n.templateOf(name, scratchVolume)
	template.Spec.RestartPolicy, template.Spec.Containers[0].Command = corev1.RestartPolicyNever, command
	return &batchv1.Job{TypeMeta: metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"}, ObjectMeta: meta, Spec: batchv1.JobSpec{Template: template, BackoffLimit: new(int32(0))}}
}

func TestThePluginSaysWhyAControllerCreatesNoPods(t *testing.T) {
	n, ctx := newNode(t, current, "refusals"), t.Context()
	n.kubectl("label", "namespace", n.Name, "lab="+n.Name)
	must(t, n.cluster.Create(ctx, n.deploymentOf("rolling", 1, scratchVolume), n.jobOf("done", "/bin/busybox", "true"), n.jobOf("fails", "/bin/busybox", "false")))
	n.awaitOutput(n.inNamespace("job/done"), "Job refusals/done is complete. Nothing of it is stuck.")
	n.awaitExplained("jobs.batch/fails", "PodStuck", "Job refusals/fails has failed", "exit code 1")
	n.awaitOutput(n.inNamespace("pods"), "Nothing is stuck", "1 failed pod")
	n.sleuth(0, n.inNamespace("pods")...)

	meta, selector, template := n.templateOf("hooked", scratchVolume)
	template.Spec.NodeName, template.Spec.NodeSelector = "", map[string]string{corev1.LabelHostname: n.Name}
	late := n.jobOf("late", "/bin/busybox", "sleep", "1000")
	late.Spec.ActiveDeadlineSeconds = new(int64(2))
	unranked := n.jobOf("unranked")
	unranked.Spec.Template.Spec.PriorityClassName = "absent"
	must(t, n.cluster.Create(ctx, late, unranked, n.webhookFor("hooked")))
	await(t, func(ctx context.Context) error { // The apiserver takes a moment to learn of the webhook.
		_, err := n.cluster.Control.RunWithInput(ctx, []byte(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "trial-", "labels": {"app": "hooked"}},
			"spec": {"containers": [{"name": "app", "image": "none"}]}}`), "kubectl", "create", "--raw=/api/v1/namespaces/"+n.Name+"/pods?dryRun=All", "--filename=-")
		return mentions(fmt.Sprint(err), "failed calling webhook")
	})
	must(t, n.cluster.Create(ctx, &appsv1.DaemonSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"}, ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template},
	}))
	n.awaitExplained("ds/hooked", "PodCreationFailed", "calls to the admission webhook absent.lab.invalid fail", "Owner: control plane")
	n.awaitExplained("job/unranked", "PodCreationFailed", "its PriorityClass absent does not exist")
	n.awaitExplained("job/late", "PodCreationFailed", "has failed (DeadlineExceeded)")

	n.kubectl("create", "quota", "tight", "--hard=pods=1,persistentvolumeclaims=0", "--namespace="+n.Name)
	await(t, func(ctx context.Context) error {
		out, err := n.cluster.Kubectl(ctx, "get", "quota", "tight", "--namespace="+n.Name, "--output=jsonpath=used {.status.used.pods}")
		return errors.Join(err, mentions(out, "used 1"))
	})
	// The old pod is Ready all through this rollout.
	n.kubectl("rollout", "restart", "deployment/rolling", "--namespace="+n.Name)
	must(t, n.cluster.Create(ctx, n.statefulSetOf("db", "refusals", 1)))
	n.awaitExplained("deploy/rolling", "PodCreationFailed", "ResourceQuota tight would be exceeded", "kubectl describe resourcequota --namespace refusals tight")
	n.awaitExplained("sts/db", "PodCreationFailed", "cannot create the claim for its next pod, because ResourceQuota tight would be exceeded")
	must(t, mentions(n.sleuth(1, n.inNamespace("pods")...), "refusals/rolling", "refusals/db", "The same holds up ", "DaemonSet refusals/hooked cannot", "Job refusals/unranked cannot"))
	n.awaitFindings([]string{"pods", "--selector=app=db"}, "PodCreationFailed 0")

	// The Events outlast their cause.
	n.kubectl("delete", "quota", "tight", "--namespace="+n.Name)
	n.awaitOutput(n.inNamespace("deploy/rolling"), "Nothing of it is stuck.")
	n.awaitFindings([]string{"sts/db"}, "VolumeClaimNotReady 1")

	if n.cluster.Release.Minor >= 25 {
		n.kubectl("label", "namespace", n.Name, "pod-security.kubernetes.io/enforce=restricted")
		n.kubectl("scale", "deployment/rolling", "--replicas=2", "--namespace="+n.Name)
		n.awaitExplained("deploy/rolling", "PodCreationFailed", "violates the namespace's Pod Security level restricted:latest")
	}
}

// webhookFor sends this namespace's pods with the label app=APP to a Service that does not exist.
func (n *node) webhookFor(app string) *admissionv1.ValidatingWebhookConfiguration {
	return &admissionv1.ValidatingWebhookConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: "admissionregistration.k8s.io/v1", Kind: "ValidatingWebhookConfiguration"}, ObjectMeta: metav1.ObjectMeta{Name: n.Name},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "absent.lab.invalid", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig:      admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: n.Name, Name: "absent"}},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"lab": n.Name}}, ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create}, Rule: admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}
}

func TestThePluginSaysWhyAClaimIsNotBound(t *testing.T) {
	n, ctx := newNode(t, current, "unbound"), t.Context()
	class := func(name, provisioner string, binding storagev1.VolumeBindingMode) *storagev1.StorageClass {
		class := cluster.StorageClass("unbound-"+name, binding)
		class.Provisioner = provisioner
		return class
	}
	unfit := n.claimOfClass("unfit", "")
	unfit.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"fits": "nothing"}}
	must(t, n.cluster.Create(ctx,
		class("silent", "absent.csi.invalid", storagev1.VolumeBindingImmediate), class("lazy", "absent.csi.invalid", storagev1.VolumeBindingWaitForFirstConsumer),
		class("failing", "kubernetes.io/absent", storagev1.VolumeBindingImmediate), cluster.StorageClass("unbound-local", storagev1.VolumeBindingWaitForFirstConsumer),
		// More claims than are read one by one.
		n.statefulSetOf("many", "unbound-silent", 25), n.statefulSetOf("lazy", "unbound-lazy", 1), n.statefulSetOf("typo", "unbound-typo", 2), n.statefulSetOf("local", "unbound-local", 1),
		n.claimOfClass("unused", "unbound-lazy"), n.claimOfClass("failing", "unbound-failing"), unfit))

	n.awaitExplained("pvc/failing", "VolumeClaimNotReady", "the provisioner kubernetes.io/absent of StorageClass unbound-failing fails", "no volume plugin matched", "Owner: storage")
	n.awaitExplained("persistentvolumeclaim/unfit", "VolumeClaimNotReady", "it has no StorageClass, and no PersistentVolume fits it")
	n.awaitExplained("sts/typo", "VolumeClaimNotReady", "its StorageClass unbound-typo does not exist")
	n.awaitExplained("pvc/data-local-0", "VolumeClaimNotReady", "StorageClass unbound-local makes no volumes")
	n.awaitExplained("sts/lazy", "VolumeClaimNotReady", "the provisioner absent.csi.invalid of StorageClass unbound-lazy has not answered")
	n.awaitExplained("pvc/data-many-0", "VolumeClaimNotReady", "the provisioner absent.csi.invalid of StorageClass unbound-silent has not answered")
	n.awaitFindings([]string{"pods"}, "VolumeClaimNotReady 25", "VolumeClaimNotReady 2", "VolumeClaimNotReady 1", "VolumeClaimNotReady 1")
	n.sleuth(1, n.inNamespace("pods")...)
	must(t, mentions(n.sleuth(0, n.inNamespace("pvc/unused")...), "only once the scheduler has found a node"))

	n.startPods(n.Pod("user", n.claimFrom(n.startDriver(), "kept", cluster.ClaimOptions{})))
	n.sleuth(0, n.inNamespace("pvc", "kept")...)
	n.sleuth(0, "pv/pv-unbound-kept")
	n.kubectl("delete", "pvc", "kept", "--wait=false", "--namespace="+n.Name)
	n.awaitExplained("pvc/kept", "VolumeClaimNotReady", "is being deleted. It stays until pod unbound/user is gone.")
}

func TestThePluginGroupsPodsAcrossNodes(t *testing.T) {
	n, ctx := newNode(t, current, "grouped"), t.Context()
	worker, err := n.cluster.AddWorker(ctx, "grouped-other")
	must(t, err)
	other := watchWorker(t, worker)
	other.awaitDaemonSet()
	driver := n.startDriver()
	must(t, driver.StartOn(ctx, worker))
	_, storage := n.startWriting("hung")
	shared := n.claimFrom(driver, "shared", cluster.ClaimOptions{})
	n.startPods(n.Pod("holder", shared))
	driver.FailStage("login to 192.0.2.7 failed: request 0f3a9c21 was refused")
	storage.Break(fuse.Fault{Hang: true})

	rival := n.Pod("rival", shared)
	rival.Spec.NodeName = other.Name
	must(t, n.cluster.Create(ctx, rival))
	for i, on := range []string{n.Name, other.Name} {
		pods := map[string]*corev1.Pod{"staged": n.Pod("", n.claimFrom(driver, fmt.Sprint("staged-", i), cluster.ClaimOptions{}))}
		for _, name := range []string{"image-a", "image-b", "crash"} {
			pods[name] = n.Pod("", scratchVolume)
		}
		pods["image-a"].Spec.Containers[0].Image, pods["image-b"].Spec.Containers[0].Image = "absent.invalid/a", "absent.invalid/b"
		pods["crash"].Spec.Containers[0].Command = []string{"/bin/busybox", "false"}
		for name, pod := range pods {
			pod.Name, pod.Spec.NodeName = fmt.Sprint(name, "-", i), on
			must(t, n.cluster.Create(ctx, pod))
		}
	}
	// The pod with the hung volume is Running and Ready.
	n.awaitFindings([]string{"pods"}, "MountHung 1", "VolumeAttachedElsewhere 1", "VolumeMountFailed 2", "PodStuck 2", "PodStuck 2", "PodStuck 2")
	must(t, mentions(n.sleuth(1, n.inNamespace("pods")...), "Nodes: grouped, grouped-other", "pod grouped/holder on node grouped had it first"))
	n.awaitOutput([]string{"pods", "--all-namespaces", "--output=wide"}, "grouped/staged-1", "in all namespaces")
}

func TestThePluginWithoutAgentsOrAccess(t *testing.T) {
	n, ctx := newWorker(t, bare, "agentless"), t.Context()
	broken := n.deploymentOf("broken", 2, scratchVolume)
	broken.Spec.Template.Spec.Containers[0].Image = "absent.invalid/app"
	must(t, n.cluster.Create(ctx, broken, n.deploymentOf("well", 1, scratchVolume), n.budgetFor("well", "well"), n.claimOfClass("data", "agentless-typo")))
	const noAgent = "The agent on agentless: no pod of it runs there"
	n.awaitFindings([]string{"pods"}, "PodStuck 2")
	n.awaitExplained("deploy/broken", "PodStuck", "absent.invalid/app", noAgent)
	n.awaitExplained("node/agentless", "DrainBlocked", "PodStuck: ", noAgent)

	tenant := n.newReader("agentless-tenant", "pods,events,persistentvolumeclaims,deployments.apps,replicasets.apps,poddisruptionbudgets.policy", n.Name)
	const noNodes = `cannot list resource "nodes"`
	n.awaitOutput(n.inNamespace("deploy/broken", tenant), "PodStuck: ", noNodes)
	n.awaitOutput(n.inNamespace("pods", "--all-namespaces", tenant), "2 stuck of 3 pods in namespace agentless", "Pods outside namespace agentless: ")
	n.awaitOutput(n.inNamespace("node", n.Name, tenant), "Node agentless cannot be read", "DrainBlocked: ", "PodStuck: ", noNodes)
	n.awaitOutput(n.inNamespace("pvc/data", tenant), "VolumeClaimNotReady: ", `"agentless-typo" not found`, "StorageClasses: ")
	n.sleuth(0, n.inNamespace("deploy/well", tenant)...)
	must(t, mentions(n.sleuth(2, n.inNamespace("pods", "--all-namespaces", "--selector=app=well", tenant)...), "cannot tell"))

	// The documented permissions are enough for all but the agents.
	reader := n.newReader("agentless-reader", pluginResources, "")
	for _, args := range [][]string{{"pods", "--all-namespaces"}, {"deploy/broken"}, {"node", n.Name}, {"pvc/data"}} {
		await(t, func(context.Context) error {
			report, err := sleuthJSON[pluginReport](n, n.inNamespace(append(args, reader)...)...)
			if all := strings.Join(report.Unseen, " "); len(report.Findings) == 0 || strings.Contains(all, "cannot list") || strings.Contains(all, "cannot get") {
				return errors.Join(err, fmt.Errorf("%q gives %+v", args, report))
			}
			return err
		})
	}

	for line, want := range map[string]string{"deploy/b": "deploy/broken", "deployment w": "well", "node agentl": "agentless", "pvc/": "pvc/data", "Deployments.apps b": "broken"} {
		out, err := n.cluster.Control.Run(ctx, append([]string{pluginBinary(), "__complete", "--namespace", n.Name}, strings.Fields(line)...)...)
		must(t, errors.Join(err, mentions(out, want+"\n:4\n")))
	}
}

func TestThePluginWatches(t *testing.T) {
	n, ctx := newNode(t, current, "followed"), t.Context()
	watch, err := n.cluster.Control.Spawn("followed", append([]string{pluginBinary()}, n.inNamespace("pods", "-w", "-o", "json")...)...)
	must(t, err)
	// want has the number of findings in each answer. The reason can change while the kubelet backs off.
	awaitCounts := func(want string) {
		await(t, func(context.Context) error {
			var counts []int
			for decoder := json.NewDecoder(strings.NewReader(watch.Output())); ; {
				var report pluginReport
				if err := decoder.Decode(&report); errors.Is(err, io.EOF) {
					break
				} else if err != nil {
					return err
				}
				counts = append(counts, len(report.Findings))
			}
			return mentions(fmt.Sprint(slices.Compact(counts)), want)
		})
	}
	awaitCounts("[0]")
	configMap, volume := n.ConfigMap("settings")
	must(t, n.cluster.Create(ctx, n.Pod("web", volume)))
	awaitCounts("[0 1]")
	must(t, n.cluster.Create(ctx, configMap))
	awaitCounts("[0 1 0]")
	if err := watch.Stop(syscall.SIGINT); err != nil {
		t.Errorf("the watch ended with %v, though its last answer had no finding", err)
	}
}
