package rule

import (
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheCommandsForLogsFitTheNode(t *testing.T) {
	for want, kubelet := range map[string]facts.Kubelet{
		"journalctl --unit kubelet":    {},
		"journalctl --unit k3s-agent":  {Unit: "k3s-agent"},
		"cat '/var/log/a kubelet.log'": {Unit: "rke2-agent", LogFile: "/var/log/a kubelet.log"},
	} {
		if got := (&View{Snapshot: &facts.Snapshot{Kubelet: kubelet}}).KubeletLog(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for _, socket := range []string{"/run/containerd/containerd.sock", "/var/run/crio/crio.sock"} {
		v := &View{Snapshot: new(facts.Snapshot)}
		if v.Runtime.Socket.Path = socket; !strings.Contains(RuntimeLog, "--unit "+v.RuntimeUnit()) {
			t.Errorf("%q does not show the log of %s", RuntimeLog, v.RuntimeUnit())
		}
	}
}
