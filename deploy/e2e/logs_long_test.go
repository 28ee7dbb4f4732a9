//go:build root && long

package e2e

import (
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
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
	n.awaitAgentLog(`"unit":"k3s-agent.service","dir":"/var/lib/k3s-root","apiserver":"` + cluster.LoadBalancer + `"`)
	n.awaitLogIsRead("k3s")

	// The kubelet would refuse --kubelet-args-file as a flag, so it is given as a flag's value.
	kubelite := n.standIn("start-kubelite", kubeconfig+`
		export SNAP_DATA=$(dirname $kubeconfig) SNAP_COMMON=/var/lib
		printf '%s\n' '--kubeconfig=${SNAP_DATA}/'$(basename $kubeconfig) '--root-dir="${SNAP_COMMON}/kubelet"' >/run/kubelet-args
		ln -s $(command -v kubelet) /run/kubelite
		exec /run/kubelite "$@" --provider-id --kubelet-args-file=/run/kubelet-args`)
	must(t, n.RelaunchKubelet("snap.microk8s.daemon-kubelite", "systemd-cat", kubelite))
	n.awaitAgentLog(`"unit":"snap.microk8s.daemon-kubelite.service","dir":"/var/lib/kubelet","apiserver":"` + cluster.LoadBalancer + `"`)
	n.awaitLogIsRead("microk8s")
}

func TestTheLogFileFlag(t *testing.T) {
	const file = "/var/lib/kubelet-output.txt"
	n := newWorker(t, bare, "flagged")
	agent := n.spawnAgent(append(n.agentArgs("flagged", "system:masters"), "--kubelet-log-file="+file)...)
	awaitOutput(t, agent, "the host has no "+file, "--kubelet-log-file")

	must(t, n.RelaunchKubelet("kubelet", n.standIn("start", `exec kubelet "$@" 2> >(cat >`+file+`)`)))
	n.awaitHealthy()
	n.awaitLogIsRead("canary")
}

// The agent's pod is left running, with no flags, while the kubelet moves its log.
func TestOtherDistributionsLogs(t *testing.T) {
	n := newNode(t, current, "elsewhere")

	// As in RKE2: through a pipe, to a file that the pod has no mount for.
	const file = "/var/lib/rancher/rke2/agent/logs/kubelet.log"
	rke2 := n.standIn("rke2", `
		mkdir -p $(dirname `+file+`); exec 3>>`+file+`
		TZ=Asia/Kathmandu kubelet "$@" 2> >(while IFS= read -r line; do printf '%s\n' "$line" >>`+file+`; done) &
		kubelet=$!; trap 'kill $kubelet; wait $kubelet' TERM; wait $kubelet`)
	must(t, n.RelaunchKubelet("rke2-agent", rke2))
	n.awaitAgentLog(`"file":"` + file + `"`)
	n.awaitLogIsRead("file")
	n.shell(`mv $1 $1.1; gzip $1.1`, file)
	n.awaitLogIsRead("renamed")
	n.shell(`cp $1 $1.1; truncate --size=0 $1`, file)
	n.awaitLogIsRead("truncated")

	// As in k0s: in logrus lines, in the journal, under another unit.
	k0s := n.standIn("k0s", `
		kubelet "$@" 2> >(while IFS= read -r line; do
			line=${line//\\/\\\\}; line=${line//\"/\\\"}
			printf 'time="%(%F %T)T" level=info msg="%s" component=kubelet stream=stderr\n' -1 "${line//$'\t'/\\t}"
		done) &
		kubelet=$!; trap 'kill $kubelet; wait $kubelet' TERM; wait $kubelet`)
	must(t, n.RelaunchKubelet("k0sworker", "systemd-cat", "--identifier=k0s", k0s))
	n.awaitAgentLog(`"unit":"k0sworker.service"`)
	n.awaitLogIsRead("wrapped")

	events, err := n.events(t.Context())
	must(t, err)
	for key, found := range events {
		if !strings.HasPrefix(key, "Pod/") {
			t.Errorf("%s: %s", key, found[0].Message)
		}
	}
	n.wantHistory()
}
