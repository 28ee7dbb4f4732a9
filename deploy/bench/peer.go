//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

const (
	peerImage   = "registry.invalid/peer:lab"
	peerMetrics = "http://127.0.0.1:20257/metrics"
	// peerMarks counts the marks that the peer has read.
	peerMarks = `problem_counter{reason="Mark"}`
)

type peerRule struct {
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Pattern string `json:"pattern"`
}

// peerRules has one rule for each family of messages that the agent knows, and one for the marks.
// Each starts with fixed text and stays within a line, which is the kind that costs the peer least.
func peerRules() []peerRule {
	var rules []peerRule
	for _, rule := range [][2]string{
		{"VolumeOperationFailed", `Operation for .* failed\. No retries permitted until .*`},
		{"VolumeLookupFailed", `Error processing volume.*`},
		{"VolumeWaitTimedOut", `unmounted volumes=.*context deadline exceeded.*`},
		{"HeartbeatFailed", `Failed to update lease.*`},
		{"WatchFailed", `Failed to watch.*`},
		{"CertificateExpired", `The currently active client certificate has expired.*`},
		{"OrphanedPod", `rphaned pod .* found, but .*`},
		{"OwnershipSlow", `Setting volume ownership for .*`},
		{"RuntimeDown", `Container runtime sanity check failed.*`},
		{"PLEGUnhealthy", `PLEG is not healthy: .*`},
		{"NetworkNotReady", `Container runtime network not ready.*`},
		{"SandboxLost", `No ready sandbox for pod can be found.*`},
		{"CgroupDriverRefused", `expected cgroupsPath to be of format.*`},
		{"Mark", mark + `.*`},
	} {
		rules = append(rules, peerRule{Type: "temporary", Reason: rule[0], Pattern: rule[1]})
	}
	return rules
}

// peerConfig is that of its one monitor. It looks back as far as the agent does.
func peerConfig() ([]byte, error) {
	type plugin struct {
		Source string `json:"source"`
	}
	return json.Marshal(struct {
		Plugin       string     `json:"plugin"`
		PluginConfig plugin     `json:"pluginConfig"`
		LogPath      string     `json:"logPath"`
		Lookback     string     `json:"lookback"`
		BufferSize   int        `json:"bufferSize"`
		Source       string     `json:"source"`
		Rules        []peerRule `json:"rules"`
	}{"journald", plugin{"kubelet"}, "/var/log/journal", "10m", 1, "peer", peerRules()})
}

// startPeer runs it as a pod, so that like the agent it shares no page with another process.
func (n *node) startPeer(ctx context.Context) (*container, error) {
	say("Starting the peer")
	config, err := peerConfig()
	if err != nil {
		return nil, err
	}
	configMap, volume := n.ConfigMap("peer")
	configMap.Data = map[string]string{"kubelet.json": string(config)}
	account := &corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: configMap.ObjectMeta}

	pod := n.Pod("peer", volume)
	pod.Spec.HostNetwork, pod.Spec.ServiceAccountName = true, account.Name
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "log", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/log"}}})
	program := &pod.Spec.Containers[0]
	program.Image, program.Args = peerImage, []string{"--config.system-log-monitor=/data/kubelet.json", "--hostname-override=" + n.Name}
	program.VolumeMounts = append(program.VolumeMounts, corev1.VolumeMount{Name: "log", MountPath: "/var/log", ReadOnly: true})

	// Kubernetes comes with a role for it.
	if _, err := n.cluster.Kubectl(ctx, "create", "clusterrolebinding", "peer",
		"--clusterrole=system:node-problem-detector", "--serviceaccount="+n.Name+":"+account.Name); err != nil {
		return nil, err
	}
	if err := n.cluster.Create(ctx, configMap, account, pod); err != nil {
		return nil, err
	}
	var peer *container
	err = lab.Await(ctx, func(ctx context.Context) error {
		if err := n.cluster.Get(ctx, "/api/v1/namespaces/"+n.Name+"/pods/"+pod.Name, pod); err != nil {
			return err
		}
		if peer, err = findContainer(n.Host, *pod, peerMetrics); err == nil {
			_, err = peer.metric(ctx, peerMarks)
		}
		return err
	})
	if err != nil {
		output, _ := n.cluster.Kubectl(ctx, "logs", "--namespace="+n.Name, "--tail=5", pod.Name)
		return nil, fmt.Errorf("it must be a node-problem-detector with journald support: %w\n%s", err, output)
	}
	return peer, nil
}
