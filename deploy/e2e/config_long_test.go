//go:build root && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/loop"
)

const password = "hunter2-made-up"

// failToMountWithAPassword gives the pod db a mount option that ext4 refuses, and that the kubelet then logs.
func (n *node) failToMountWithAPassword() {
	n.t.Helper()
	ctx := n.t.Context()
	disk, err := loop.NewDisk(ctx, n.Host, "db")
	must(n.t, err)
	claim, err := n.Claim(ctx, "db", disk.Source(), "password="+password)
	must(n.t, err)
	must(n.t, n.cluster.Create(ctx, n.Pod("db", claim)))
	await(n.t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "sh", "-c", "journalctl --unit=kubelet --all | grep -q "+password)
		return err
	})
}

func (n *node) wantNoConditions(ctx context.Context) error {
	var node corev1.Node
	err := n.cluster.Get(ctx, "/api/v1/nodes/"+n.Name, &node)
	for _, condition := range node.Status.Conditions {
		if strings.HasSuffix(string(condition.Type), "Problem") {
			err = errors.Join(err, fmt.Errorf("the Node has %s", condition.Type))
		}
	}
	return err
}

func TestADryRunWritesNothing(t *testing.T) {
	n, ctx := newWorker(t, bare, "dry"), t.Context()
	agent := n.spawnAgent(append(n.agentArgs("dry", "system:masters"), "--dry-run")...)
	must(t, n.startOnDisk("db").Fail())
	awaitOutput(t, agent, `"would write"`, "/api/v1/nodes/dry/status", "/api/v1/namespaces/dry/events", `\"reason\":\"FilesystemReadOnly\"`)
	must(t, agent.Stop(syscall.SIGTERM))

	must(t, n.wantNoConditions(ctx))
	events, err := n.cluster.Kubectl(ctx, "get", "events", "--all-namespaces", "--field-selector=source=nodesleuth", "--output=jsonpath={.items[*].source.host}")
	if err != nil || strings.Contains(" "+events+" ", " dry ") {
		t.Errorf("there are Events from %q: %v", events, err)
	}
}

func TestAConfigFileAndAPasswordInAMountOption(t *testing.T) {
	const config = `
eventsOnly: true
probes: {disable: [ebpf, accessReviews, mountCalls, kernelLog, rbd, storageLookups]}
reasons:
  VolumeSourceMissing: {enabled: false}
logRules:
  - {reason: BadOption, pattern: 'password=', message: a mount has an odd option, clearAfter: 30s}
`
	const reason = "VolumeMountFailed"
	n, ctx := newWorker(t, bare, "tuned"), t.Context()
	args := n.agentArgs("tuned", "system:masters")
	plain := n.spawnAgent(args...)
	n.awaitHealthy()
	must(t, plain.Stop(syscall.SIGTERM))

	_, err := n.Run(ctx, "sh", "-c", `printf %s "$0" >/run/config.yaml`, config)
	must(t, err)
	agent := n.spawnAgent(append(args, "--config=/run/config.yaml")...)
	await(t, n.wantNoConditions)

	_, absent := n.ConfigMap("absent")
	must(t, n.cluster.Create(ctx, n.Pod("typo", absent)))
	n.failToMountWithAPassword()
	own := said(n.awaitEvent("Node/tuned", "BadOption"))
	must(t, mentions(own, "a mount has an odd option.", "password=REDACTED"))
	outputs := map[string]string{"the rule's Event": own, "the Node's Event": said(n.awaitEvent("Node/tuned", string(reason))), "the pod's Event": said(n.awaitEvent("Pod/db", string(reason)))}
	for name, address := range map[string]string{"the metrics": "127.0.0.1:20262/metrics", "the state": "127.0.0.1:20261/v1/node"} {
		outputs[name], err = n.Run(ctx, "/bin/busybox", "wget", "-Y", "off", "-qO-", "http://"+address)
		must(t, err)
		must(t, mentions(outputs[name], "BadOption", string(reason)))
	}

	n.deletePods("db", "typo")
	await(t, func(ctx context.Context) error {
		events, err := n.events(ctx)
		if resolved := events["Node/tuned Resolved"]; len(resolved) < 2 {
			return errors.Join(err, fmt.Errorf("only %d findings have ended", len(resolved)))
		}
		if got := events["Pod/typo "+"VolumeSourceMissing"]; len(got) > 0 {
			t.Errorf("a reason that is off gave %+v", got)
		}
		return nil
	})
	must(t, n.wantNoConditions(ctx))

	outputs["the log"] = agent.Output()
	must(t, mentions(outputs["the log"], "password=REDACTED", "probe is off"))
	for where, text := range outputs {
		if strings.Contains(text, password) {
			t.Errorf("the password is in %s: %s", where, text)
		}
	}
	if strings.Contains(outputs["the log"], `"level":"error"`) {
		t.Errorf("the agent logged an error:\n%s", outputs["the log"])
	}
}
