package attach_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeAttachLimitReached(t *testing.T) {
	const azure = "The maximum number of data disks allowed to be attached to a VM of this size is 4."
	failing := func(text string, count, limit int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			a := &s.Attaching("a", facts.AttachFailed).Attachment
			a.Error, a.Count, a.Limit = text, count, limit
		}
	}
	raised, other := ruletest.Lines("condition VolumeAttachLimitReached since 0 a"), ruletest.Lines("condition VolumeNotAttached since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "the cloud gives the limit", Build: failing(azure, 4, 8), Now: 120, Want: raised, Contains: []string{"It has 4 of disk.csi, and a limit of 4."}},
		{Name: "interfaces take up slots", Build: failing("Attachment limit exceeded for volume", 24, 26), Now: 120, Want: raised, Contains: []string{"It has 24 of disk.csi, and a limit of 26, so other devices"}},
		{Name: "the count alone shows it", Build: failing("no free slot", 16, 16), Now: 120, Want: raised, Contains: []string{"It has 16"}},
		{Name: "but not for any error", Build: failing("UnauthorizedOperation", 16, 16), Now: 120, Want: other},
		{Name: "a rate limit", Build: failing("rpc error: code = ResourceExhausted desc = Rate Limit Exceeded", 3, 16), Now: 120, Want: other},
		{Name: "nothing is known", Build: failing("no free slot", 0, 0), Now: 120, Want: other},
	})
	ruletest.WantAnalyzed(t, `AttachVolume.Attach failed for volume "pv-1" : `+azure, "VolumeAttachLimitReached", "The limit is 4.")
	ruletest.WantAnalyzed(t, "Warning  FailedScheduling  3m  default-scheduler  0/3 nodes are available: 3 node(s) exceed max volume count.", "VolumeAttachLimitReached", "the scheduler")
}
