package pods

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestASnapshotHasEachChangeBeforeItAndNoneAfter(t *testing.T) {
	pod := func(name string) *corev1.Pod { return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}} }
	var s store
	steps := []struct {
		change func() error
		want   []string
	}{
		{func() error { return s.Replace([]any{pod("c"), pod("b")}, "") }, []string{"b", "c"}},
		{func() error { return s.Add(pod("a")) }, []string{"a", "b", "c"}},
		{func() error { return s.Delete(pod("b")) }, []string{"a", "c"}},
		{func() error { return s.Replace(nil, "") }, nil},
	}
	var snapshots []facts.Pods
	for _, step := range steps {
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		snapshots = append(snapshots, s.snapshot().Pods)
	}
	for i, snapshot := range snapshots {
		if !slices.EqualFunc(snapshot.Items, steps[i].want, func(pod facts.Pod, name string) bool { return pod.Name == name }) {
			t.Errorf("after change %d, got %v, want %q", i, snapshot.Items, steps[i].want)
		}
	}
}
