//go:build root && scale

package scale

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

const (
	manifest = "../nodesleuth.yaml"
	// agentName is that of the manifest's namespace and service account.
	agentName = "nodesleuth"
	tenants   = "clients"
	// nodeIP is one of the control plane's own.
	nodeIP = cluster.FloatingIP
)

// fleet is the control plane and its nodes.
type fleet struct {
	*cluster.Fleet
	// admin is a client of the first apiserver, for the core API group.
	admin  *rest.RESTClient
	nodes  []*node
	binary string
	audit  audit
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// each calls do for every number below count, several at a time.
func each(count int, do func(i int) error) error {
	var calls errgroup.Group
	calls.SetLimit(16)
	for i := range count {
		calls.Go(func() error { return do(i) })
	}
	return calls.Wait()
}

// newEmptyFleet has one apiserver, the Nodes, and no tenant's pod.
func newEmptyFleet(t *testing.T) *fleet {
	t.Helper()
	ctx := t.Context()
	must(t, install.Base(ctx, os.Stdout))
	release, err := install.FindRelease(ctx, *version, os.Stdout)
	must(t, err)
	c := &fleet{binary: buildAgent(t), audit: audit{byID: map[string]request{}}}
	c.Fleet, err = cluster.StartFleet(ctx, release, io.Discard)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	c.admin, err = clientFor(c.ConfigFor(0))
	must(t, err)

	roles, err := filepath.Abs(cluster.ManifestFor(manifest, release.Minor))
	must(t, err)
	_, err = c.Kubectl(ctx, "apply", "--filename", roles)
	must(t, err)
	must(t, c.create(ctx, "namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenants}}))
	must(t, c.create(ctx, "serviceaccounts", &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: "default"}}))
	for i := range *agents {
		c.nodes = append(c.nodes, &node{name: fmt.Sprintf("node-%03d", i), root: t.TempDir()})
	}
	must(t, each(*agents, func(i int) error { return c.addNode(ctx, c.nodes[i]) }))
	return c
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	c, ctx := newEmptyFleet(t), t.Context()
	must(t, each(*pods, func(i int) error {
		name := fmt.Sprint("steady-", i)
		return c.runPod(ctx, newPod(name, c.nodes[i%*agents].name, name))
	}))
	t.Logf("created %d Nodes and %d pods", *agents, *pods)

	must(t, c.StartAPIServers(ctx))
	must(t, lab.Await(ctx, c.listsEveryAPIServer))
	return c
}

func clientFor(config *rest.Config) (*rest.RESTClient, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), authenticationv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion, config.ContentType = "/api", &corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf
	config.NegotiatedSerializer, config.WarningHandler = serializer.NewCodecFactory(scheme).WithoutConversion(), rest.NoWarnings{}
	return rest.RESTClientFor(config)
}

func (c *fleet) listsEveryAPIServer(ctx context.Context) error {
	var endpoints corev1.Endpoints //nolint:staticcheck // It is what the agent reads.
	if err := c.Get(ctx, "/api/v1/namespaces/default/endpoints/kubernetes", &endpoints); err != nil {
		return err
	}
	if len(endpoints.Subsets) != 1 || len(endpoints.Subsets[0].Addresses) != cluster.FleetSize {
		return fmt.Errorf("the endpoints are %v", endpoints.Subsets)
	}
	return nil
}

type object interface {
	runtime.Object
	metav1.Object
}

// create and putStatus try again, as a small machine is saturated at times.
func (c *fleet) create(ctx context.Context, resource string, o object) error {
	return lab.Await(ctx, func(ctx context.Context) error {
		err := c.admin.Post().NamespaceIfScoped(o.GetNamespace(), o.GetNamespace() != "").Resource(resource).Body(o).Do(ctx).Into(o)
		if apierrors.IsAlreadyExists(err) { // An earlier try landed after all.
			return c.admin.Get().NamespaceIfScoped(o.GetNamespace(), o.GetNamespace() != "").Resource(resource).Name(o.GetName()).Do(ctx).Into(o)
		}
		return err
	})
}

func (c *fleet) putStatus(ctx context.Context, resource string, o object) error {
	o.SetResourceVersion("")
	return lab.Await(ctx, func(ctx context.Context) error {
		return c.admin.Put().Namespace(o.GetNamespace()).Resource(resource).Name(o.GetName()).SubResource("status").Body(o).Do(ctx).Into(o)
	})
}

// addNode makes the Node, its agent's pod and host, and the claims of the pods that will wait there.
func (c *fleet) addNode(ctx context.Context, n *node) error {
	ready := corev1.NodeStatus{
		Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeIP}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: kubeletPort}},
	}
	if err := c.create(ctx, "nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name}, Status: ready}); err != nil {
		return err
	}
	for claim := range refusedPods + 1 {
		if err := c.addClaim(ctx, n.claim(claim)); err != nil {
			return err
		}
	}
	token, err := c.agentToken(ctx, n.name)
	if err != nil {
		return err
	}
	return n.writeHost(c.ConfigFor(0).CAFile, token)
}

// agentToken is bound to a pod that has the node's name. The audit log and the admission policy go by that pod.
func (c *fleet) agentToken(ctx context.Context, node string) (string, error) {
	pod := newPod(node, node, "none")
	pod.Namespace, pod.Spec.ServiceAccountName, pod.Labels["app.kubernetes.io/name"] = agentName, agentName, agentName
	if err := c.runPod(ctx, pod); err != nil {
		return "", err
	}
	request := &authenticationv1.TokenRequest{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
		Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: new(int64(24 * 60 * 60)),
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		},
	}
	err := c.admin.Post().Namespace(agentName).Resource("serviceaccounts").Name(agentName).SubResource("token").Body(request).Do(ctx).Into(request)
	return request.Status.Token, err
}

func newVolumeAndClaim(name string) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: tenants, Name: name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "rbd.csi.invalid", VolumeHandle: name}},
	}}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}, VolumeName: name,
	}}
	return volume, claim
}

// addClaim binds it to a CSI volume, which nothing attaches.
func (c *fleet) addClaim(ctx context.Context, name string) error {
	volume, claim := newVolumeAndClaim(name)
	if err := errors.Join(c.create(ctx, "persistentvolumes", volume), c.create(ctx, "persistentvolumeclaims", claim)); err != nil {
		return err
	}
	claim.Status.Phase = corev1.ClaimBound
	return c.putStatus(ctx, "persistentvolumeclaims", claim)
}

func newPod(name, node, claim string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName: node,
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
			}}},
			Containers: []corev1.Container{{Name: "app", Image: "registry.invalid/app", VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
		},
	}
}

func (c *fleet) runPod(ctx context.Context, pod *corev1.Pod) error {
	if err := c.create(ctx, "pods", pod); err != nil {
		return err
	}
	return c.markRunning(ctx, pod)
}

func (c *fleet) markRunning(ctx context.Context, pod *corev1.Pod) error {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	pod.Status.Phase, pod.Status.ContainerStatuses = corev1.PodRunning, []corev1.ContainerStatus{{Name: "app", Ready: true, State: running}}
	pod.Status.Conditions = nil
	for _, name := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: name, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()})
	}
	return c.putStatus(ctx, "pods", pod)
}

// conditions reads one of the agents' conditions from every Node that has it.
func (c *fleet) conditions(ctx context.Context, name diagnose.Condition) (map[string]corev1.NodeCondition, error) {
	var nodes corev1.NodeList
	err := c.admin.Get().Resource("nodes").Param("resourceVersion", "0").Do(ctx).Into(&nodes)
	byNode := map[string]corev1.NodeCondition{}
	for _, node := range nodes.Items {
		for _, condition := range node.Status.Conditions {
			if string(condition.Type) == string(name) {
				byNode[node.Name] = condition
			}
		}
	}
	return byNode, err
}

// awaitAll waits until every Node has the status for each of the conditions.
func (c *fleet) awaitAll(t *testing.T, want corev1.ConditionStatus, names ...diagnose.Condition) {
	t.Helper()
	for _, name := range names {
		must(t, lab.Await(t.Context(), func(ctx context.Context) error {
			byNode, err := c.conditions(ctx, name)
			for _, n := range c.nodes {
				if got := byNode[n.name]; err == nil && got.Status != want {
					return fmt.Errorf("%s of %s is not %s: %+v\nIts agent logged:\n%s", name, n.name, want, got, n.agent.Output())
				}
			}
			return err
		}))
	}
}

func (c *fleet) countPods(t *testing.T) int64 {
	t.Helper()
	var first corev1.PodList
	must(t, c.admin.Get().Resource("pods").Param("limit", "1").Do(t.Context()).Into(&first))
	if first.RemainingItemCount == nil {
		t.Fatal("the apiserver does not say how many pods it has")
	}
	return 1 + *first.RemainingItemCount
}

// podsReadFromEtcd is how many pods an apiserver has fetched for lists since it started.
func (c *fleet) podsReadFromEtcd(t *testing.T, server int) float64 {
	t.Helper()
	client, err := clientFor(c.ConfigFor(server))
	must(t, err)
	metrics, err := client.Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(t.Context())
	must(t, err)
	found := fetchedPods.FindSubmatch(metrics)
	if found == nil {
		t.Fatalf("apiserver %d has no metric that matches %s", server, fetchedPods)
	}
	count, err := strconv.ParseFloat(string(found[1]), 64)
	must(t, err)
	return count
}

var fetchedPods = regexp.MustCompile(`(?m)^apiserver_storage_list_fetched_objects_total\{.*resource="pods".*\} (\S+)$`)
