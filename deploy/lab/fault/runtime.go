package fault

import (
	"context"
	"fmt"
	"os"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// KillSandboxes sends SIGKILL to the sandbox of every pod on the worker, the agent's too. The kubelet then stops their containers.
func KillSandboxes(ctx context.Context, w *cluster.Worker) error {
	return w.Script(ctx, `
		sandboxes=$(ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"==sandbox')
		pids=$(ctr -n k8s.io tasks ls | grep -F "$sandboxes" | awk '$3 == "RUNNING" { print $2 }')
		[ -n "$pids" ]
		for pid in $pids; do kill -KILL $pid || [ ! -e /proc/$pid ]; done`)
}

// StopContainerd stops containerd and leaves the containers running, as systemd does.
func StopContainerd(w *cluster.Worker) (lab.Undo, error) {
	return func(context.Context) error { return w.SpawnContainerd() }, w.Containerd.Stop(syscall.SIGTERM)
}

// FreezeContainerd stops containerd with SIGSTOP, so its socket stays open and no call is answered.
func FreezeContainerd(w *cluster.Worker) (lab.Undo, error) {
	return w.Containerd.Freeze()
}

// SwitchCgroupDriver restarts containerd with the systemd driver, while the kubelet keeps cgroupfs.
func SwitchCgroupDriver(w *cluster.Worker) (lab.Undo, error) {
	return reconfigureContainerd(w, func(config string) string {
		return config + `
		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
		runtime_type = "io.containerd.runc.v2"
		options = {SystemdCgroup = true}`
	})
}

// reconfigureContainerd restarts containerd with a changed configuration.
func reconfigureContainerd(w *cluster.Worker, change func(string) string) (lab.Undo, error) {
	path := w.Root() + "/run/containerd.toml"
	config, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	restart := func(config string) error {
		if err := host.WriteFile(path, config); err != nil {
			return err
		}
		if err := w.Containerd.Stop(syscall.SIGTERM); err != nil {
			return fmt.Errorf("containerd: %w", err)
		}
		return w.SpawnContainerd()
	}
	return func(context.Context) error { return restart(string(config)) }, restart(change(string(config)))
}

// FailRelists restarts the kubelet behind a proxy to containerd that refuses to list sandboxes. Every other call works.
// The fault begins after the kubelet has listed them once.
func FailRelists(ctx context.Context, w *cluster.Worker) (lab.Undo, error) {
	var proxy *host.Daemon
	serve := func(ctx context.Context, rule string) (err error) {
		if proxy != nil {
			_ = proxy.Stop(syscall.SIGKILL) // Its exit status is that signal.
		}
		if err := host.WriteFile(w.Root()+"/run/cri-proxy.cfg", `listen cri
	mode http
	timeout connect 10s
	timeout client 1h
	timeout server 1h
	bind unix@/run/cri-proxy.sock proto h2
	# An old kubelet gives the socket's path as the authority, which haproxy takes for the start of the request's path.
	http-request replace-uri ^.*(/runtime\.[^/]+/[^/]+)$ http://localhost\1
	server containerd unix@/run/containerd/containerd.sock proto h2
	`+rule+"\n"); err != nil {
			return err
		}
		if proxy, err = w.Spawn("cri-proxy", "haproxy", "-db", "-f", "/run/cri-proxy.cfg"); err != nil {
			return err
		}
		return proxy.Await(ctx, func(ctx context.Context) error { return w.Script(ctx, "grep -q cri-proxy.sock /proc/net/unix") })
	}
	if err := serve(ctx, ""); err != nil {
		return nil, err
	}
	w.KubeletFlags = append(w.KubeletFlags, "--container-runtime-endpoint=unix:///run/cri-proxy.sock")
	if err := w.RestartKubelet(ctx); err != nil {
		return nil, err
	}
	if err := w.Cluster.Create(ctx, w.Pod("listed", corev1.VolumeSource{})); err != nil {
		return nil, err
	}
	if err := w.Cluster.AwaitRunning(ctx, w.Name, "listed"); err != nil {
		return nil, err
	}
	return func(ctx context.Context) error { return serve(ctx, "") }, serve(ctx, "http-request deny deny_status 503 if { path_end /ListPodSandbox }")
}

// RemoveAgentImage keeps the agent's container from starting again.
func RemoveAgentImage(ctx context.Context, w *cluster.Worker) error {
	return w.Script(ctx, `ctr -n k8s.io images rm $(ctr -n k8s.io images ls -q | grep nodesleuth)`)
}
