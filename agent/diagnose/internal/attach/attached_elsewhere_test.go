package attach_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeAttachedElsewhere(t *testing.T) {
	on := func(state facts.AttachState, holder facts.VolumeHolder) func(*ruletest.Scene) {
		holder.Node = "n2"
		return func(s *ruletest.Scene) { s.Attaching("a", state).Attachment.Holder = holder }
	}
	raised, own := ruletest.Lines("condition VolumeAttachedElsewhere since 0 a"), ruletest.Lines("pod-event VolumeAttachedElsewhere since 0 a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "a drain", Build: inState(facts.HeldElsewhere), Now: 19},
		{Name: "a node that is not known", Build: inState(facts.HeldElsewhere), Now: 120, Want: raised, Contains: []string{"kubectl sleuth volume pv-a", "Force no detach"}},
		{
			Name: "a Deployment's node has died", Build: on(facts.HeldElsewhere, facts.VolumeHolder{NotReady: true, Pod: ruletest.Ref("old"), PodLeaving: true}), Now: 120, Want: raised,
			Contains: []string{"node n2, which is NotReady", "shop/old is stuck Terminating", "external-attacher of disk.csi", "Force no detach"},
		},
		{Name: "hours later", Build: on(facts.HeldElsewhere, facts.VolumeHolder{Deleted: true}), Now: 40000, Want: raised, Contains: []string{"n2, which is deleted"}},
		{
			Name: "the node is fenced, and nothing detaches", Build: on(facts.HeldElsewhere, facts.VolumeHolder{NotReady: true, OutOfService: true, Detaching: true}), Now: 120, Want: raised,
			Contains: []string{"out of service", "Next: check that the external-attacher"},
		},
		{Name: "a node that works keeps it", Build: on(facts.HeldElsewhere, facts.VolumeHolder{}), Now: 120, Want: raised, Contains: []string{"that node works"}},
		{Name: "two pods of one tenant", Build: on(facts.SharedWithPod, facts.VolumeHolder{Pod: ruletest.Ref("b")}), Now: 40000, Want: own, Contains: []string{"shop/b on node n2", "Recreate"}},
		{Name: "a long grace period", Build: on(facts.SharedWithPod, facts.VolumeHolder{Pod: ruletest.Ref("b"), PodLeaving: true}), Now: 600, Want: own, Contains: []string{"Next: wait"}},
		{Name: "the other pod has just let go", Now: 610, Build: func(s *ruletest.Scene) { s.Attaching("a", facts.HeldElsewhere).Attachment.Since = ruletest.At(600) }},
	})
}
