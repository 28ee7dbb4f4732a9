package workloads

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestHowManyPodsAJobLacks(t *testing.T) {
	type spec = batchv1.JobSpec
	type status = batchv1.JobStatus
	five, failed := new(int32(5)), []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Reason: "BackoffLimitExceeded"}}
	for name, test := range map[string]struct {
		spec   spec
		status status
		want   int
	}{
		"new":                {spec{}, status{}, 1},
		"some refused":       {spec{Parallelism: five, Completions: five}, status{Active: 2}, 3},
		"nearly done":        {spec{Parallelism: five, Completions: five}, status{Active: 1, Succeeded: 4}, 0},
		"its queue is empty": {spec{Parallelism: five}, status{Active: 1, Succeeded: 1}, 0},
		"suspended":          {spec{Suspend: new(true)}, status{}, 0},
		"given up":           {spec{}, status{Conditions: failed}, 0},
	} {
		if got := Job(&batchv1.Job{Spec: test.spec, Status: test.status}).Missing; got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
