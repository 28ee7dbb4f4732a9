package rbd_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// mapFails adds a pod whose volume ceph-csi has failed to stage from 0 s until last.
func mapFails(s *ruletest.Scene, pod, text string, last int) {
	s.Pod(pod)
	s.Logged(facts.Signal{
		Kind: facts.MountFailed, Pod: facts.PodRef{UID: ruletest.Ref(pod).UID}, Volume: "pv-" + pod, Driver: "rbd.csi.ceph.com", Step: "MountVolume.MountDevice", Error: text,
	}, 0, last)
}

func mapError(output string) string {
	return "rpc error: code = Internal desc = rbd: map failed with error an error (exit status 1) occurred while running rbd, rbd error output: " + output
}

func TestRBDMapFailed(t *testing.T) {
	var examples []ruletest.Example
	for text, says := range map[string]string{
		mapError("rbd: sysfs write failed RBD image feature set mismatch. rbd: map failed: (6) No such device or address"): "lacks a feature",
		"rpc error: code = Internal desc = unsupported krbd Feature":                                                       "lacks a feature",
		mapError("rbd: sysfs write failed rbd: map failed: (13) Permission denied"):                                        "rejects the credentials",
		"rbd: map failed exit status 1, rbd output: rbd: map failed: (1) Operation not permitted":                          "rejects the credentials",
		mapError("rbd: map failed: (110) Connection timed out"):                                                            "does not answer in time",
		mapError("rbd: map failed: (108) Cannot send after transport endpoint shutdown"):                                   "has blocklisted",
		mapError("rbd: failed to load rbd kernel module (1) rbd: map failed: (2) No such file or directory"):               "no rbd module",
		mapError("rbd: map failed: (2) No such file or directory"):                                                         "does not exist",
		"rbd: map failed exit status 13, rbd output: rbd: couldn't connect to the cluster!":                                "rejects the credentials",
		mapError("rbd: map failed: (22) Invalid argument"):                                                                 "refuses it",
	} {
		examples = append(examples, ruletest.Example{
			Name: says, Build: func(s *ruletest.Scene) { mapFails(s, "a", text, 100) }, Now: 120,
			Want: ruletest.Lines("condition RBDMapFailed since 0 a"), Contains: []string{says, "volume pv-a", "pod shop/a"},
		})
	}
	denied := func(s *ruletest.Scene) { mapFails(s, "a", mapError("rbd: map failed: (13) Permission denied"), 10) }
	ruletest.Run(t, append(examples, []ruletest.Example{
		{Name: "a first failure", Build: denied, Now: 14},
		{Name: "it hides the pod's later stages", Now: 120, Want: ruletest.Lines("condition RBDMapFailed since 0 a"), Build: func(s *ruletest.Scene) {
			denied(s)
			s.Logged(facts.Signal{Kind: facts.MountFailed, Cause: facts.DriverSocketDead, Pod: ruletest.Ref("a"), Volume: "pv-b"}, 0, 100)
			s.Storage.Volumes = []facts.BoundVolume{{PodUID: ruletest.Ref("a").UID, Name: "pv-c", Attachment: facts.Attachment{State: facts.AttachUntouched}}}
		}},
		{Name: "mounted", Build: func(s *ruletest.Scene) { denied(s); s.Mount("a", "pv-a", facts.DeviceNumber{Major: 254}) }, Now: 60},
		{Name: "the pod is gone", Build: func(s *ruletest.Scene) { denied(s); s.Pods.Items = nil }, Now: 60},
		{Name: "inline", Build: func(s *ruletest.Scene) { denied(s); s.Log.Series[0].Volume = "config" }, Now: 120, Want: ruletest.Lines("pod-event RBDMapFailed since 0 a")},
		{
			Name: "the image is named", Now: 15, Want: ruletest.Lines("event RBDMapFailed since 0 a"), Contains: []string{"image kube/db (volume pv-a)"},
			Build: func(s *ruletest.Scene) {
				denied(s)
				s.Storage.Volumes = []facts.BoundVolume{{PodUID: ruletest.Ref("a").UID, Name: "pv-a", ID: "kube/db"}}
			},
		},
		{
			Name: "one finding for each cause", Now: 15, Want: ruletest.Lines("event RBDMapFailed since 0 a b", "event RBDMapFailed since 0 c"),
			Build: func(s *ruletest.Scene) {
				denied(s)
				mapFails(s, "b", mapError("rbd: map failed: (1) Operation not permitted"), 10)
				mapFails(s, "c", mapError("rbd: map failed: (110) Connection timed out"), 10)
			},
		},
	}...))
}
