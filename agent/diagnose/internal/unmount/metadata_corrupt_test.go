package unmount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeMetadataCorrupt(t *testing.T) {
	broken := func(s *ruletest.Scene) {
		pod := s.Pod("a")
		pod.State, pod.Stopped = facts.PodLeaving, true
		s.Mounts.BadMetadata = []facts.BadMetadata{{Mount: facts.VolumeMount{PodDirUID: pod.DirUID, Name: "pv-a"}, Path: "/k/vol_data.json", Fault: "empty", Since: ruletest.Start}}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a glimpse of a teardown", Build: broken, Now: 4},
		{Name: "its containers still run", Now: 120, Build: func(s *ruletest.Scene) { broken(s); s.Pods.Items[0].Stopped = false }},
		{Name: "stuck", Build: broken, Now: 120, Want: ruletest.Lines("condition VolumeMetadataCorrupt since 0 a"), Contains: []string{"/k/vol_data.json is empty"}},
		{Name: "force-deleted", Now: 120, Want: ruletest.Lines("condition VolumeMetadataCorrupt since 0"), Build: func(s *ruletest.Scene) { broken(s); s.Pods.Items = nil }},
	})
}
