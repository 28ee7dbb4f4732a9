package kubeletlog

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func refusedClaim(pod string) string {
	return fmt.Sprintf(`%s"Error processing volume" err=%q pod="shop/%s" volumeName="data"`, header, fmt.Sprintf(
		`error processing PVC shop/%s: failed to fetch PVC from API server: persistentvolumeclaims %[1]q is forbidden: User "system:node:worker-1" cannot get resource `+
			`"persistentvolumeclaims" in API group "" in the namespace "shop": no relationship found between node 'worker-1' and this object`, pod), pod)
}

func failedMount(uid string) string {
	return header + `Operation for "{volumeName:kubernetes.io/csi/disk.csi^vol-1 podName: nodeName:}" failed. No retries permitted until ` +
		`2030-01-02 03:04:06.188041146 +0000 UTC m=+23.655198781 (durationBeforeRetry 500ms). Error: MountVolume.MountDevice failed for volume "pv-1" ` +
		`(UniqueName: "kubernetes.io/csi/disk.csi^vol-1") pod "db-0" (UID: "` + uid + `") : rpc error: code = Internal desc = the disk is not there`
}

func refusedSecret(name string) string {
	return header + `object-"shop"/"` + name + `": Failed to list *v1.Secret: ` + denial
}

var floods = map[string]func(string) string{"by name": refusedClaim, "by UID": failedMount, "by object": refusedSecret}

func TestAFloodSparesThisNodesPods(t *testing.T) {
	pod := facts.Pod{
		PodRef:  facts.PodRef{Namespace: "shop", Name: "ours", UID: "ours"},
		Volumes: []facts.Volume{{Needs: []facts.Object{{Resource: facts.Secrets, Namespace: "shop", Name: "ours"}}}},
	}
	for name, line := range floods {
		t.Run(name, func(t *testing.T) {
			var pods []facts.Pod
			store := NewStore()
			store.Pods = func() []facts.Pod { return pods }
			strangers := 0
			flood := func(count int) {
				for range count {
					strangers++
					store.Add(start, line(fmt.Sprint("p", strangers)))
				}
			}
			flood(maxSeries + 1)
			store.Add(start, line("ours"))
			flood(maxSeries / 2)
			pods = []facts.Pod{pod} // The agent learns of it well after its first line.
			flood(maxSeries)
			store.Add(start, line("ours"))
			flood(maxSeries + 1)

			series := store.Series(start)
			if !slices.ContainsFunc(series, func(s facts.Series) bool { return s.Count == 2 }) {
				t.Error("the pod's series did not last from one line to the next")
			}
			if want := uint64(strangers + 1 - maxSeries); len(series) != maxSeries || store.Evicted() != want {
				t.Errorf("%d series are kept and %d evicted, want %d and %d", len(series), store.Evicted(), maxSeries, want)
			}
		})
	}
}

func TestThisNodesPodsCannotOverfillTheStore(t *testing.T) {
	store := NewStore()
	store.Pods = func() []facts.Pod { return []facts.Pod{{PodRef: facts.PodRef{Namespace: "shop", Name: "ours"}}} }
	store.Add(start, refusedClaim("gone"))
	for i := range 2 * maxSeries {
		store.Add(start, strings.Replace(refusedClaim("ours"), `"data"`, fmt.Sprintf(`"v%d"`, i), 1))
	}
	if got := len(store.Series(start)); got != maxSeries {
		t.Errorf("%d series are kept", got)
	}
}

func TestStoredErrorsAreFitToQuote(t *testing.T) {
	for _, padding := range []int{0, maxRaw} {
		message := failedMount("ours") + "\n-o password=hunter2 " + strings.Repeat("x", padding)
		want, _ := Parse(start, message)
		store := NewStore()
		for range 2 {
			store.Add(start, message)
			if got := store.Series(start)[0].Error; got != want.Error || strings.Contains(got, "hunter2") {
				t.Errorf("got %q, want %q", got, want.Error)
			}
		}
	}
}

func TestTruncatedMessagesAreCounted(t *testing.T) {
	store := NewStore()
	joiner := NewJoiner(store.Add)
	for _, size := range []int{maxMessage / 2, 2 * maxMessage} {
		joiner.Add(start, header+strings.Repeat("x", size))
	}
	if joiner.Flush(); store.Truncated() != 1 {
		t.Errorf("%d are counted", store.Truncated())
	}
}

func BenchmarkFlood(b *testing.B) {
	for name, line := range floods {
		b.Run(name, func(b *testing.B) {
			lines := make([]string, 2*maxSeries)
			for i := range lines {
				lines[i] = line(fmt.Sprint("pod-", i))
			}
			joiner := NewJoiner(NewStore().Add)
			for i := 0; b.Loop(); i++ {
				joiner.Add(start, lines[i%len(lines)])
			}
		})
	}
}
