package agent

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestOnlyALoopThatHasStoppedIsNotAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor("")
		for range 10 {
			time.Sleep(2 * (report.MaxBlock + watchful.most))
			if err := m.alive(); err != nil {
				t.Fatalf("after twice the slowest healthy pass: %v", err)
			}
			m.beginPass(time.Now())
		}
		if time.Sleep(3*time.Minute + time.Second); m.alive() == nil {
			t.Error("a loop that has stopped is alive")
		}
		if m.beginPass(time.Now()); m.alive() != nil {
			t.Error("a loop that runs again is not alive")
		}
	})
}

func TestAProbeThatIsOffOrRestsHasNoSeries(t *testing.T) {
	m := newMonitor("")
	snapshot := &facts.Snapshot{Health: map[facts.ProbeName]facts.Health{
		facts.PodsProbe: facts.Healthy(), facts.MountsProbe: {Failure: "broken"}, facts.RBDProbe: {}, facts.EBPFProbe: facts.SwitchedOff("by choice"),
	}}
	m.record(api.Pass{Snapshot: snapshot, Time: time.Now()}, report.Status{})
	response := httptest.NewRecorder()
	m.metrics.Handler().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	for text, want := range map[string]bool{
		`probe_up{probe="pods"} 1`: true, `probe_up{probe="mounts"} 0`: true, `probe_up{probe="rbd"} 0`: true,
		"ebpf": false, "accessReviews": false,
	} {
		if strings.Contains(response.Body.String(), text) != want {
			t.Errorf("is %s there: want %t, in:\n%s", text, want, response.Body)
		}
	}
}
