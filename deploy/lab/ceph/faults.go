package ceph

import (
	"context"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// Blocklist fences the client of a device that Map returned.
func (s *Storage) Blocklist(ctx context.Context, g *vm.Guest, device string) error {
	address, err := g.Run(ctx, "cat /sys/bus/rbd/devices/"+strings.TrimPrefix(device, "/dev/rbd")+"/client_addr")
	if err == nil {
		_, err = s.Host.Run(ctx, "ceph", "osd", "blocklist", "add", address)
	}
	return err
}

// FreezeOSD stops the OSD's process. Its connections stay open, and Ceph still reports it as up.
func (s *Storage) FreezeOSD() (lab.Undo, error) {
	return s.osd.Freeze()
}

// CutOff resets a guest's connections to the monitor and the OSD.
func (s *Storage) CutOff(ctx context.Context, g *vm.Guest) (lab.Undo, error) {
	return func(ctx context.Context) error { return s.Host.Script(ctx, "nft delete table ip refuse") },
		s.Host.Script(ctx, `nft 'table ip refuse { chain in { type filter hook input priority 0; ip saddr %s ip protocol tcp reject with tcp reset; }; }'`, g.Worker.IP)
}
