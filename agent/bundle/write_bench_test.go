package bundle

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// BenchmarkAFullNode has 250 pods, and as many errors as the log's store keeps.
func BenchmarkAFullNode(b *testing.B) {
	var recorded facts.Scene
	content, err := os.ReadFile("../../deploy/golden/testdata/mount-failed/snapshot.json")
	if err != nil || json.Unmarshal(content, &recorded) != nil {
		b.Fatal("cannot read the scene", err)
	}
	s := recorded.Snapshot
	for i := range 4096 {
		pod, series := s.Pods.Items[0], s.Log.Series[0]
		pod.Name, pod.UID, pod.DirUID = fmt.Sprint("pod-", i%250), fmt.Sprint("uid-", i%250), fmt.Sprint("uid-", i%250)
		series.Pod, series.Error = pod.PodRef, fmt.Sprint(i, strings.Repeat(" an error", 40))
		if s.Log.Series = append(s.Log.Series, series); i < 250 {
			s.Pods.Items = append(s.Pods.Items, pod)
		}
	}
	look := &Look{Pass: api.NewPass(diagnose.Rulebook{}, s, recorded.Time)}
	b.ReportAllocs()
	for b.Loop() {
		archive, _, err := Write(Contents{Look: look})
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(len(archive)>>10), "KiB")
	}
}
