package cluster

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

const (
	// PodSubnet is the first three bytes of the /24 from which each worker gives its pods their addresses.
	PodSubnet = "10.78.0."
	// CNIPluginDir has a worker's own links to the machine's CNI plugins, so that a fault can replace one.
	CNIPluginDir = "/run/cni-plugins"
	// CNIConfig gives the pods of a worker a bridge.
	CNIConfig = `{"cniVersion": "0.4.0", "name": "lab", "plugins": [
		{"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "` + PodSubnet + `0/24"}}]}`
	// ServiceRoute is the script that stands in for kube-proxy.
	ServiceRoute = `
		ip route add ` + ServiceIP + ` via ` + apiServerIP + `
		nft 'table ip services { chain out { type nat hook output priority -100; ip daddr ` + ServiceIP + ` tcp dport 443 dnat to ` + APIServerAddress + `; }; }'`
)

// Worker is a node. It has a namespace of the same name for its workloads.
// Its methods that restart a daemon must not be called concurrently.
type Worker struct {
	*host.Host
	IP string
	// Shell runs the worker's commands, if it is not its Host that does, as under QEMU. The methods that reach a daemon then do not apply.
	Shell Shell
	// KubeletFlags are added to the kubelet's at its next start.
	KubeletFlags []string

	Cluster *Cluster
	// Journald and Containerd are replaced when they restart.
	Journald, Containerd *host.Daemon

	kubelet *host.Daemon
}

// AddWorker starts a node, with the images added so far, and waits until it is Ready.
func (c *Cluster) AddWorker(ctx context.Context, name string) (*Worker, error) {
	c.Announce("Starting journald, containerd and the kubelet on %s", name)
	h, err := c.newHost(name)
	if err != nil {
		return nil, err
	}
	index := int(c.workers.Add(1)) - 1
	w := &Worker{Host: h, IP: Subnet + strconv.Itoa(firstWorker+index), Cluster: c}
	if _, err := c.Kubeconfig(w.User(), "system:nodes"); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{
		func(ctx context.Context) error { return w.connect(ctx, index) },
		w.configure, w.startJournald, w.startContainerd, w.RestartKubelet, w.AwaitReady,
	} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	_, err = c.Kubectl(ctx, "create", "namespace", name)
	return w, err
}

// User is the name that the kubelet authenticates as.
func (w *Worker) User() string { return "system:node:" + w.Name }

// connect plugs the worker into the control plane's bridge. It gets no default route.
func (w *Worker) connect(ctx context.Context, index int) error {
	control := w.Cluster.Control
	port := "worker" + strconv.Itoa(index)
	if err := w.Connect(ctx, control, port); err != nil {
		return err
	}
	return errors.Join(
		control.Script(ctx, "ip link set %s master lab0 up", port),
		w.Script(ctx, "ip address add %s/24 dev eth0; ip link set eth0 up"+ServiceRoute, w.IP),
	)
}

func (w *Worker) configure(ctx context.Context) error {
	c := w.Cluster
	files := map[string]string{
		"/run/machine-id":                       fmt.Sprintf("%x\n", md5.Sum([]byte(w.Path()))),
		"/run/systemd/journald.conf.d/lab.conf": "[Journal]\nStorage=persistent\nReadKMsg=no\nAudit=\nForwardToWall=no\n",
		"/run/cni/lab.conflist":                 CNIConfig,
		"/run/containerd.toml": fmt.Sprintf(`version = 2
			[plugins."io.containerd.internal.v1.opt"]
			path = "/var/lib/containerd/opt"
			[plugins."io.containerd.grpc.v1.cri"]
			sandbox_image = %q
			restrict_oom_score_adj = true
			disable_apparmor = true
			disable_hugetlb_controller = true
			cni = {bin_dir = %q, conf_dir = "/run/cni"}`, WorkloadImage, CNIPluginDir),
		"/var/lib/kubelet/config.yaml": fmt.Sprintf(`{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
			"authentication": {"x509": {"clientCAFile": %q}}, "cgroupDriver": "cgroupfs", "failSwapOn": false,
			"imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "10Mi"}, "makeIPTablesUtilChains": false}`, c.PEM("ca")),
	}
	for path, content := range files {
		if err := host.WriteFile(w.Root()+path, content); err != nil {
			return err
		}
	}
	// The kubelet writes these settings of the whole machine when it starts, so it is given copies.
	return errors.Join(c.pointKubeconfig(w.User(), LoadBalancer), w.Script(ctx, `
		mount --bind /run/machine-id /etc/machine-id
		for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
			[ -e /proc/sys/$setting ] || continue
			copy=$(mktemp -p /run)
			cat /proc/sys/$setting >$copy
			mount --bind $copy /proc/sys/$setting
		done
		mkdir %s
		ln -s /usr/lib/cni/* %[1]s
		mount --make-rshared /`, CNIPluginDir))
}

func (w *Worker) startJournald(ctx context.Context) (err error) {
	if w.Journald, err = w.Spawn("systemd-journald", install.JournaldPath); err != nil {
		return err
	}
	return w.Journald.Await(ctx, func(ctx context.Context) error { return w.Script(ctx, "journalctl --sync; journalctl --flush") })
}

// RestartJournald restarts journald, and then the kubelet, because no systemd keeps its log stream open.
func (w *Worker) RestartJournald(ctx context.Context) error {
	if err := w.Journald.Stop(syscall.SIGTERM); err != nil {
		return fmt.Errorf("journald: %w", err)
	}
	if err := w.startJournald(ctx); err != nil {
		return err
	}
	return w.RestartKubelet(ctx)
}

// SpawnContainerd starts containerd, and does not wait for it.
func (w *Worker) SpawnContainerd() (err error) {
	w.Containerd, err = w.Spawn("containerd", "systemd-cat", "--identifier=containerd", "containerd", "--config=/run/containerd.toml")
	return err
}

func (w *Worker) startContainerd(ctx context.Context) error {
	if err := w.SpawnContainerd(); err != nil {
		return err
	}
	for _, image := range w.Cluster.Images() {
		if err := w.Containerd.Await(ctx, func(ctx context.Context) error {
			_, err := w.Run(ctx, "ctr", "--namespace=k8s.io", "images", "import", image)
			return err
		}); err != nil {
			log, _ := w.Run(ctx, "journalctl", "--unit=containerd", "--lines=20", "--output=cat")
			return fmt.Errorf("%w%s", err, log)
		}
	}
	return nil
}

// RestartKubelet stops the kubelet if it runs, and starts it.
func (w *Worker) RestartKubelet(context.Context) error {
	return w.RelaunchKubelet("kubelet", "systemd-cat", "--identifier=kubelet", "kubelet")
}

// StopKubelet stops the kubelet if it runs, and leaves its containers running.
func (w *Worker) StopKubelet() {
	if w.kubelet != nil {
		_ = w.kubelet.Stop(syscall.SIGTERM) // Its exit status varies by version.
	}
}

// FreezeKubelet stops the kubelet with SIGSTOP.
func (w *Worker) FreezeKubelet() (lab.Undo, error) { return w.kubelet.Freeze() }

// RelaunchKubelet is RestartKubelet as another distribution would do it: in the unit NAME.service, by a
// Command that is given the kubelet's flags, and that passes SIGTERM on.
func (w *Worker) RelaunchKubelet(name string, command ...string) (err error) {
	w.StopKubelet()
	args := []string{
		"--config=/var/lib/kubelet/config.yaml",
		"--kubeconfig=" + w.Cluster.kubeconfigPath(w.User()), "--node-ip=" + w.IP, "--resolv-conf=",
		"--container-runtime-endpoint=unix:///run/containerd/containerd.sock", "--volume-plugin-dir=/var/lib/flexvolume",
	}
	switch minor := w.Cluster.Release.Minor; {
	case minor < 24:
		args = append(args, "--container-runtime=remote")
	case minor >= 35:
		args = append(args, "--fail-cgroupv1=false")
	}
	if w.Cluster.Release.JSONLogs {
		args = append(args, "--logging-format=json")
	}
	w.kubelet, err = w.Spawn(name, slices.Concat(command, args, w.KubeletFlags)...)
	return err
}

// AwaitReady waits until the Node is Ready.
func (w *Worker) AwaitReady(ctx context.Context) error {
	await := lab.Await
	if w.kubelet != nil {
		await = w.kubelet.Await
	}
	if err := await(ctx, func(ctx context.Context) error {
		return w.Expect(ctx, corev1.NodeReady, corev1.ConditionTrue)
	}); err != nil {
		log, _ := w.Run(ctx, "journalctl", "--unit=kubelet", "--lines=20", "--output=cat")
		return fmt.Errorf("%w%s", err, log)
	}
	return nil
}

// Condition returns one of the Node's conditions. It is zero if the Node has none of that type.
func (w *Worker) Condition(ctx context.Context, name corev1.NodeConditionType) (corev1.NodeCondition, error) {
	var node corev1.Node
	err := w.Cluster.Get(ctx, "/api/v1/nodes/"+w.Name, &node)
	for _, condition := range node.Status.Conditions {
		if condition.Type == name {
			return condition, nil
		}
	}
	return corev1.NodeCondition{}, err
}

// Expect returns an error unless the Node's condition has the status now.
func (w *Worker) Expect(ctx context.Context, name corev1.NodeConditionType, status corev1.ConditionStatus) error {
	condition, err := w.Condition(ctx, name)
	if err == nil && condition.Status != status {
		return fmt.Errorf("%s of %s is %q, not %s: %s", name, w.Name, condition.Status, status, condition.Message)
	}
	return err
}

// PointKubelet restarts the kubelet with another HOST:PORT for the apiserver.
func (w *Worker) PointKubelet(ctx context.Context, server string) error {
	if err := w.Cluster.pointKubeconfig(w.User(), server); err != nil {
		return err
	}
	return w.RestartKubelet(ctx)
}
