//go:build root && long

package e2e

import (
	"errors"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// The oldest kubelet has the in-tree plugin, which asks real Ceph for watchers before it maps.
func TestRBDImageInUse(t *testing.T) {
	const reason = diagnose.RBDImageInUse
	leaveOutIf(t, errors.Join(lab.GuestRunnable(), lab.Release{Version: oldVersion, Minor: 17}.Runnable()))
	n, ctx := newNode(t, old, "watched"), t.Context()
	_, err := installCeph()
	must(t, err)
	ceph, err := n.cluster.AddCeph(ctx, "watched-storage")
	must(t, err)
	t.Cleanup(ceph.Stop)
	must(t, ceph.CreateImage(ctx, "db"))
	must(t, ceph.Watch(ctx, "db"))
	source, err := ceph.InTreeSource(ctx, n.Worker, "db")
	must(t, err)
	n.createOnClaim("db", source)

	// The plugin checks for most of a minute before it says anything.
	n.servesEachVolumeMode(n.startDriver())
	message := n.awaitEvent("Pod/db", string(reason)).Message
	t.Log(message)
	must(t, mentions(message, "kube/db (volume pv-watched-db)", "another client", "is still being used"))
	n.deletePods("db")
	n.wantEvents(n.toldOnce(reason, "db")...)
}
