//go:build root && long

package e2e

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/signing"
)

// It has a cluster of its own, since the other tests would see the Events on its Node.
func TestOnlyTheAgentsEventsAreANodesFindings(t *testing.T) {
	const reason = "FilesystemReadOnly"
	n := newNode(t, shared(currentVersion, true), "framed")
	must(t, n.startOnDisk("db").Fail())
	n.contradict("Node/"+n.Name, reason)
	n.wantOnlyTheAgents(reason, "nodes")

	// A Node that is registered anew has no key, until the agent sees the new kubelet.
	n.kubectl("annotate", "node", n.Name, signing.KeysAnnotation+"-")
	// Only the condition can still be trusted, and that does not say which pod it is about.
	must(t, mentions(n.sleuth(2, "pod", n.Name+"/db"), "the answer is signed with a key that the Node does not list", reason+": the node's condition says"))
	must(t, n.RestartKubelet(t.Context()))
	await(t, func(ctx context.Context) error {
		var node corev1.Node
		if err := n.cluster.Get(ctx, "/api/v1/nodes/"+n.Name, &node); node.Annotations[signing.KeysAnnotation] == "" {
			return errors.Join(err, errors.New("the Node lists no key"))
		}
		return wantAllSeen(sleuthJSON[pluginReport](n, "pod", n.Name+"/db"))
	})
}
