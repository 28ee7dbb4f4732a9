package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCSIDriverUnavailable(t *testing.T) {
	absent := func(s *ruletest.Scene) {
		s.Pod("a")
		s.Logged(ruletest.CSIFailed(facts.DriverNotRegistered, ""), 0, 16)
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "it may yet register", Build: absent, Now: 6},
		{Name: "it is not installed", Build: absent, Now: 8, Want: ruletest.Lines("event CSIDriverUnavailable since 0 a")},
		{Name: "a rollout", Now: 19, Build: ruletest.With(absent, func(s *ruletest.Scene) {
			plugin := s.Pod("plugin")
			plugin.State, plugin.Volumes = facts.PodStarted, []facts.Volume{{Name: "registry", HostPath: "/var/lib/kubelet/plugins_registry/"}}
		})},
		{Name: "a reboot", Now: 19, Build: ruletest.With(absent, func(s *ruletest.Scene) { s.Node.Booted = ruletest.At(-40) })},
		{Name: "a restart of the kubelet", Now: 19, Build: ruletest.With(absent, func(s *ruletest.Scene) { s.Kubelet.Started = ruletest.At(-2) })},
		{Name: "not registered", Build: absent, Now: 120, Want: ruletest.Lines("condition CSIDriverUnavailable since 0 a"), Contains: []string{"disk.csi", "not registered"}},
		{
			Name: "a dead socket", Now: 20, Want: ruletest.Lines("event CSIDriverUnavailable since 0 a"), Contains: []string{"socket"},
			Build: func(s *ruletest.Scene) { s.Pod("a"); s.Logged(ruletest.CSIFailed(facts.DriverSocketDead, ""), 0, 16) },
		},
		{Name: "mounted since", Now: 120, Build: func(s *ruletest.Scene) { absent(s); s.Mount("a", "pv-a", facts.DeviceNumber{}) }},
		{
			Name: "a tenant makes up a driver", Now: 120, Want: ruletest.Lines("pod-event CSIDriverUnavailable since 0 a"),
			Build: func(s *ruletest.Scene) { absent(s); s.Log.Series[0].Volume = "config" },
		},
	})
}

func TestAMissingDriverOfInlineVolumes(t *testing.T) {
	ruletest.Run(t, []ruletest.Example{{
		Name: "replicas", Now: 200, Want: ruletest.Lines("pod-event CSIDriverUnavailable since 0 a b c"), Contains: []string{"CSI driver secrets.csi, which volume vault needs"},
		Build: func(s *ruletest.Scene) {
			for _, name := range []string{"a", "b", "c"} {
				s.Pod(name).Volumes = []facts.Volume{{Name: "vault", Driver: "secrets.csi"}}
				s.Logged(facts.Signal{Kind: facts.MountFailed, Cause: facts.DriverNotRegistered, Pod: ruletest.Ref(name), Volume: "vault", Driver: "kubernetes.io/csi"}, 0, 130)
			}
		},
	}})
}
