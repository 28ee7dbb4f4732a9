package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCSIOperationStuck(t *testing.T) {
	silent := func(s *ruletest.Scene) {
		s.Attaching("a", facts.Attached)
		s.Logged(ruletest.TimedOut("a", "data"), 123, 123)
	}
	flood := func(s *ruletest.Scene) {
		silent(s)
		s.Logged(ruletest.CSIFailed(facts.CallTimedOut, "deadline exceeded"), 130, 130)
		s.Logged(ruletest.CSIFailed(facts.CallStillRunning, "already exists"), 131, 500)
	}
	calling := func(state facts.AttachState, volume string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Attaching("a", state)
			s.Setup.Calls = []facts.CSICall{{PodUID: ruletest.Ref("a").UID, Volume: volume, Started: ruletest.At(3)}}
		}
	}
	staging := calling(facts.Attached, "pv-a")
	ruletest.Run(t, []ruletest.Example{
		{Name: "a slow call", Build: staging, Now: 27},
		{Name: "one that does not return", Build: staging, Now: 28, Want: ruletest.Lines("event CSIOperationStuck since 3 a"), Contains: []string{"disk.csi for volume pv-a", "merely slow"}},
		{Name: "the kubelet has yet to give it up", Build: staging, Now: 124, Want: ruletest.Lines("event CSIOperationStuck since 3 a")},
		{Name: "it has returned", Build: ruletest.With(staging, func(s *ruletest.Scene) { s.Mount("a", "pv-a", facts.DeviceNumber{}) }), Now: 28},
		{Name: "an old kubelet waits for the attachment", Build: calling(facts.AttachInProgress, "pv-a"), Now: 28},
		{Name: "the kubelet was frozen", Build: ruletest.With(staging, func(s *ruletest.Scene) { s.Kubelet.Interrupted = ruletest.At(20) }), Now: 28},
		{
			Name: "an inline volume", Now: 28, Want: ruletest.Lines("pod-event CSIOperationStuck since 3 a"),
			Build: ruletest.With(calling(facts.Attached, "token"), func(s *ruletest.Scene) { s.Pods.Items[0].Volumes[2].Driver = "secrets.csi" }),
		},
		{Name: "the first call may still return", Build: silent, Now: 125},
		{Name: "the kubelet never says", Build: silent, Now: 150, Want: ruletest.Lines("condition VolumeMountTimeout since 0 a")},
		{Name: "the flood folds under the first error", Build: flood, Now: 500, Want: ruletest.Lines("condition CSIOperationStuck since 10 a"), Contains: []string{"Evidence: deadline exceeded", "only the retries"}},
		{Name: "a retry after a kubelet restart", Now: 15, Build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.CSIFailed(facts.CallStillRunning, ""), 0, 8) }},
		{Name: "mounted since", Now: 500, Build: func(s *ruletest.Scene) { flood(s); s.Mount("a", "pv-a", facts.DeviceNumber{}) }},
	})
}
