//go:build root && long

package e2e

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// A real kubelet takes the name, the unit and the files of each program that embeds one.
func TestEmbeddedKubelets(t *testing.T) {
	n := newNode(t, current, "embedded")
	const kubeconfig = `for arg; do case $arg in --kubeconfig=*) kubeconfig=${arg#*=}; esac; done; `

	// The agent reads no flags of k3s, so it must find this root by the kubelet's socket.
	n.shell(`mkdir /var/lib/k3s-root; mount --rbind /var/lib/kubelet /var/lib/k3s-root`)
	k3s := n.standIn("start-k3s", kubeconfig+`
		mkdir -p /var/lib/rancher/k3s/agent; cp $kubeconfig /var/lib/rancher/k3s/agent/kubelet.kubeconfig
		ln -s $(command -v kubelet) /run/k3s-agent
		exec -a 'k3s agent' /run/k3s-agent "$@" --root-dir=/var/lib/k3s-root`)
	must(t, n.RelaunchKubelet("k3s-agent", "systemd-cat", "--identifier=k3s", k3s))
	n.awaitAgentLog(`"unit":"k3s-agent.service","dir":"/var/lib/k3s-root","apiserver":"` + lab.LoadBalancer + `"`)
	n.awaitHeard("k3s")

	// The kubelet would refuse --kubelet-args-file as a flag, so it is given as a flag's value.
	kubelite := n.standIn("start-kubelite", kubeconfig+`
		export SNAP_DATA=$(dirname $kubeconfig) SNAP_COMMON=/var/lib
		printf '%s\n' '--kubeconfig=${SNAP_DATA}/'$(basename $kubeconfig) '--root-dir="${SNAP_COMMON}/kubelet"' >/run/kubelet-args
		ln -s $(command -v kubelet) /run/kubelite
		exec /run/kubelite "$@" --provider-id --kubelet-args-file=/run/kubelet-args`)
	must(t, n.RelaunchKubelet("snap.microk8s.daemon-kubelite", "systemd-cat", kubelite))
	n.awaitAgentLog(`"unit":"snap.microk8s.daemon-kubelite.service","dir":"/var/lib/kubelet","apiserver":"` + lab.LoadBalancer + `"`)
	n.awaitHeard("microk8s")
}

func TestTheLogFileFlag(t *testing.T) {
	const file = "/var/lib/kubelet-output.txt"
	n := newWorker(t, bare, "flagged")
	agent := n.spawnAgent(append(n.agentArgs("flagged", "system:masters"), "--kubelet-log-file="+file)...)
	awaitOutput(t, agent, "the host has no "+file, "--kubelet-log-file")

	must(t, n.RelaunchKubelet("kubelet", n.standIn("start", `exec kubelet "$@" 2> >(cat >`+file+`)`)))
	n.awaitHealthy()
	n.awaitHeard("canary")
}
