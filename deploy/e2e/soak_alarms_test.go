package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// soakAlarm is a Warning Event on a Node, or a change of a condition to anything but healthy.
type soakAlarm struct {
	at   time.Time
	node string
	// nodeUID is empty for an Event.
	nodeUID string
	reason  diagnose.Reason
	text    string
}

// soakCause is something that the soak test did, and the reasons that an agent may report meanwhile.
type soakCause struct {
	from, to time.Time
	// node is empty if the cause affects every node.
	node    string
	reasons []diagnose.Reason
	// isIncident allows a condition too: once, and once more if the Node is registered anew.
	isIncident bool
}

// falseAlarms returns those that no cause accounts for.
func falseAlarms(alarms []soakAlarm, causes []soakCause) (unexplained []soakAlarm) {
	type raising struct {
		cause   int
		nodeUID string
	}
	raised := map[raising]bool{}
	for _, alarm := range alarms {
		isCondition := alarm.nodeUID != ""
		i := slices.IndexFunc(causes, func(c soakCause) bool {
			// An Event's times are whole seconds.
			return !alarm.at.Before(c.from.Truncate(time.Second)) && !alarm.at.After(c.to) &&
				(c.node == "" || c.node == alarm.node) && slices.Contains(c.reasons, alarm.reason) && (c.isIncident || !isCondition)
		})
		if i < 0 || raised[raising{i, alarm.nodeUID}] {
			unexplained = append(unexplained, alarm)
		} else if isCondition {
			raised[raising{i, alarm.nodeUID}] = true
		}
	}
	return unexplained
}

func TestTheSoakDetectsAFalseAlarm(t *testing.T) {
	const readOnly, refused = "FilesystemReadOnly", "APIServerConnectionRefused"
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	causes := []soakCause{
		{from: at(10), to: at(20), node: "a", reasons: []diagnose.Reason{readOnly}, isIncident: true},
		{from: at(30), to: at(40), reasons: []diagnose.Reason{refused}},
	}
	explained := []soakAlarm{
		{at(11), "a", "", readOnly, "the incident's Event"},
		{at(12), "a", "a-1", readOnly, "its condition"},
		{at(13), "a", "", readOnly, "its Event, counted again"},
		{at(14), "a", "a-2", readOnly, "its condition on the new Node"},
		{at(35), "b", "", refused, "an Event for a restart"},
	}
	want := []soakAlarm{
		{at(9), "a", "", readOnly, "early"},
		{at(21), "a", "", readOnly, "late"},
		{at(15), "a", "a-2", readOnly, "a flap"},
		{at(15), "b", "b-1", readOnly, "another node"},
		{at(15), "a", "a-3", "ProbeFailed", "another reason"},
		{at(35), "b", "b-1", refused, "a condition for a restart"},
	}
	if got := falseAlarms(slices.Concat(explained, want), causes); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
