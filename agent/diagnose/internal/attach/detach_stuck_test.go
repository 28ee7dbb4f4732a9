package attach_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeDetachStuck(t *testing.T) {
	detaching := func(s *ruletest.Scene) { s.Attaching("a", facts.Detaching).Attachment.Since = ruletest.At(-3600) }
	ruletest.Run(t, []ruletest.Example{
		{Name: "it has held the pod up only briefly", Build: detaching, Now: 19},
		{Name: "it was failing before the pod came", Now: 8, Want: ruletest.Lines("event VolumeDetachStuck since 0 a"), Build: func(s *ruletest.Scene) {
			attachment := &s.Attaching("a", facts.Detaching).Attachment
			attachment.Since, attachment.Failed = ruletest.At(-25), ruletest.At(-10)
		}},
		{Name: "2 minutes", Build: detaching, Now: 120, Want: ruletest.Lines("condition VolumeDetachStuck since 0 a"), Contains: []string{"csi-a", "Leave the finalizer"}},
	})
}
