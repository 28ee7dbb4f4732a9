package kubeletlog

import "github.com/nodesleuth/nodesleuth/probes/facts"

// localPods holds this node's pods and the objects that they need.
type localPods struct {
	// sequence is the Store's at the time when the pods were listed.
	sequence uint64
	// pods has each pod once by its name alone, and once by each of its UIDs alone.
	pods    map[facts.PodRef]bool
	objects map[facts.Object]bool
}

func newLocalPods(pods []facts.Pod, sequence uint64) localPods {
	r := localPods{sequence: sequence, pods: make(map[facts.PodRef]bool, 2*len(pods)), objects: map[facts.Object]bool{}}
	need := func(objects []facts.Object) {
		for _, object := range objects {
			r.objects[object] = true
		}
	}
	for _, pod := range pods {
		for _, ref := range []facts.PodRef{{Namespace: pod.Namespace, Name: pod.Name}, {UID: pod.UID}, {UID: pod.DirUID}} {
			r.pods[ref] = true
		}
		need(pod.Needs)
		for _, volume := range pod.Volumes {
			need(volume.Needs)
		}
	}
	return r
}

// concernedBy reports whether the signal is about one of the pods or objects. One that names nothing is about the node itself, and counts too.
func (r localPods) concernedBy(signal facts.Signal) bool {
	switch {
	case signal.Pod.UID != "":
		return r.pods[facts.PodRef{UID: signal.Pod.UID}]
	case signal.Pod.Name != "":
		return r.pods[signal.Pod]
	case signal.Object.Name != "":
		return r.objects[signal.Object]
	default:
		return signal.Volume == ""
	}
}
