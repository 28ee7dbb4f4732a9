package objects

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestStops(t *testing.T) {
	got := convert(t, `
status:
  containerStatuses:
    - {name: steady, state: {running: {startedAt: "2030-01-02T00:01:00Z"}}}
    - name: rebooted
      restartCount: 1
      state: {running: {startedAt: "2030-01-02T00:01:00Z"}}
      lastState: {terminated: {exitCode: 255, startedAt: "2030-01-01T00:00:00Z", finishedAt: "2030-01-02T00:00:30Z"}}
    - name: resumed
      restartCount: 3
      state: {running: {startedAt: "2030-01-02T00:03:00Z"}}
      lastState: {terminated: {exitCode: 0, startedAt: "2030-01-02T00:01:00Z", finishedAt: "2030-01-02T00:02:00Z"}}
    - name: ended
      restartCount: 3
      state: {terminated: {exitCode: 137, reason: OOMKilled, startedAt: "2030-01-02T00:03:00Z", finishedAt: "2030-01-02T00:04:00Z"}}
      lastState: {terminated: {exitCode: 0, startedAt: "2030-01-02T00:01:00Z", finishedAt: "2030-01-02T00:02:00Z"}}`).Stops
	minute := func(m int) time.Time { return time.Date(2030, 1, 2, 0, m, 0, 0, time.UTC) }
	want := []facts.Stop{
		{Container: "resumed", Started: minute(1), Finished: minute(2), Earlier: 2, Resumed: minute(3)},
		{Container: "ended", Started: minute(3), Finished: minute(4), Earlier: 3, ExitCode: 137, OutOfMemory: true},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestController(t *testing.T) {
	for owner, want := range map[string]string{
		`{kind: ReplicaSet, name: web-5d8f, controller: true}`: "Deployment/web",
		`{kind: StatefulSet, name: db, controller: true}`:      "StatefulSet/db",
		`{kind: Node, name: n1, controller: true}`:             "",
		`{kind: ConfigMap, name: settings}`:                    "",
	} {
		if got := convert(t, `metadata: {labels: {pod-template-hash: 5d8f}, ownerReferences: [`+owner+`]}`).Controller; got != want {
			t.Errorf("got %q for %s", got, owner)
		}
	}
}
