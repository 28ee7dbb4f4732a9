package episode

import (
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAFallbackCountsFromTheEndOfItsPodsLastCause(t *testing.T) {
	began := time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	about := func(reason diagnose.Reason, uids ...string) diagnose.Finding {
		f := diagnose.Finding{Reason: reason, Since: began}
		for _, uid := range uids {
			f.Pods = append(f.Pods, diagnose.AffectedPod{PodRef: facts.PodRef{UID: uid}})
		}
		return f
	}
	x := explained{}
	fixed := began.Add(5 * time.Minute)
	x.apply(about("VolumeDetachStuck", "a"), fixed)

	if got := x.apply(about("VolumeMountTimeout", "a"), fixed.Add(119*time.Second)); !got.Tentative {
		t.Errorf("within the kubelet's backoff, got %+v", got)
	}
	if got := x.apply(about("VolumeMountTimeout", "a"), fixed.Add(2*time.Minute)); got.Tentative || !got.Since.Equal(fixed) {
		t.Errorf("after it, got %+v", got)
	}
	if got := x.apply(about("VolumeMountTimeout", "a", "b"), fixed); got.Tentative || !got.Since.Equal(began) {
		t.Errorf("with a pod that had no cause, got %+v", got)
	}
	if x.prune(fixed.Add(time.Hour)); len(x) != 0 {
		t.Errorf("an hour later, %v is remembered", x)
	}
}
