package fault

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// StopKubelet stops the kubelet, as systemctl stop does.
func StopKubelet(w *cluster.Worker) lab.Undo {
	w.StopKubelet()
	return w.RestartKubelet
}

// SuperviseKubelet restarts the kubelet with more flags, and again 3 s after each exit, as systemd does.
func SuperviseKubelet(w *cluster.Worker, flags ...string) (lab.Undo, error) {
	before := w.KubeletFlags
	w.KubeletFlags = slices.Concat(before, flags)
	defer func() { w.KubeletFlags = before }()
	return w.RestartKubelet, w.RelaunchKubelet("kubelet", "systemd-cat", "--identifier=kubelet", "sh", "-c",
		`trap 'kill $!; wait; exit' TERM; while :; do kubelet "$@" & wait $!; sleep 3 & wait $!; done`, "sh")
}

// MisconfigureKubelet makes the kubelet exit at each start, for want of the file /run/absent.crt.
func MisconfigureKubelet(w *cluster.Worker) (lab.Undo, error) {
	return SuperviseKubelet(w, "--client-ca-file=/run/absent.crt")
}

// PanicKubelet makes the kubelet panic at each start, as it makes a ticker with no interval.
func PanicKubelet(w *cluster.Worker) (lab.Undo, error) {
	return SuperviseKubelet(w, "--pod-manifest-path=/run/manifests", "--file-check-frequency=0s")
}

// BlockKubelet restarts the kubelet with a config file whose read never ends, as on a dead mount.
func BlockKubelet(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	if err := w.Script(ctx, "mkfifo /run/silent.yaml"); err != nil {
		return nil, err
	}
	return SuperviseKubelet(w, "--config=/run/silent.yaml")
}

// FreezeKubeletsCgroup does what systemctl freeze does.
func FreezeKubeletsCgroup(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	set := func(ctx context.Context, frozen int) error {
		return w.Script(ctx, `root=/sys/fs/cgroup; [ ! -d $root/unified ] || root=$root/unified
			echo %d >$root/system.slice/kubelet.service/cgroup.freeze`, frozen)
	}
	return func(ctx context.Context) error { return set(ctx, 0) }, set(ctx, 1)
}

// AgeKubeletCertificate restarts the kubelet with a client certificate that is an hour old, and has that much time left.
// Undoing it renews the certificate under the running kubelet, as rotation does.
func AgeKubeletCertificate(ctx context.Context, w *cluster.Worker, left time.Duration) (lab.Undo, error) {
	return func(context.Context) error {
		return w.Cluster.Issue(w.User(), cluster.CertificateLifetime, pkix.Name{CommonName: w.User(), Organization: []string{"system:nodes"}})
	}, reissue(ctx, w, w.User(), left)
}

// BeginShutdown leaves the file with which systemd refuses logins during a shutdown, and stops the kubelet.
func BeginShutdown(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	err := w.Script(ctx, "echo 'System is going down.' >/run/nologin")
	start := StopKubelet(w)
	return func(ctx context.Context) error { return errors.Join(start(ctx), w.Script(ctx, "rm /run/nologin")) }, err
}
