//go:build root && long

package e2e

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// The planted values look like ordinary words, so that no rule of redaction would hide one that was copied.
const (
	plantedValue    = "plantedvalue"
	plantedVariable = "plantedvariable"
	plantedArgument = "plantedargument"
	plantedPublish  = "plantedpublish"
	plantedNote     = "plantednote"
	plantedOutput   = "plantedoutput"
)

// plantSecrets starts pods that run, crash and cannot start, each with all that a pod can hide, and has the kubelet log a token.
func (n *node) plantSecrets() (planted []string) {
	t, ctx := n.t, n.t.Context()
	secret := func(name, value string) *corev1.Secret {
		return &corev1.Secret{TypeMeta: cluster.CoreType("Secret"), ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: name}, StringData: map[string]string{"word": value}}
	}
	must(t, n.cluster.Create(ctx, secret("login", plantedValue), secret("publish", plantedPublish)))
	driver := n.startDriver()
	inline := driver.Inline()
	inline.CSI.NodePublishSecretRef, inline.CSI.VolumeAttributes = &corev1.LocalObjectReference{Name: "publish"}, map[string]string{"note": plantedNote}
	pod := func(name, commands string) *corev1.Pod {
		pod := n.script(n.Name, name, commands)
		pod.Annotations = map[string]string{"note": plantedNote}
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "data", VolumeSource: inline}, {Name: "login", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "login"}}},
		}
		app := &pod.Spec.Containers[0]
		app.VolumeMounts, app.Args = append(app.VolumeMounts, corev1.VolumeMount{Name: "login", MountPath: "/login"}), []string{plantedArgument}
		app.Env = []corev1.EnvVar{{Name: "NAME", Value: plantedVariable}, {Name: "HOST", ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "login"}, Key: "word"},
		}}}
		app.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
		app.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/busybox", "echo", plantedArgument}}}}
		app.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/busybox", "sh", "-c", "echo $NAME $HOST " + plantedArgument + "; false"}}}}
		return pod
	}
	unstartable, unconfigured, hooked := pod("unstartable", ""), pod("unconfigured", ""), pod("hooked", serveForever)
	unstartable.Spec.Containers[0].Command = []string{"/absent", plantedArgument}
	unconfigured.Spec.Containers[0].Env[1].ValueFrom.SecretKeyRef.Key = "absent"
	hooked.Spec.Containers[0].Lifecycle.PostStart = &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/busybox", "sh", "-c", "echo $NAME $HOST " + plantedArgument + " >&2; false"}}}
	must(t, n.cluster.Create(ctx, pod("runs", serveForever), pod("crashes", "echo "+plantedOutput+" $NAME $HOST; exit 1"), unstartable, unconfigured, hooked))
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "runs"))

	token := strings.TrimSpace(n.shell("cat /var/lib/kubelet/pods/*/volumes/*/*/token | head -c 300"))
	driver.FailStage("the server refuses " + token + " for this share")
	must(t, n.cluster.Create(ctx, n.Pod("staged", n.claimFrom(driver, "staged", cluster.ClaimOptions{}))))
	n.failToMountWithAPassword()
	// The kubelet's own log does have these.
	await(t, func(context.Context) error {
		return mentions(n.shell("journalctl --unit=kubelet --all --output=cat"), token, password, plantedArgument)
	})

	planted = []string{plantedValue, plantedVariable, plantedArgument, plantedPublish, plantedNote, plantedOutput, password}
	for _, value := range planted {
		planted = append(planted, strings.TrimRight(base64.StdEncoding.EncodeToString([]byte(value)), "="))
	}
	credentials, err := os.ReadFile(n.cluster.PEM(n.User()))
	must(t, err)
	for block, rest := pem.Decode(credentials); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(block.Type, "PRIVATE KEY") {
			return append(planted, base64.StdEncoding.EncodeToString(block.Bytes)[64:96], "PRIVATE KEY", token[:30], token[len(token)-30:])
		}
	}
	t.Fatal("the kubelet has no key")
	return nil
}

func TestABundleHoldsNoSecret(t *testing.T) { onEachVersion(t, testABundleHoldsNoSecret) }

func testABundleHoldsNoSecret(t *testing.T, in sharedCluster) {
	n := newNode(t, in, "planted")
	planted := n.plantSecrets()
	for _, pod := range []string{"db", "staged", "crashes", "unstartable", "unconfigured", "hooked"} {
		n.awaitInFile(`"pool"`, `"planted/`+pod+`"`)
	}
	kubeconfig, err := n.cluster.Kubeconfig("planter", "system:masters")
	must(t, err)
	fromAgent := n.bundleByPlugin()
	keepSample(t, fromAgent, "agent.tar.gz")
	fromAPI := n.t.TempDir() + "/api.tar.gz"
	n.sleuth(0, "bundle", "--node", n.Name, "--output-file", fromAPI, "--agent-namespace=elsewhere")
	bundles := map[api.BundleSource]string{api.FromAgent: fromAgent, api.FromAPI: fromAPI, api.FromCheck: n.bundleOnHost("--state-port=0", "--kubeconfig", kubeconfig)}
	texts := map[string]string{historyFile: n.shell("cat " + historyFile)}
	for source, path := range bundles {
		members := membersOf(t, path)
		must(t, mentions(members["nodesleuth-bundle.json"], `"source": "`+string(source)))
		must(t, mentions(members["history.json"], "planted/db", "planted/staged", "the server refuses REDACTED for this share"))
		if source != api.FromAPI {
			must(t, mentions(members["facts.json"], `"login"`, "unstartable", "the server refuses REDACTED"))
			must(t, mentions(members["log.txt"], "pod planted/unconfigured", "the server refuses REDACTED"))
		}
		for name, content := range members {
			texts[string(source)+": "+name] = content
		}
	}
	for where, text := range texts {
		for _, secret := range planted {
			if at := strings.Index(text, secret); at >= 0 {
				t.Errorf("%s has %s: %s", where, secret, text[max(0, at-200):min(len(text), at+100)])
			}
		}
	}
	n.replay(fromAgent, api.FromAgent, 1)
	n.replay(bundles[api.FromCheck], api.FromCheck, 1)
}

func TestABundleReplaysWithItsAgentsConfig(t *testing.T) {
	const config = `
reasons:
  VolumeSourceMissing: {enabled: false}
  VolumeMountFailed: {eventsOnly: true, eventAfter: 3s}
logRules:
  - {reason: BadOption, pattern: 'password=', message: a mount has an odd option, next: ask its owner}
`
	n := newWorker(t, bare, "configured")
	n.shell(`printf %s "$1" >/run/config.yaml`, config)
	n.spawnAgent(append(n.agentArgs("configured", "system:masters"), "--config=/run/config.yaml")...)
	_, absent := n.ConfigMap("absent")
	must(t, n.cluster.Create(t.Context(), n.Pod("typo", absent)))
	n.failToMountWithAPassword()
	n.awaitEvent("Node/"+n.Name, "BadOption")
	n.awaitEvent("Node/"+n.Name, "VolumeMountFailed")
	n.awaitInFile(`"pool"`, "BadOption")
	path := n.bundleOnHost()
	keepSample(t, path, "configured.tar.gz")
	if first := n.replay(path, api.FromAgent, 1, "VolumeMountFailed", "BadOption").Findings[0]; first.Condition != "" {
		t.Errorf("got %+v", first)
	}
	must(t, mentions(membersOf(t, path)["log.txt"], `configmap "absent" not found`, "log rule BadOption"))
}
