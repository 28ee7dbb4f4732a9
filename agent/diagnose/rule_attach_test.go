package diagnose

import (
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// attaching adds a pod whose claim's volume is in that state.
func (s *scene) attaching(pod string, state facts.AttachState) *facts.BoundVolume {
	s.pod(pod)
	s.Storage.Volumes = append(s.Storage.Volumes, facts.BoundVolume{
		PodUID: ref(pod).UID, Name: "pv-" + pod, Driver: "disk.csi", ID: "vol-0a1b", SingleNode: true,
		Attachment: facts.Attachment{State: state, Name: "csi-" + pod},
	})
	return &s.Storage.Volumes[len(s.Storage.Volumes)-1]
}

func inState(state facts.AttachState) func(*scene) { return func(s *scene) { s.attaching("a", state) } }

func TestVolumeNotAttached(t *testing.T) {
	untouched, raised := inState(facts.AttachUntouched), lines("condition VolumeNotAttached since 0 a")
	run(t, []example{
		{name: "an attacher's rollout", build: untouched, now: 19},
		{
			name: "untouched", build: untouched, now: 20, want: lines("event VolumeNotAttached since 0 a"),
			says: []string{"no attacher has touched VolumeAttachment csi-a", "This node is not at fault", "external-attacher of disk.csi"},
		},
		{name: "not requested", build: inState(facts.AttachNotRequested), now: 120, want: raised, says: []string{"kube-controller-manager", "a detach from another node"}},
		{name: "for hours", build: inState(facts.AttachNotRequested), now: 40000, want: raised},
		{name: "an attacher at work", build: inState(facts.AttachInProgress), now: 119},
		{name: "for too long", build: inState(facts.AttachInProgress), now: 120, want: raised},
		{name: "an error", now: 120, want: raised, says: []string{"vol-0a1b", "Evidence: quota"}, build: func(s *scene) { s.attaching("a", facts.AttachFailed).Attachment.Error = "quota" }},
		{name: "attached", build: inState(facts.Attached), now: 120},
		{name: "mounted since", now: 120, build: func(s *scene) { untouched(s); s.mount("a", "pv-a", facts.DeviceNumber{}) }},
		{name: "an answer too old to trust", now: 120, build: func(s *scene) { s.attaching("a", facts.AttachUntouched).Attachment.Stale = true }},
		{
			name: "the kubelet is past it", now: 60, want: lines("event VolumeMountFailed since 30 a"),
			build: func(s *scene) { untouched(s); s.log(mountFailed("a", "disk.csi"), 30, 55) },
		},
		{
			name: "one attacher, many pods, no timeouts", now: 130, want: lines("condition VolumeNotAttached since 0 a b"),
			build: func(s *scene) {
				untouched(s)
				s.attaching("b", facts.AttachUntouched)
				s.log(timedOut("b", "data"), 123, 123)
			},
		},
	})
}

func TestVolumeAttachedElsewhere(t *testing.T) {
	on := func(state facts.AttachState, holder facts.VolumeHolder) func(*scene) {
		holder.Node = "n2"
		return func(s *scene) { s.attaching("a", state).Attachment.Holder = holder }
	}
	raised, own := lines("condition VolumeAttachedElsewhere since 0 a"), lines("pod-event VolumeAttachedElsewhere since 0 a")
	run(t, []example{
		{name: "a drain", build: inState(facts.HeldElsewhere), now: 19},
		{name: "a node that is not known", build: inState(facts.HeldElsewhere), now: 120, want: raised, says: []string{"kubectl sleuth volume pv-a", "Force no detach"}},
		{
			name: "a Deployment's node has died", build: on(facts.HeldElsewhere, facts.VolumeHolder{NotReady: true, Pod: ref("old"), PodLeaving: true}), now: 120, want: raised,
			says: []string{"node n2, which is NotReady", "shop/old is stuck Terminating", "external-attacher of disk.csi", "Force no detach"},
		},
		{name: "hours later", build: on(facts.HeldElsewhere, facts.VolumeHolder{Deleted: true}), now: 40000, want: raised, says: []string{"n2, which is deleted"}},
		{
			name: "the node is fenced, and nothing detaches", build: on(facts.HeldElsewhere, facts.VolumeHolder{NotReady: true, OutOfService: true, Detaching: true}), now: 120, want: raised,
			says: []string{"out of service", "Next: check that the external-attacher"},
		},
		{name: "a node that works keeps it", build: on(facts.HeldElsewhere, facts.VolumeHolder{}), now: 120, want: raised, says: []string{"that node works"}},
		{name: "two pods of one tenant", build: on(facts.SharedWithPod, facts.VolumeHolder{Pod: ref("b")}), now: 40000, want: own, says: []string{"shop/b on node n2", "Recreate"}},
		{name: "a long grace period", build: on(facts.SharedWithPod, facts.VolumeHolder{Pod: ref("b"), PodLeaving: true}), now: 600, want: own, says: []string{"Next: wait"}},
		{name: "the other pod has just let go", now: 610, build: func(s *scene) { s.attaching("a", facts.HeldElsewhere).Attachment.Since = at(600) }},
	})
}

func TestEachPodIsToldOfItsOwnVolume(t *testing.T) {
	s := newScene()
	s.attaching("a", facts.HeldElsewhere)
	s.attaching("b", facts.HeldElsewhere)
	f := Diagnose(&s.Snapshot, at(30)).Findings[0]
	if message := f.PodMessage(f.Pods[1], f.Since); strings.Contains(message, "pv-a") || !strings.Contains(message, "kubectl sleuth volume pv-b") {
		t.Error(message)
	}
}

func TestVolumeDetachStuck(t *testing.T) {
	detaching := func(s *scene) { s.attaching("a", facts.Detaching).Attachment.Since = at(-3600) }
	run(t, []example{
		{name: "it has held the pod up only briefly", build: detaching, now: 19},
		{name: "2 minutes", build: detaching, now: 120, want: lines("condition VolumeDetachStuck since 0 a"), says: []string{"csi-a", "Leave the finalizer"}},
	})
}

func TestVolumeNodeAffinityConflict(t *testing.T) {
	elsewhere := func(s *scene) {
		s.attaching("a", facts.AttachUnknown).Conflict = facts.AffinityConflict{Label: "zone", Wants: "eu-1a", Has: "eu-1b", ImmediateClass: "gp2"}
		s.log(timedOut("a", "data"), 123, 123)
	}
	run(t, []example{
		{
			name: "never a condition", build: elsewhere, now: 130, want: lines("event VolumeNodeAffinityConflict since 0 a"),
			says: []string{"pv-a (vol-0a1b) needs a node whose zone is eu-1a, and this node has eu-1b", "gp2 has Immediate binding", "WaitForFirstConsumer", "may destroy"},
		},
		{name: "the pod is gone", now: 130, build: func(s *scene) { elsewhere(s); s.Pods.Items = nil }},
	})
}
