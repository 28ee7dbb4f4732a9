package objects

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func convert(t *testing.T, manifest string) facts.Pod {
	t.Helper()
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(manifest), &pod); err != nil {
		t.Fatal(err)
	}
	return PodOnNode(&pod, time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC))
}

func TestState(t *testing.T) {
	const withInit = "spec: {initContainers: [{name: i}]}\n"
	for manifest, want := range map[string]facts.PodState{
		`status: {}`: facts.PodCreating,
		`status: {containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]}`:                                                facts.PodCreating,
		`status: {containerStatuses: [{state: {waiting: {reason: CreateContainerConfigError}}}]}`:                                       facts.PodConfiguring,
		`status: {containerStatuses: [{state: {waiting: {reason: ImagePullBackOff}}}, {state: {running: {}}}]}`:                         facts.PodStarted,
		`status: {containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]}`:                                                 facts.PodStarted,
		`status: {containerStatuses: [{state: {terminated: {exitCode: 1, finishedAt: "2030-01-02T01:00:00Z"}}}]}`:                       facts.PodStarted,
		`status: {containerStatuses: [{state: {terminated: {exitCode: 1, finishedAt: "2030-01-01T23:00:00Z"}}}]}`:                       facts.PodCreating,
		`status: {phase: Running, containerStatuses: [{state: {terminated: {reason: Unknown, exitCode: 255}}}]}`:                        facts.PodCreating,
		withInit + `status: {initContainerStatuses: [{name: i, state: {running: {}}}]}`:                                                 facts.PodStarted,
		withInit + `status: {initContainerStatuses: [{name: i, state: {terminated: {}}}], containerStatuses: [{state: {waiting: {}}}]}`: facts.PodCreating,
		`metadata: {deletionTimestamp: "2030-01-02T03:04:05Z"}`:                                                                         facts.PodLeaving,
		`status: {phase: Succeeded}`: facts.PodFinished,
	} {
		if got := convert(t, manifest).State; got != want {
			t.Errorf("got state %d, want %d, for %s", got, want, manifest)
		}
	}
}

func TestNeeds(t *testing.T) {
	got := convert(t, `
metadata: {namespace: shop, name: cart, uid: u1}
spec:
  nodeName: n1
  serviceAccountName: app
  imagePullSecrets: [{name: pull}]
  initContainers: [{envFrom: [{secretRef: {name: pull}}, {configMapRef: {name: env}}], volumeMounts: [{name: api}]}]
  containers: [{env: [{name: A, value: a}, {name: B, valueFrom: {secretKeyRef: {name: b}}}], volumeDevices: [{name: data}], volumeMounts: [{name: scratch}]}]
  ephemeralContainers: [{envFrom: [{secretRef: {name: debug}}], volumeMounts: [{name: tls}]}]
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: db}}
    - {name: scratch, ephemeral: {}}
    - {name: tls, secret: {secretName: tls}}
    - {name: api, projected: {sources: [{serviceAccountToken: {path: t}}, {configMap: {name: ca}}]}}
    - {name: tmp, csi: {driver: vault}}`)
	in := func(resource facts.Resource, name string) facts.Object {
		return facts.Object{Resource: resource, Namespace: "shop", Name: name}
	}
	want := facts.Pod{
		PodRef: facts.PodRef{Namespace: "shop", Name: "cart", UID: "u1"}, DirUID: "u1",
		Needs: []facts.Object{in(facts.Secrets, "pull"), in(facts.ConfigMaps, "env"), in(facts.Secrets, "b")},
		Volumes: []facts.Volume{
			{Name: "data", Claim: "db", Needs: []facts.Object{in(facts.Claims, "db")}},
			{Name: "scratch", Claim: "cart-scratch", Needs: []facts.Object{in(facts.Claims, "cart-scratch")}},
			{Name: "tls", Needs: []facts.Object{in(facts.Secrets, "tls")}},
			{Name: "api", Needs: []facts.Object{in(facts.ServiceAccounts, "app"), in(facts.ConfigMaps, "ca")}},
			{Name: "tmp", Driver: "vault", Unused: true},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestMirrorPodDirectory(t *testing.T) {
	for annotation, want := range map[string]string{"0a1b": "0a1b", "../../etc": "u1"} {
		got := convert(t, `metadata: {uid: u1, annotations: {kubernetes.io/config.mirror: "`+annotation+`"}}`)
		if !got.Mirror || got.DirUID != want {
			t.Errorf("got %+v, want the directory %s", got, want)
		}
	}
}

func TestAPodThatNeverRanHasNotStopped(t *testing.T) {
	waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}
	ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
	for name, test := range map[string]struct {
		statuses []corev1.ContainerStatus
		want     bool
	}{
		"no status":      {},
		"creating":       {statuses: []corev1.ContainerStatus{{State: waiting}}},
		"one still runs": {statuses: []corev1.ContainerStatus{{State: ended}, {State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}},
		"ended":          {statuses: []corev1.ContainerStatus{{State: ended}}, want: true},
		"backing off":    {statuses: []corev1.ContainerStatus{{State: waiting, LastTerminationState: ended}}, want: true},
	} {
		if got := hasStopped(&corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: test.statuses}}); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
