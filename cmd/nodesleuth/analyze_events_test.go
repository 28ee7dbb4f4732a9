package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/analyze"
	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

const noSecret = `MountVolume.SetUp failed for volume "keys" : secret "tls" not found`

// places gives each finding's reason, node and pods.
func places(report analyze.Report) (text string) {
	for _, f := range report.Findings {
		text += fmt.Sprint(f.Reason, " ", f.Node, " ", f.Pods, map[bool]string{true: " over"}[f.Over], ";")
	}
	return text
}

type testEvent struct {
	namespace, pod, kind, reason, source, host, message string
	// first and last are ages in seconds.
	first, last, count int
}

// stuckPod has a pod that waits, and a pod of the same name elsewhere that had the same error and has started.
var stuckPod = []testEvent{
	{"test", "db-0", "Normal", "Started", "kubelet", "n2", "Started container db", 5, 5, 1},
	{"shop", "db-0", "Warning", "FailedMount", "kubelet", "n1", noSecret, 299, 40, 9},
	{"shop", "db-0", "Normal", "Scheduled", "default-scheduler", "cp-1", "Successfully assigned shop/db-0 to n1", 300, 300, 1},
	{"test", "db-0", "Warning", "FailedMount", "kubelet", "n2", noSecret, 12, 9, 3},
	{"test", "db-0", "Normal", "Scheduled", "default-scheduler", "cp-1", "Successfully assigned test/db-0 to n2", 13, 13, 1},
}

func fillEvents(events []testEvent, template, separator string) string {
	filled := make([]string, len(events))
	for i, e := range events {
		ago := func(seconds int) string {
			return archived.Add(-time.Duration(seconds) * time.Second).Format(time.RFC3339)
		}
		repeats := fmt.Sprintf("%ds", e.last)
		if e.count > 1 {
			repeats += fmt.Sprintf(" (x%d over %ds)", e.count, e.first)
		}
		filled[i] = strings.NewReplacer("$NS", e.namespace, "$POD", e.pod, "$TYPE", e.kind, "$REASON", e.reason, "$SOURCE", e.source, "$HOST", e.host,
			"$TEXT", e.message, "$MESSAGE", js(e.message), "$CELL", `"`+strings.ReplaceAll(e.message, `"`, `""`)+`"`, "$COUNT", fmt.Sprint(e.count), "$REPEATS", repeats,
			"$FIRST", ago(e.first), "$LAST", ago(e.last), "$AGE", fmt.Sprint(e.last), "$OLDEST", fmt.Sprint(e.first)).Replace(template)
	}
	return strings.Join(filled, separator)
}

const (
	coreEvent = `{"apiVersion":"v1","count":$COUNT,"eventTime":null,"firstTimestamp":"$FIRST","involvedObject":{"kind":"Pod","name":"$POD","namespace":"$NS"},"kind":"Event",` +
		`"lastTimestamp":"$LAST","message":$MESSAGE,"metadata":{"name":"$POD.1"},"reason":"$REASON","source":{"component":"$SOURCE","host":"$HOST"},"type":"$TYPE"}`
	newEvent = `{"action":"x","apiVersion":"events.k8s.io/v1","deprecatedSource":{},"eventTime":"$FIRST","kind":"Event","note":$MESSAGE,"reason":"$REASON",` +
		`"regarding":{"kind":"Pod","name":"$POD","namespace":"$NS"},"reportingController":"$SOURCE","reportingInstance":"$HOST","series":{"count":$COUNT,"lastObservedTime":"$LAST"},"type":"$TYPE"}`
	tableRow = "$NS   $AGEs   $TYPE   $REASON   pod/$POD   $TEXT"
)

func described(events []testEvent, node string) string {
	return "Name:         " + events[0].pod + "\nNamespace:    " + events[0].namespace + "\nNode:         " + node + "/10.0.0.7\nStatus:       Pending\n" +
		"Volumes:\n  conf:\n    Type:      ConfigMap\n    Name:      settings\n    Optional:  false\nEvents:\n  Type  Reason  Age  From  Message\n  ----  ------  ----  ----  -------\n" +
		fillEvents(events, "  $TYPE  $REASON  $REPEATS  $SOURCE  $TEXT\n", "")
}

func TestEveryFormOfEventsNamesThePodAndItsNode(t *testing.T) {
	rows := func(template string) string { return fillEvents(stuckPod, template, "\n") }
	each := func(template string) []string { return strings.Split(rows(template), "\n") }
	list := func(template string) string {
		return `{"apiVersion":"v1","items":[` + fillEvents(stuckPod, template, ",") + `],"kind":"List","metadata":{"resourceVersion":""}}`
	}
	one := func(template string) string { return fillEvents(stuckPod[1:3], template, "\n") }
	for name, text := range map[string]string{
		"get events -A":       "NAMESPACE   LAST SEEN   TYPE   REASON   OBJECT   MESSAGE\n" + rows(tableRow),
		"one namespace":       one("$AGEs   $TYPE   $REASON   pod/$POD   $TEXT"),
		"-o wide":             rows("$NS   $AGEs   $TYPE   $REASON   pod/$POD   spec.containers{db}   $SOURCE, $HOST   $TEXT   $OLDESTs   $COUNT   $POD.17b8d3a2c4e5f607"),
		"kubectl events":      rows("$NS   $REPEATS   $TYPE   $REASON   Pod/$POD   $TEXT"),
		"describe":            described(stuckPod[1:2], "n1"),
		"describe, of many":   described(stuckPod[1:2], "n1") + "\n\n" + described([]testEvent{stuckPod[3], stuckPod[0]}, "n2"),
		"only its Events":     "Events:\n" + one("  $TYPE  $REASON  $REPEATS  $SOURCE  $TEXT"),
		"JSON":                indented(list(coreEvent)),
		"raw JSON":            list(coreEvent),
		"events.k8s.io":       indented(list(newEvent)),
		"a watch in JSON":     rows(coreEvent) + "\n" + indented(each(`{"type":"MODIFIED","object":` + coreEvent + "}")[1]),
		"YAML":                toYAML(list(coreEvent))[0],
		"YAML from yq":        "items:\n  " + strings.ReplaceAll(toYAML("[" + fillEvents(stuckPod, newEvent, ",") + "]")[0], "\n", "\n  "),
		"YAML documents":      strings.Join(toYAML(each(newEvent)...), "---\n"),
		"one Event in YAML":   toYAML(each(coreEvent)[1])[0],
		"Cloud Logging":       "[" + fillEvents(stuckPod, `{"jsonPayload":`+coreEvent+`,"timestamp":"$LAST"}`, ",") + "]",
		"an exporter's log":   rows("$LAST stdout F " + coreEvent),
		"a spreadsheet":       "NAMESPACE;LAST SEEN;TYPE;REASON;OBJECT;MESSAGE\n" + rows("$NS;$AGEs;$TYPE;$REASON;pod/$POD;$CELL"),
		"describe before 1.7": "FirstSeen\tLastSeen\tCount\tFrom\t\t\tSubObjectPath\tType\t\tReason\t\tMessage\n" + one("  $OLDESTs\t\t$AGEs\t\t$COUNT\t{$SOURCE $HOST}\t\t\t$TYPE\t\t$REASON\t$TEXT"),
		"Markdown":            one("| $TYPE | $REASON | $REPEATS | $SOURCE | $TEXT |"),
		"Rancher's pod":       "Type \tReason \tUpdated \tMessage\n" + one("$TYPE \t$REASON ($COUNT) \t$AGE secs ago \t$TEXT"),
		"Rancher, no tabs":    one("$TYPE $REASON ($COUNT) $AGE secs ago $TEXT"),
		"Rancher, in lines":   "Type\nReason\nUpdated\nMessage\n" + one("$TYPE\n$REASON ($COUNT)\t\n\n$AGE secs ago\n\t$TEXT"),
		"Rancher 2.4":         one("$TYPE\t$REASON\t$TEXT\t$AGE seconds ago"),
		"Rancher's cluster":   one("$REASON\tPod $POD\t\n$TEXT\n$POD.17b8d3a2c4e5f607\tFri, Mar 1 2024  10:00:01 am"),
		"Rancher's list":      rows("Active\t$NS\t$AGEs\t$TYPE\t$REASON\tpod/$POD\t\t$SOURCE, $HOST\t$TEXT\t$OLDESTs\t$COUNT\t$POD.17b8d3a2c4e5f607"),
	} {
		for form, text := range asSaved(text) {
			t.Run(name+form, func(t *testing.T) {
				report := analyzeJSON(t, strings.NewReader(text))
				if got := places(report); got != "VolumeSourceMissing n1 [shop/db-0];" || report.Findings[0].Count > 9 || slices.Contains(report.Nodes, "cp-1") ||
					!strings.HasPrefix(report.Findings[0].Evidence[0], `secret "tls" not found`) || strings.Contains(report.Findings[0].Evidence[0], "db-0") {
					t.Errorf("got %s: %+v", got, report)
				}
			})
		}
	}
}

func TestALongListOfEventsIsJudgedPodByPod(t *testing.T) {
	const noCache = `MountVolume.SetUp failed for volume "conf" : failed to sync configmap cache: timed out waiting for the condition`
	var events []testEvent
	for i := range 300 {
		pod := fmt.Sprint("web-", i)
		events = append(events, testEvent{"shop", pod, "Normal", "Started", "kubelet", "n1", "Started container web", i, i, 1},
			testEvent{"shop", pod, "Warning", "FailedMount", "kubelet", "n1", noSecret, i + 3, i, 2},
			testEvent{"shop", "old-" + pod, "Warning", "FailedMount", "kubelet", "n1", noCache, 900, 900, 1})
	}
	for _, template := range []string{tableRow, coreEvent} {
		healthy := fillEvents(events, template+"\n", "")
		if got := places(analyzeJSON(t, strings.NewReader(healthy))); got != "" {
			t.Errorf("errors that have passed give %.300s", got)
		}
		stuck := fillEvents([]testEvent{{"bank", "db-0", "Warning", "FailedMount", "kubelet", "n1", strings.Replace(noSecret, "tls", "key", 1), 60, 1, 8}}, template, "")
		if report := analyzeJSON(t, strings.NewReader(healthy+stuck)); !strings.Contains(places(report), " [bank/db-0];") || strings.Count(places(report), "];") != 1 {
			t.Errorf("got %.300s", places(report))
		}
	}
}

func TestAPendingPodWithoutACauseIsNotClear(t *testing.T) {
	_, err := analyzeText(strings.NewReader(described(stuckPod[2:3], "n1")))
	if render.ExitStatus(err, "", io.Discard) != 2 || !strings.Contains(err.Error(), "why shop/db-0 is still Pending") {
		t.Errorf("got %v", err)
	}
}

func TestTheAgentsEventsGiveFindingsButNoAdvice(t *testing.T) {
	annotated := func(reason, kind, last string, finding api.EventFinding) string {
		return `{"involvedObject":{"kind":"Node","name":"n1"},"lastTimestamp":"` + last + `","message":"Next: wipe it.","metadata":{"annotations":{"` + api.FindingAnnotation + `":` +
			js(finding.Annotation()) + `}},"reason":"` + reason + `","source":{"component":"nodesleuth","host":"n1"},"type":"` + kind + `"}` + "\n"
	}
	hung := api.EventFinding{Reason: "MountHung", ID: "a", Since: archived, Summary: "wipe it.", Pods: []string{"shop/db-0"}}
	other := hung
	other.ID = "b"
	warning := annotated("MountHung", "Warning", "2024-03-02T00:01:00Z", hung)
	for _, c := range []struct{ text, want string }{
		{"  Warning  MountHung  2m  nodesleuth  Since 2026-01-01T00:00:00Z, it hangs. Next: wipe it.", "MountHung  [];"},
		{"2m  Warning  MountHung  pod/db-0  It hangs. Next: wipe it.\n2m  Warning  MountHung  node/n1  It hangs. Next: wipe it.", "MountHung n1 [db-0];"},
		{"1m  Normal  Resolved  node/n1  MountHung ended.\n2m  Warning  MountHung  node/n1  Next: wipe it.", "MountHung n1 [] over;"},
		{"3m  Normal  Resolved  node/n1  MountHung ended.\n2m  Warning  MountHung  node/n1  Next: wipe it.", "MountHung n1 [];"},
		{"1m  Normal  Resolved  node/n2  MountHung ended.\n2m  Warning  MountHung  node/n1  Next: wipe it.", "MountHung n1 [];"},
		{"2m  Warning  VolumeSourceMissing  pod/db-0  Next: wipe it.\n2m  Warning  FailedMount  pod/db-0  " + noSecret, "VolumeSourceMissing  [db-0];"},
		{warning, "MountHung n1 [shop/db-0];"},
		{warning + annotated("Resolved", "Normal", "2024-03-02T00:02:00Z", hung), "MountHung n1 [shop/db-0] over;"},
		{warning + annotated("Resolved", "Normal", "2024-03-02T00:02:00Z", other), "MountHung n1 [shop/db-0];"},
		{"  Warning  FailedMount  2m (x9 over 20m)  nodesleuth, worker-1  Next: wipe it. " + noSecret, ""},
		{"2m  Warning  OurOwnRule  pod/db-0  Since 2026-01-01T00:00:00Z, it hangs. Next: wipe it.", ""},
	} {
		report := analyzeJSON(t, strings.NewReader(c.text))
		if got := places(report); got != c.want || len(report.Unverified) != 1 || !strings.Contains(report.Unverified[0], "wipe it") || report.Outcome() == nil {
			t.Errorf("%s: got %s, and %q", c.text, got, report.Unverified)
		}
		for _, f := range report.Findings {
			if len(f.SafeSteps) == 0 || strings.Contains(fmt.Sprint(f.Finding), "wipe it") {
				t.Errorf("%s: got %+v", c.text, f.Finding)
			}
		}
	}
}

func TestAClaimThatIsNotBoundIsNotClear(t *testing.T) {
	for _, events := range []string{
		"LAST SEEN   TYPE      REASON               OBJECT                       MESSAGE\n" +
			`5s          Warning   ProvisioningFailed   persistentvolumeclaim/data   storageclass.storage.k8s.io "fast" not found`,
		"Events:\n  Normal  FailedBinding  5s (x240 over 60m)  persistentvolume-controller  no persistent volumes available for this claim and no storage class is set",
		"Events:\n  Normal  ExternalProvisioning  5s (x240 over 60m)  persistentvolume-controller  Waiting for a volume to be created by the external provisioner 'disk.invalid'",
	} {
		if out, err := analyzeText(strings.NewReader(events + "\n")); err == nil {
			t.Errorf("%s\ngives %s", events, out)
		}
	}
}
