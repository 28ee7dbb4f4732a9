package judge

import (
	"maps"
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/nodesleuth/nodesleuth/agent/cluster"
)

// lastingLabels are those, with any prefix, that say what a pod is, and so stay the same through an upgrade.
var lastingLabels = []string{"app", "k8s-app", "name", "instance", "release", "component", "role", "tier", "control-plane"}

// selectorOf selects the attacher's replicas and no other pod, or reports false.
// A budget that takes in a DaemonSet's pods, as the node plugin's, allows no eviction at all.
func selectorOf(a cluster.Attacher) (labels.Selector, bool) {
	replicas := replicasOf(a)
	shared := labels.Set(maps.Clone(replicas[0].Labels))
	maps.DeleteFunc(shared, func(key, _ string) bool { return !slices.Contains(lastingLabels, path.Base(key)) })
	plain := shared.AsSelector()
	// Some drivers give all of their pods the same labels. Only a Deployment's have this one.
	ofDeployment, _ := labels.NewRequirement(appsv1.DefaultDeploymentUniqueLabelKey, selection.Exists, nil)
	for _, selector := range []labels.Selector{plain, plain.Add(*ofDeployment)} {
		exact := len(shared) > 0 && !slices.ContainsFunc(a.Neighbours, func(other labels.Set) bool { return selector.Matches(other) })
		for _, pod := range replicas {
			exact = exact && selector.Matches(labels.Set(pod.Labels))
		}
		if exact {
			return selector, true
		}
	}
	return nil, false
}
