package ceph

import (
	"context"
	"fmt"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// Map maps an image in a guest, with a client of its own, and returns the device's path.
// It asks the kernel directly, as the rbd tool is slow to start under emulation.
func (s *Storage) Map(ctx context.Context, g *vm.Guest, image string) (string, error) {
	return g.Run(ctx, fmt.Sprintf(`
		ls /sys/bus/rbd/devices >/run/mapped
		echo '%s:6789 name=k8s,secret=%s,noshare %s %s -' >/sys/bus/rbd/add_single_major
		for id in $(ls /sys/bus/rbd/devices); do grep -qx $id /run/mapped || echo /dev/rbd$id; done`, s.IP, s.key, Pool, image))
}

// FailToMap runs rbd map in a guest as ceph-csi does, and returns ceph-csi's error. It always uses the key of the user k8s.
func (s *Storage) FailToMap(ctx context.Context, g *vm.Guest, user, image string) (string, error) {
	return g.Run(ctx, fmt.Sprintf(`
		output=$(rbd --conf /dev/null -m %s:6789 --id %s --key %s map --options noudev %s/%s 2>&1) && exit 1
		echo "rbd: map failed with error an error (exit status $?) occurred while running rbd, rbd error output: $output"`, s.IP, user, s.key, Pool, image))
}

// Unmap removes a device that Map returned.
func (s *Storage) Unmap(ctx context.Context, g *vm.Guest, device string) error {
	_, err := g.Run(ctx, "echo "+strings.TrimPrefix(device, "/dev/rbd")+" >/sys/bus/rbd/remove_single_major")
	return err
}
