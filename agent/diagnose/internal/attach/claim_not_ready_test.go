package attach_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeClaimNotReady(t *testing.T) {
	unboundUntil := func(last int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Pod("a")
			s.Logged(facts.Signal{Kind: facts.VolumeLookupFailed, Cause: facts.ClaimNotReady, Claim: facts.ClaimUnbound, Pod: ruletest.Ref("a"), Volume: "data"}, 0, last)
		}
	}
	seenBoundAt := func(seconds int) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			unboundUntil(26)(s)
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: ruletest.Ref("a").UID, Claim: "db", ClaimSeen: ruletest.At(seconds), Name: "pv-a"}}
		}
	}
	told := ruletest.Lines("pod-event VolumeClaimNotReady since 0 a")
	absentAt := func(seconds int) func(*ruletest.Scene) {
		return ruletest.With(unboundUntil(0), func(s *ruletest.Scene) {
			s.Log.Series[0].Claim = facts.ClaimMissing
			s.Storage.Absent = []facts.AbsentClaim{{PodUID: ruletest.Ref("a").UID, Claim: "db", Asked: ruletest.At(seconds)}}
		})
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "the agent has just seen that it does not exist", Build: absentAt(8), Now: 9, Want: told, Contains: []string{"does not exist"}},
		{Name: "it may have been made since", Build: absentAt(8), Now: 18},
		{Name: "being provisioned", Build: unboundUntil(15), Now: 19},
		{Name: "unbound", Build: unboundUntil(15), Now: 20, Want: told, Contains: []string{"claim db, of volume data, is not bound", "describe pvc --namespace shop db"}},
		{Name: "bound just after the one lookup", Build: unboundUntil(0), Now: 20},
		{Name: "the last lookup is not new", Build: unboundUntil(12), Now: 20},
		{Name: "between two lookups", Build: unboundUntil(26), Now: 40, Want: told},
		{Name: "the kubelet has fallen silent", Build: unboundUntil(26), Now: 50},
		{Name: "seen to be bound since", Build: seenBoundAt(30), Now: 31},
		{Name: "deleted since it was seen bound", Build: seenBoundAt(10), Now: 31, Want: told},
	})
}
