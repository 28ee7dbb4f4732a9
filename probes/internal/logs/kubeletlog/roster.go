package kubeletlog

import "github.com/nodesleuth/nodesleuth/probes/facts"

// roster is this node's pods and the objects that they need, at one turn of a Store.
type roster struct {
	turn uint64
	// pods has each pod by its name alone, and by each of its UIDs alone.
	pods    map[facts.PodRef]bool
	objects map[facts.Object]bool
}

func newRoster(pods []facts.Pod, turn uint64) roster {
	r := roster{turn: turn, pods: make(map[facts.PodRef]bool, 2*len(pods)), objects: map[facts.Object]bool{}}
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

// isConcernedBy is also true of a signal that names neither a pod nor an object, and so is about the node itself.
func (r roster) isConcernedBy(signal facts.Signal) bool {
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
