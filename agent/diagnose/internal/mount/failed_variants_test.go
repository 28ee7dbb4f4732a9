package mount_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAWrongPathIsNoFaultOfTheNode(t *testing.T) {
	const text = "mount.nfs: mounting filer:/a failed, reason given by server: No such file or directory"
	ruletest.Run(t, []ruletest.Example{{
		Name: "NFS", Build: ruletest.FailsToMount(ruletest.Export, "kubernetes.io/nfs", text), Now: 120,
		Want: ruletest.Lines("pod-event VolumeMountFailed since 0 a"), Contains: []string{"has no filer:/a"},
	}})
	ruletest.WantAnalyzed(t, ruletest.AsEvent(text), "VolumeMountFailed", "has no such share or path")
}

func TestTwoSELinuxLabelsForOneVolume(t *testing.T) {
	const text = `conflicting SELinux labels of volume pv-a: "system_u:object_r:container_file_t:s0:c1" and "system_u:object_r:container_file_t:s0:c2"`
	const line = `E0102 03:00:01.000000    1505 desired_state_of_world_populator.go:311] "Failed to add volume to desiredStateOfWorld" ` +
		`err="conflicting SELinux labels of volume pv-a: \"system_u:object_r:container_file_t:s0:c1\" and \"system_u:object_r:container_file_t:s0:c2\"" pod="shop/a" volumeName="data" volumeSpecName="pv-a"`
	ruletest.Run(t, []ruletest.Example{{
		Name: "the other pod is named", Now: 20, Want: ruletest.Lines("pod-event VolumeMountFailed since 0 a"), Contains: []string{"mounted for pod shop/b with another SELinux label", "seLinuxChangePolicy"},
		Build: func(s *ruletest.Scene) {
			s.Pod("a")
			s.StartedOn("b", ruletest.Sdb)
			s.Repeats(facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.BadSpec, Pod: ruletest.Ref("a"), Volume: "data", Error: text}, 0, 19)
		},
	}})
	ruletest.WantAnalyzed(t, line, "VolumeMountFailed", "different SELinux labels")
	ruletest.WantAnalyzed(t, `Warning  SELinuxLabelConflict  5s  selinux_warning  SELinuxLabel ":::s0:c1" conflicts with pod db-1 that uses the same volume as this pod with SELinuxLabel ":::s0:c2".`,
		"VolumeMountFailed", "The other pod is db-1.")
}

func TestNoStepForAShareSpeaksOfAttachments(t *testing.T) {
	s := ruletest.NewScene()
	s.WaitingFor("a", ruletest.Export).Attachment.State = facts.AttachUnknown
	s.Logged(ruletest.TimedOut("a", "data"), 123, 123)
	findings := diagnose.Diagnose(&s.Snapshot, ruletest.At(130)).Findings
	if len(findings) != 1 || findings[0].Reason != "VolumeMountTimeout" {
		t.Fatalf("got %+v", findings)
	}
	if steps := strings.ToLower(fmt.Sprint(findings[0].Steps())); strings.Contains(steps, "attach") || !strings.Contains(steps, "nfs server") {
		t.Errorf("got %s", steps)
	}
}
