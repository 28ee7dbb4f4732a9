//go:build root

package e2e

import (
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// newClass makes a StorageClass of the worker's own.
func (n *node) newClass(name string, expandable bool) string {
	class := cluster.StorageClass(n.Name+"-"+name, storagev1.VolumeBindingImmediate)
	class.AllowVolumeExpansion = &expandable
	must(n.t, n.cluster.Create(n.t.Context(), class))
	return class.Name
}

func TestVolumeFull(t *testing.T) {
	const reason = "VolumeFull"
	n, ctx := newNode(t, current, "full"), t.Context()
	driver := n.startDriver()
	growing, fixed := n.newClass("growing", true), n.newClass("fixed", false)
	dirs := n.startPods(
		n.Pod("bytes", n.claimFrom(driver, "bytes", cluster.ClaimOptions{StorageClass: growing})),
		n.Pod("inodes", n.claimFrom(driver, "inodes", cluster.ClaimOptions{StorageClass: fixed})),
		n.Pod("nearly", n.claimFrom(driver, "nearly", cluster.ClaimOptions{})),
	)
	in := func(pod, script string) {
		must(t, n.Script(ctx, "cd %s/volumes/kubernetes.io~csi/*/mount; %s", dirs[pod], script))
	}
	in("nearly", "fallocate --length $(( $(stat -f -c '%a * %S' .) - 1000000 )) data")
	in("bytes", "! head -c 40M /dev/zero >data 2>/dev/null")
	in("inodes", "mkdir many; cd many; ! seq 9000 | xargs touch 2>/dev/null")
	began := time.Now()
	n.awaitPodTold("bytes", reason, began, "pv-full-bytes", "no bytes left", "StorageClass "+growing+" can expand it", "kubectl edit pvc --namespace full bytes")
	n.awaitPodTold("inodes", reason, began, "no inodes left", "StorageClass "+fixed+" cannot expand it")
	n.checkWithAPI(reason, "pv-full-bytes")

	in("bytes", "rm data")
	n.awaitEvent("Pod/bytes", "Resolved")
	n.deletePods("inodes")
	must(t, n.cluster.AwaitGone(ctx, n.Name, "inodes"))
	n.wantNoEventsOn("nearly")
	n.wantOnlyReasons(reason)
	n.wantHistory()
}
