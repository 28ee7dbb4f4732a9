package diagnose

import (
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
		{name: "the Event that may have explained it has expired", build: inState(facts.AttachNotRequested), now: 4000, want: lines("pod-event VolumeNotAttached since 0 a")},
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
	run(t, []example{
		{name: "a drain", build: inState(facts.HeldElsewhere), now: 19},
		{name: "a dead node", build: inState(facts.HeldElsewhere), now: 120, want: lines("condition VolumeAttachedElsewhere since 0 a"), says: []string{"kubectl sleuth volume pv-a", "Force no detach"}},
		{name: "two pods of one tenant", build: inState(facts.SharedWithPod), now: 600, want: lines("pod-event VolumeAttachedElsewhere since 0 a"), says: []string{"Recreate"}},
	})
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
