//go:build root && long

package e2e

import (
	"errors"
	"testing"

	"github.com/nodesleuth/nodesleuth/deploy/lab/ceph"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// The oldest kubelet has the in-tree plugin, which asks real Ceph for watchers before it maps.
func TestRBDImageInUse(t *testing.T) {
	const reason = "RBDImageInUse"
	leaveOutIf(t, errors.Join(vm.Runnable(), install.Release{Version: oldVersion, Minor: 17}.Runnable()))
	n, ctx := newNode(t, old, "watched"), t.Context()
	_, err := installCeph()
	must(t, err)
	storage, err := ceph.Start(ctx, n.cluster, "watched-storage")
	must(t, err)
	t.Cleanup(storage.Stop)
	must(t, storage.CreateImage(ctx, "db"))
	must(t, storage.Watch(ctx, "db"))
	source, err := storage.InTreeSource(ctx, n.Worker, "db")
	must(t, err)
	n.createOnClaim("db", source)

	// The plugin checks for most of a minute before it says anything.
	n.servesEachVolumeMode(n.startDriver())
	message := said(n.awaitEvent("Pod/db", string(reason)))
	t.Log(message)
	must(t, mentions(message, "kube/db (volume pv-watched-db)", "another client", "is still being used"))
	n.deletePods("db")
	n.wantEvents(n.oneEpisode(reason, "db")...)
}
