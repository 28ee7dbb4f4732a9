package claims

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestLookupsWaitOnlyWhileTheKubeletCannotReadTheClaim(t *testing.T) {
	bound := time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	pod := facts.Pod{PodRef: facts.PodRef{Namespace: "shop", Name: "a"}, Admitted: bound}
	for _, test := range []struct {
		lastRefusal, now time.Duration
		want             bool
	}{{0, 15, false}, {0, 16, true}, {12, 50, false}, {12, 57, true}} {
		refusals := facts.Series{First: bound, Signal: facts.Signal{Kind: facts.VolumeLookupFailed, Pod: pod.PodRef, Time: bound.Add(test.lastRefusal * time.Second)}}
		if got := inTrouble(pod, &facts.Snapshot{Log: facts.Log{Series: []facts.Series{refusals}}}, bound.Add(test.now*time.Second)); got != test.want {
			t.Errorf("%+v: got %t", test, got)
		}
	}
}
