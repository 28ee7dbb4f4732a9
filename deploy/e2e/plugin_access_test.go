//go:build root

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// pluginResources are those that docs/install.md asks for.
const pluginResources = "namespaces,pods,nodes,events,persistentvolumeclaims,persistentvolumes,volumeattachments,storageclasses,csidrivers,leases,poddisruptionbudgets," +
	"deployments.apps,replicasets.apps,statefulsets.apps,daemonsets.apps,jobs.batch"

func (n *node) kubectl(args ...string) {
	n.t.Helper()
	_, err := n.cluster.Kubectl(n.t.Context(), args...)
	must(n.t, err)
}

// newReader makes a user who may get and list the resources, in one namespace or, if that is empty, in all. It returns the flag for that user.
func (n *node) newReader(user, resources, namespace string) (flag string) {
	n.t.Helper()
	n.kubectl("create", "clusterrole", user, "--verb=get,list", "--resource="+resources)
	if namespace == "" {
		n.kubectl("create", "clusterrolebinding", user, "--clusterrole="+user, "--user="+user)
	} else {
		n.kubectl("create", "rolebinding", user, "--clusterrole="+user, "--user="+user, "--namespace="+namespace)
	}
	path, err := n.cluster.Kubeconfig(user)
	must(n.t, err)
	return "--kubeconfig=" + path
}

func (n *node) bindAgentRole(user string) {
	n.t.Helper()
	n.kubectl("create", "rolebinding", user, "--role=nodesleuth-reader", "--user="+user, "--namespace=nodesleuth")
}

// awaitOutput retries, because the apiserver takes a moment to learn of a new role binding.
func (n *node) awaitOutput(args []string, parts ...string) {
	n.t.Helper()
	var out string
	await(n.t, func(context.Context) error {
		out, _ = n.trySleuth(args...)
		return mentions(out, parts...)
	})
	n.t.Logf("$ kubectl sleuth %s\n%s", strings.Join(args, " "), out)
}

func (n *node) admitsOnlyWithTheRole(stuckPod string) {
	user := n.Name + "-reader"
	args := []string{"pod", n.Name + "/" + stuckPod, n.newReader(user, pluginResources, "")}
	n.awaitOutput(args, "BROKEN", "Could not see:", "The agent on "+n.Name, `"pods/portforward"`, "Role nodesleuth-reader")
	n.bindAgentRole(user)
	await(n.t, func(context.Context) error { return wantAllSeen(sleuthJSON[pluginReport](n, args...)) })
}

// releasesOnlyWithFullAccess checks a volume that the node has released, as users who each lack one permission.
func (n *node) releasesOnlyWithFullAccess(volume string) {
	reader := n.newReader(n.Name+"-reader", pluginResources, "")
	n.awaitOutput([]string{"volume", volume, reader}, "Verdict on "+n.Name+": UNKNOWN", `"pods/portforward"`)
	n.bindAgentRole(n.Name + "-reader")
	n.awaitVerdictFor([]string{reader}, volume, n.Name, api.Released)
	for resource, doubt := range map[string][]string{
		"pods":  {"The agent finds no use of it", "The pods could not be read"},
		"nodes": {"the answer cannot be verified", "The Node could not be read"},
	} {
		user := n.Name + "-no-" + resource
		flag := n.newReader(user, strings.Replace(pluginResources, resource+",", "", 1), "")
		n.bindAgentRole(user)
		n.awaitVerdictFor([]string{flag}, volume, n.Name, api.Unknown, doubt...)
	}
}

// explainsToATenant checks a user who can read the agent's Events, but not the Node that would verify them.
func (n *node) explainsToATenant(namespace, pod string, reason diagnose.Reason) {
	tenant := n.newReader(n.Name+"-tenant", "pods,events,persistentvolumeclaims", namespace)
	n.awaitOutput([]string{"pod", pod, "--namespace=" + namespace, tenant},
		`cannot be checked without its Node. It says: "`+string(reason)+": Volume pv-casualty-db is still attached", "Could not see:", "PersistentVolumes: ", "The agent on "+n.Name)
	must(n.t, mentions(n.sleuth(2, "nodes", tenant), `cannot list resource "nodes"`))
}

// completesNames goes through kubectl, which completes a plugin's arguments from 1.26.
func (n *node) completesNames(pod string) {
	dir := n.t.TempDir()
	completer := filepath.Join(dir, "kubectl_complete-sleuth")
	must(n.t, os.Symlink(pluginBinary(), completer))
	must(n.t, os.Symlink(pluginBinary(), filepath.Join(dir, "kubectl-sleuth")))
	command := "kubectl __complete sleuth"
	if minorOf(n.t, currentVersion()) < 26 {
		command = completer
	}
	out, err := n.cluster.Control.Run(n.t.Context(), "sh", "-c", `PATH=$0:$PATH; `+command+` pod --namespace "$1" "$2"`, dir, n.Name, pod[:2])
	must(n.t, err)
	must(n.t, mentions(out, pod+"\n:4\n"))
}
