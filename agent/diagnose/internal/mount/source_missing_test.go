package mount_test

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestVolumeSourceMissing(t *testing.T) {
	lacking := func(object facts.Object, key string, pods ...string) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			for _, pod := range pods {
				s.Pod(pod)
				failure := ruletest.ConfigFailed(pod, facts.SourceMissing)
				failure.Object, failure.Key = object, key
				s.Logged(failure, 0, 16)
			}
		}
	}
	settings := facts.Object{Resource: facts.ConfigMaps, Name: "settings"}
	missing, told := lacking(settings, "", "a"), ruletest.Lines("pod-event VolumeSourceMissing since 0 a")
	failedUntil := func(last int) func(*ruletest.Scene) {
		return ruletest.With(missing, func(s *ruletest.Scene) { s.Log.Series[0].Time = ruletest.At(last) })
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "applied a moment after the pod", Build: failedUntil(4), Now: 19},
		{Name: "the fifth attempt fails", Build: failedUntil(8), Now: 8, Want: told},
		{Name: "the kubelet is slow to retry", Build: failedUntil(4), Now: 20, Want: told},
		{Name: "never a condition", Build: missing, Now: 200, Want: told, Contains: []string{"names ConfigMap settings, which does not exist"}},
		{Name: "a key", Build: lacking(facts.Object{Resource: facts.ConfigMaps}, "app.ini", "a"), Now: 20, Want: told, Contains: []string{"the key app.ini, which ConfigMap settings does not have"}},
		{Name: "replicas", Build: lacking(settings, "", "a", "b"), Now: 200, Want: ruletest.Lines("pod-event VolumeSourceMissing since 0 a b")},
		{Name: "created since", Now: 200, Build: func(s *ruletest.Scene) { missing(s); ruletest.ConfigReady(s) }},
	})
}
