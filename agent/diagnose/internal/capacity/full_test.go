package capacity_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeFull(t *testing.T) {
	full := func(inodes bool, sizes ...facts.ClaimSize) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.StartedOn("a", ruletest.Sdb)
			s.Watched().Full = []facts.FullVolume{{Device: ruletest.Sdb, Name: "pv-a", Since: ruletest.Start, OutOfInodes: inodes, Bytes: 20 << 30, Inodes: 4096}}
			s.Storage.Sizes = sizes
		}
	}
	class := func(expandable bool) facts.ClaimSize {
		return facts.ClaimSize{PodUID: ruletest.Ref("a").UID, Claim: "db", Volume: "pv-a", Class: "fast", ClassRead: true, Expandable: expandable}
	}
	told := ruletest.Lines("pod-event VolumeFull since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "for a moment", Build: full(false, class(true)), Now: 4},
		{Name: "bytes", Build: full(false, class(true)), Now: 600, Want: told, Contains: []string{"no bytes left of its 20 GiB", "fast can expand it", "kubectl edit pvc --namespace shop db"}},
		{Name: "inodes", Build: full(true, class(false)), Now: 10, Want: told, Contains: []string{"no inodes left of its 4096", "fast cannot expand it"}},
		{Name: "it waits for the lookup", Build: full(false), Now: 19},
		{Name: "but not for long", Build: full(false), Now: 20, Want: told, Contains: []string{"if its StorageClass allows"}},
		{Name: "a pod that only reads", Now: 20, Build: ruletest.With(full(false), func(s *ruletest.Scene) { s.Mounts.Volumes[0].ReadOnly = true })},
	})
	ruletest.WantAnalyzed(t, ruletest.AsEvent("mkdir /var/lib/kubelet/pods/u1/volumes/kubernetes.io~csi/pv-1/mount/logs: no space left on device"), "VolumeFull", "pv-1")
}
