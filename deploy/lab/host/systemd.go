package host

import (
	"context"
	"fmt"
)

// UnitDir is the only directory from which a host's systemd loads units.
const UnitDir = "/run/units"

// StartSystemd runs the machine's systemd on the host, as root's service manager, since pid 1 is taken.
// It gives the host an /etc and a /usr/local/bin of its own, in which to install a service.
func (h *Host) StartSystemd(ctx context.Context) error {
	if err := h.Script(ctx, `
		mkdir -p /run/etc/changes /run/etc/work /run/systemd/system /run/user/0 %[1]s
		mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc/changes,workdir=/run/etc/work /etc
		cat /run/machine-id >/etc/machine-id
		mount -t tmpfs tmpfs /usr/local/bin
		for target in default basic; do echo '[Unit]' >%[1]s/$target.target; done`, UnitDir); err != nil {
		return err
	}
	systemd, err := h.Spawn("manager", "env", "XDG_RUNTIME_DIR=/run/user/0", "SYSTEMD_UNIT_PATH="+UnitDir, "/lib/systemd/systemd", "--user")
	if err != nil {
		return err
	}
	return systemd.Await(ctx, func(ctx context.Context) error {
		_, err := h.Systemctl(ctx, "is-active", "default.target")
		return err
	})
}

// Systemctl runs systemctl against the systemd that StartSystemd started.
func (h *Host) Systemctl(ctx context.Context, args ...string) (string, error) {
	out, err := h.Run(ctx, append([]string{"env", "XDG_RUNTIME_DIR=/run/user/0", "systemctl", "--user"}, args...)...)
	if err != nil {
		return out, fmt.Errorf("%w: %s", err, out)
	}
	return out, nil
}
