package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

func TestAHistoryJoinsTheAgentsAndTheAPI(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2030, 1, 2, 3, minute, 0, 0, time.UTC) }
	keys, view := map[string]*signing.Key{}, History{Basis: Basis{Now: at(59)}, Query: api.HistoryQuery{Since: at(5)}, Nodes: List[corev1.Node]{Known: true}}
	for _, name := range []string{"up", "down"} {
		keys[name] = signing.NewKey(name)
		view.Nodes.Items = append(view.Nodes.Items, corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{signing.KeysAnnotation: signing.Trusted{}.With(keys[name], at(0))},
		}})
	}
	condition := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string, minute int) corev1.NodeCondition {
		return corev1.NodeCondition{Type: kind, Status: status, Reason: reason, Message: "as it says.", LastTransitionTime: metav1.NewTime(at(minute)), LastHeartbeatTime: metav1.NewTime(at(41))}
	}
	view.Nodes.Items[0].Status.Conditions = []corev1.NodeCondition{condition("Ready", "True", "", 20), condition("DiskPressure", "False", "", 20)}
	view.Nodes.Items[1].Status.Conditions = []corev1.NodeCondition{
		condition("Ready", "Unknown", "", 42), condition("VolumeHealthProblem", "True", "MountHung", 32), condition("RBDProblem", "True", "RBDIOStalled", 35),
	}
	event := func(node, pod string, reason diagnose.Reason, since, last int, resolved, signed bool) {
		data := api.NodeEventFinding(diagnose.Finding{Reason: reason, Summary: "an Event told of it."}, at(since))
		e := corev1.Event{
			InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: node}, Source: corev1.EventSource{Component: eventSource, Host: node},
			Type: corev1.EventTypeWarning, Reason: string(reason), Message: "reboot it", LastTimestamp: metav1.NewTime(at(last)),
		}
		if pod != "" {
			e.InvolvedObject, data.Pods = corev1.ObjectReference{Kind: "Pod", Namespace: "shop", Name: pod}, []string{"shop/" + pod}
		}
		if e.Annotations = map[string]string{api.FindingAnnotation: data.Annotation()}; resolved {
			e.Type, e.Reason = corev1.EventTypeNormal, "Resolved"
		}
		if signed {
			keys[node].SignEvent(&e)
		}
		view.Events = append(view.Events, e)
	}
	known := api.PastFinding{Finding: api.Finding{Reason: "MountStale", Node: "up", Message: "the agent recorded it.", Since: at(10)}, LastSeen: at(12), Ended: at(12)}
	known.ID = api.FindingID(diagnose.Finding{Reason: known.Reason})
	view.Answers, view.Unasked = []api.History{{Node: "up", Began: at(8), Findings: []api.PastFinding{known}}}, []api.Gap{{Node: "down", Detail: "it gave no answer"}}
	event("up", "", "MountStale", 10, 10, false, true)
	event("up", "", "MountStale", 10, 12, true, true)
	event("up", "", "VolumeIOError", 6, 7, true, true) // It is from before the history began.
	event("up", "", "VolumeFull", 1, 2, true, true)
	event("down", "", "MountHung", 30, 30, false, true)
	event("down", "a", "MountHung", 30, 30, false, true)
	event("down", "a", "MountHung", 30, 33, true, true)
	event("down", "", "KubeletDown", 40, 40, false, false)

	var out strings.Builder
	status := render.ExitStatus(render.History(&out, render.Text, view.Report()), "error", &out)
	lines := strings.Split(out.String(), "\n")
	want := []string{
		"4 findings in the cluster since 2030-01-02T03:05:00Z.",
		"",
		"BEGAN                 ENDED                 LASTED   NODE  REASON         PODS",
		"2030-01-02T03:35:00Z  not seen              over 6m  down  RBDIOStalled   -",
		"2030-01-02T03:30:00Z  not seen              over 3m  down  MountHung      shop/a",
		"2030-01-02T03:10:00Z  2030-01-02T03:12:00Z  2m       up    MountStale     -",
		"2030-01-02T03:06:00Z  2030-01-02T03:07:00Z  60s      up    VolumeIOError  -",
	}
	if diff := cmp.Diff(want, lines[:len(want)]); diff != "" || status != 1 {
		t.Errorf("the status is %d (-want +got):\n%s", status, diff)
	}
	for _, part := range []string{
		"MountStale: the agent recorded it.", "up Ready is True since 2030-01-02T03:20:00Z", "down Ready is Unknown", `on Node/down is not signed. It says: "KubeletDown: reboot it"`,
		"The agent on down: it gave no answer.", "The history of up begins only at 2030-01-02T03:08:00Z.",
	} {
		if !strings.Contains(out.String(), part) || strings.Contains(out.String(), "DiskPressure") {
			t.Errorf("want %q and no DiskPressure in:\n%s", part, &out)
		}
	}
}

func TestAnEmptyHistoryIsAnAllClearOnlyIfEveryAgentAnswered(t *testing.T) {
	answers := []api.History{{Node: "up"}}
	for want, views := range map[int][]History{
		0: {{Nodes: List[corev1.Node]{Known: true}, Answers: answers}},
		2: {
			{Nodes: List[corev1.Node]{Known: true}, Answers: answers, Unasked: []api.Gap{{Node: "down"}}}, {Answers: answers},
			{Nodes: List[corev1.Node]{Known: true}, Answers: []api.History{{Node: "up", Gaps: []api.HistoryGap{{Kind: api.GapDamaged}}}}},
		},
	} {
		for _, view := range views {
			var out strings.Builder
			if got := render.ExitStatus(render.History(&out, render.Text, view.Report()), "error", &out); got != want || strings.Contains(out.String(), "No finding") != (want == 0) {
				t.Errorf("got %d, want %d: %s", got, want, &out)
			}
		}
	}
}
