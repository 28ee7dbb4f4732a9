package pods

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Facts reduces a pod as a Watcher does, for a caller that is not on its node and so knows of no reboot.
func Facts(pod *corev1.Pod) facts.Pod { return reduce(pod, time.Time{}) }
