package metrics

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func scrape(tb testing.TB, m *Metrics) string {
	tb.Helper()
	response := httptest.NewRecorder()
	m.Handler().ServeHTTP(response, httptest.NewRequestWithContext(tb.Context(), http.MethodGet, "/metrics", nil))
	if response.Code != http.StatusOK {
		tb.Fatalf("got %d: %s", response.Code, response.Body)
	}
	return response.Body.String()
}

func wantLines(t *testing.T, m *Metrics, lines ...string) {
	t.Helper()
	text := scrape(t, m)
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Fatalf("%s is not in:\n%s", line, text)
		}
	}
}

func wantNone(t *testing.T, m *Metrics, parts ...string) {
	t.Helper()
	text := scrape(t, m)
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s is in:\n%s", part, text)
		}
	}
}

func incident() Pass {
	pod := func(name string) diagnose.AffectedPod {
		return diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: "private", Name: name}, Summary: "private"}
	}
	return Pass{
		Began: time.Now(), Took: 250 * time.Millisecond,
		Probes: map[string]Probe{"pods": {Working: true}, "rbd": {}},
		Snapshot: &facts.Snapshot{
			Log:    facts.Log{Evicted: 6, Truncated: 10, Reading: facts.LogReading{Lines: 100, Suppressed: 7}},
			Kernel: facts.KernelLog{Dropped: 8, Overruns: 9},
			APIPath: facts.APIPath{
				Lost: facts.PathLosses{Events: 1, Origins: 2, Records: 3},
				Tallies: []facts.Tally{{
					Address: netip.MustParseAddrPort("192.0.2.1:6443"), Retransmits: 9,
					Host: facts.ConnectCounts{Connected: 2, TimedOut: 3}, Pods: facts.ConnectCounts{Refused: 4}, Agent: facts.ConnectCounts{NoRoute: 5},
					Latency: facts.Latencies{Within: [...]uint64{0, 1, 1, 1, 1, 2, 2, 2}, Count: 2, Sum: 1500 * time.Millisecond},
				}},
			},
		},
		Report: report.Status{
			Findings: []diagnose.Finding{
				{Reason: "MountHung", Owner: diagnose.OwnerStorage, Subject: "private", Summary: "private", Pods: []diagnose.AffectedPod{pod("a"), pod("b")}},
				{Reason: "MountHung", Owner: diagnose.OwnerStorage, Evidence: "private", Pods: []diagnose.AffectedPod{pod("b"), pod("c")}},
				{Reason: "MountHung", Owner: diagnose.OwnerWorkload, Pods: []diagnose.AffectedPod{pod("d")}},
			},
			Conditions: map[diagnose.Condition]corev1.ConditionStatus{diagnose.VolumeHealthProblem: corev1.ConditionTrue, diagnose.RBDProblem: corev1.ConditionUnknown},
			Failing:    true, DroppedFindings: 4, RefusedEvents: 5,
		},
	}
}

func TestAPassBecomesSeries(t *testing.T) {
	m := New("v1.2.3")
	wantLines(t, m, "nodesleuth_passes_total 0")
	wantNone(t, m, "nodesleuth_findings", "nodesleuth_condition")

	m.Record(incident())
	wantLines(t, m,
		`nodesleuth_findings{condition="VolumeHealthProblem",owner="storage",reason="MountHung"} 2`,
		`nodesleuth_affected_pods{condition="VolumeHealthProblem",owner="storage",reason="MountHung"} 3`,
		`nodesleuth_findings{condition="",owner="workload",reason="MountHung"} 1`,
		`nodesleuth_findings{condition="KubeletAuthProblem",owner="control plane",reason="NodeAuthorizerLag"} 0`,
		`nodesleuth_condition{condition="VolumeHealthProblem",status="true"} 1`,
		`nodesleuth_condition{condition="RBDProblem",status="true"} 0`,
		`nodesleuth_condition{condition="RBDProblem",status="unknown"} 1`,
		`nodesleuth_reporting_up 0`,
		`nodesleuth_apiserver_connects_total{address="192.0.2.1:6443",origin="host",outcome="connected"} 2`,
		`nodesleuth_apiserver_connects_total{address="192.0.2.1:6443",origin="host",outcome="timeout"} 3`,
		`nodesleuth_apiserver_connects_total{address="192.0.2.1:6443",origin="pods",outcome="refused"} 4`,
		`nodesleuth_apiserver_connects_total{address="192.0.2.1:6443",origin="agent",outcome="no_route"} 5`,
		`nodesleuth_apiserver_connects_total{address="192.0.2.1:6443",origin="agent",outcome="timeout"} 0`,
		`nodesleuth_apiserver_connect_duration_seconds_bucket{address="192.0.2.1:6443",le="0.005"} 1`,
		`nodesleuth_apiserver_connect_duration_seconds_sum{address="192.0.2.1:6443"} 1.5`,
		`nodesleuth_apiserver_retransmits_total{address="192.0.2.1:6443"} 9`,
		`nodesleuth_probe_up{probe="pods"} 1`,
		`nodesleuth_probe_up{probe="rbd"} 0`,
		`nodesleuth_dropped_total{kind="tracer_events"} 1`,
		`nodesleuth_dropped_total{kind="tracer_origins"} 2`,
		`nodesleuth_dropped_total{kind="connect_records"} 3`,
		`nodesleuth_dropped_total{kind="untold_findings"} 4`,
		`nodesleuth_dropped_total{kind="refused_events"} 5`,
		`nodesleuth_dropped_total{kind="log_series"} 6`,
		`nodesleuth_dropped_total{kind="log_lines"} 7`,
		`nodesleuth_dropped_total{kind="kernel_lines"} 8`,
		`nodesleuth_dropped_total{kind="kernel_overruns"} 9`,
		`nodesleuth_dropped_total{kind="log_message_ends"} 10`,
		`nodesleuth_log_lines_total 100`,
		`nodesleuth_passes_total 1`,
		`nodesleuth_pass_seconds_total 0.25`,
	)
	wantNone(t, m, "private")
	if problems, err := testutil.GatherAndLint(m.registry); err != nil || len(problems) > 0 {
		t.Errorf("the names break Prometheus's conventions: %v %v", problems, err)
	}

	m.Record(Pass{Snapshot: &facts.Snapshot{}})
	wantLines(t, m, `nodesleuth_findings{condition="VolumeHealthProblem",owner="storage",reason="MountHung"} 0`)
	wantNone(t, m, "192.0.2.1", "nodesleuth_affected_pods", `owner="workload",reason="MountHung"`, `probe="rbd"`)
}

func TestLagIsTheAgeOfTheFacts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New("")
		record := func(probes map[string]Probe) {
			m.Record(Pass{Began: time.Now(), Snapshot: &facts.Snapshot{}, Probes: probes})
		}
		works := Probe{Working: true}
		record(map[string]Probe{"well": works, "behind": works, "stale": works, "failed": works, "never": {}})
		time.Sleep(time.Minute)
		record(map[string]Probe{"well": works, "behind": {Working: true, Behind: 20 * time.Second}, "stale": {Working: true, Stale: true}, "failed": {}, "never": {}, "new": {}})
		time.Sleep(time.Second)
		wantLines(t, m,
			`nodesleuth_probe_lag_seconds{probe="well"} 1`, `nodesleuth_probe_lag_seconds{probe="behind"} 21`, `nodesleuth_probe_lag_seconds{probe="new"} 1`,
			`nodesleuth_probe_lag_seconds{probe="stale"} 61`, `nodesleuth_probe_lag_seconds{probe="failed"} 61`, `nodesleuth_probe_lag_seconds{probe="never"} 61`)

		m.NoteUnchanged(time.Now())
		wantLines(t, m, `nodesleuth_probe_lag_seconds{probe="well"} 0`, `nodesleuth_probe_lag_seconds{probe="behind"} 21`, `nodesleuth_probe_lag_seconds{probe="failed"} 61`)

		// One that has rested, and then fails, has not lagged all that while.
		record(nil)
		time.Sleep(time.Hour)
		record(map[string]Probe{"well": {}})
		wantLines(t, m, `nodesleuth_probe_lag_seconds{probe="well"} 0`)
	})
}

// answer is a status, or 0 for none.
type answer int

func (a answer) RoundTrip(*http.Request) (*http.Response, error) {
	if a == 0 {
		return nil, errors.New("no answer")
	}
	return &http.Response{StatusCode: int(a), Body: http.NoBody}, nil
}

func TestRequestsAreCounted(t *testing.T) {
	for _, c := range []struct {
		method, path string
		answer       answer
		want         string
	}{
		{"GET", "/api/v1/nodes/worker", 200, `code="200",verb="get"`},
		{"GET", "/version", 0, `code="none",verb="get"`},
		{"GET", "/apis/storage.k8s.io/v1/volumeattachments/a", 404, `code="404",verb="get"`},
		{"GET", "/api/v1/namespaces/shop/events/a", 299, `code="other",verb="get"`},
		{"GET", "/api/v1/pods?fieldSelector=a/b", 429, `code="429",verb="list"`},
		{"GET", "/gateway/api/v1/namespaces/shop/events", 200, `code="200",verb="list"`},
		{"GET", "/api/v1/pods?watch=true", 200, `code="200",verb="watch"`},
		{"POST", "/api/v1/namespaces/shop/events", 201, `code="201",verb="create"`},
		{"PATCH", "/api/v1/nodes/worker/status", 403, `code="403",verb="patch"`},
	} {
		m := New("")
		response, err := m.CountRequests(c.answer).RoundTrip(httptest.NewRequestWithContext(t.Context(), c.method, c.path, nil))
		if err == nil {
			_ = response.Body.Close()
		}
		wantLines(t, m, "nodesleuth_api_requests_total{"+c.want+"} 1")
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile("../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestTheRulesTheDashboardAndTheDocsAgreeWithAScrape(t *testing.T) {
	m := New("")
	m.Record(incident())
	text, docs := scrape(t, m), read(t, "docs/monitoring.md")
	metricName := regexp.MustCompile(`[^:\w]((?:nodesleuth|process|go)_\w+)`)
	for _, path := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json", "docs/monitoring.md"} {
		names := metricName.FindAllStringSubmatch(read(t, path), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name[1] + `[ {]`).MatchString(text) {
				t.Errorf("%s names %s, which a scrape lacks", path, name[1])
			}
		}
	}
	for _, name := range regexp.MustCompile(`# TYPE (nodesleuth_\w+)|kind="(\w+)"`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(docs, "`"+name[1]+name[2]+"`") {
			t.Errorf("docs/monitoring.md lacks %s", name[1]+name[2])
		}
	}
}

func BenchmarkScrape(b *testing.B) {
	m := New("")
	pass := incident()
	for port := range uint16(6) { // With five apiservers, the Service IP and a load balancer.
		pass.Snapshot.APIPath.Tallies = append(pass.Snapshot.APIPath.Tallies, facts.Tally{Address: netip.AddrPortFrom(netip.IPv6Loopback(), port)})
	}
	m.Record(pass)
	for b.Loop() {
		scrape(b, m)
	}
}
