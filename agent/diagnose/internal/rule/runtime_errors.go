package rule

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// runtimeStages are those at which a pod waits for a call to the runtime about one of its sandboxes or containers.
var runtimeStages = []Stage{StageSandbox, StageNetwork, StageStart, StageStop, StageNetworkTeardown}

// QuoteRuntime gives each pod of a finding that has no evidence the runtime's latest error about it. The runtime often logs
// why a call hangs long before the kubelet gives up on it. An error counts if it fits the reason's Patterns, or the pod waits for the runtime.
func (v *View) QuoteRuntime(f *Finding) {
	for i := range f.Pods {
		affected, pod := &f.Pods[i], v.podByUID[f.Pods[i].UID]
		if pod == nil || affected.Evidence != "" {
			continue
		}
		for _, series := range slices.Backward(v.Log.Series) {
			if series.Runtime != "" && (slices.Contains(runtimeStages, affected.Stage) || v.Fits(series)) && v.IsLive(series) && !series.Time.Before(Latest(pod.Admitted, pod.Deletion.Asked)) &&
				series.Pod.Matches(facts.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.DirUID}) {
				affected.Evidence = series.Runtime + ": " + series.Error
				f.Evidence = cmp.Or(f.Evidence, affected.Evidence)
				break
			}
		}
	}
}
