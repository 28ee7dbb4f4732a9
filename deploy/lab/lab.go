// Package lab runs throwaway Kubernetes clusters, and causes real incidents in them. It needs root.
//
// This package holds only what its subpackages share:
//
//   - install gets Kubernetes and the Debian packages that the lab runs.
//   - host makes private namespaces, with no route out, that stand in for a machine.
//   - cluster runs a control plane and workers on such hosts.
//   - fault breaks a worker's network, credentials, journal, container runtime, CNI plugin or image pulls.
//   - csi, fuse and loop are a CSI driver, filesystems and disks, each with faults of its own.
//   - vm boots machines with their own kernel, up to a whole Debian worker.
//   - ceph runs Ceph, and storage runs NFS, SMB and iSCSI servers.
//   - prometheus scrapes an agent and evaluates its alerts.
//   - demo shows one incident from start to end.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// ErrNotRoot is returned by the steps that need root.
var ErrNotRoot = errors.New("the lab makes namespaces and cgroups, so it must run as root")

// Undo ends the fault that returned it.
type Undo func(context.Context) error

// Announce prints a line about the step that is starting. It ignores a failed write.
func Announce(progress io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(progress, "==> "+format+"\n", args...)
}

// AwaitLimit is much longer than any step takes on a busy machine.
const AwaitLimit = 5 * time.Minute

// Await polls until check returns nil, for at most AwaitLimit. When it gives up, its error includes check's last one.
func Await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, AwaitLimit)
	defer cancel()
	// It backs off because dozens of tests poll at once, some for minutes.
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: time.Second, Steps: math.MaxInt}
	var last error
	if err := backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		err := check(ctx)
		// A check that was cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	}); err != nil {
		return fmt.Errorf("%w: %w", err, last)
	}
	return nil
}
