package health_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMountMissing(t *testing.T) {
	gone := func(name string, stage facts.PodState) func(*ruletest.Scene) {
		return func(s *ruletest.Scene) {
			s.Watched().Missing = []facts.MissingMount{{PodDirUID: ruletest.Ref("a").UID, Name: name, Since: ruletest.At(0)}}
			s.Pod("a").State = stage
		}
	}
	ruletest.Run(t, []ruletest.Example{
		{Name: "a driver may be remounting it", Build: gone("pv-a", facts.PodStarted), Now: 6},
		{Name: "gone", Build: gone("pv-a", facts.PodStarted), Now: 7, Want: ruletest.Lines("event MountMissing since 0 a"), Contains: []string{"volume pv-a of pod shop/a is no longer mounted"}},
		{Name: "for two minutes", Build: gone("pv-a", facts.PodStarted), Now: 120, Want: ruletest.Lines("condition MountMissing since 0 a")},
		{Name: "a raw device", Now: 15, Want: ruletest.Lines("event MountMissing since 0 a"), Contains: []string{"cannot get the device"}, Build: func(s *ruletest.Scene) {
			gone("pv-a", facts.PodStarted)(s)
			s.VolumeHealth.Missing[0].Raw = true
		}},
		{Name: "mounted again", Build: ruletest.OnDisk(facts.Disk{}), Now: 120},
		{Name: "its pod is leaving", Build: gone("pv-a", facts.PodLeaving), Now: 120},
		{Name: "an inline volume is the tenant's", Build: gone("config", facts.PodStarted), Now: 120, Want: ruletest.Lines("pod-event MountMissing since 0 a")},
	})
}

func TestEachNamespaceGetsItsCommandToDeleteThePods(t *testing.T) {
	s := ruletest.NewScene()
	s.Watched()
	for name, namespace := range map[string]string{"a": "shop", "b": "shop", "c": "bank"} {
		s.VolumeHealth.Missing = append(s.VolumeHealth.Missing, facts.MissingMount{PodDirUID: ruletest.Ref(name).UID, Name: "pv-" + name, Since: ruletest.At(0)})
		pod := s.Pod(name)
		if pod.Namespace, pod.State, pod.Controller = namespace, facts.PodStarted, "StatefulSet/db"; name == "c" {
			pod.Controller = ""
		}
	}
	slices.SortFunc(s.Pods.Items, func(a, b facts.Pod) int { return a.Compare(b.PodRef) })
	steps := diagnose.Diagnose(&s.Snapshot, ruletest.At(10)).Findings[0].Steps()
	if bank, shop := steps[1], steps[2]; bank.Command != "kubectl delete pod --namespace bank c" || !strings.Contains(bank.Text, "does not come back") ||
		shop.Command != "kubectl delete pod --namespace shop a b" || shop.Text != "To delete the pods" {
		t.Errorf("got %+v", steps)
	}
}
