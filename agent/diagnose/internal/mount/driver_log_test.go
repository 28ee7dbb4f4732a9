package mount_test

import (
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestTheNodeIsToldWhichLogToRead(t *testing.T) {
	const logs = "kubectl logs --namespace storage csi-0 --all-containers"
	for _, test := range []struct{ hostPath, controller, want string }{
		{"/var/lib/kubelet/plugins/disk.csi/", "DaemonSet/csi", logs},
		{"/data/kubelet/plugins/disk.csi", "DaemonSet/csi", logs},
		{"/var/lib/kubelet/plugins/other.disk.csi", "DaemonSet/csi", ""},
		{"/var/lib/kubelet/plugins/disk.csi", "StatefulSet/resizer", ""},
	} {
		s := ruletest.NewScene()
		s.Pod("a")
		s.Logged(ruletest.MountFailed("a", "disk.csi"), 0, 30)
		s.Pods.Items = append(s.Pods.Items, facts.Pod{
			PodRef: facts.PodRef{Namespace: "storage", Name: "csi-0", UID: "csi"}, State: facts.PodStarted, Controller: test.controller, Volumes: []facts.Volume{{HostPath: test.hostPath}},
		})
		f := diagnose.Diagnose(&s.Snapshot, ruletest.At(30)).Findings[0]
		if f.Command != test.want || !strings.Contains(f.Message(f.Since, ""), f.Command) {
			t.Errorf("%+v: the command is %q, and the message %q", test, f.Command, f.Message(f.Since, ""))
		}
		if told := f.PodMessage(f.Pods[0], f.Since); strings.Contains(told, "csi-0") {
			t.Errorf("the pod is told of another namespace's: %s", told)
		}
	}
}
