package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
)

// ContainerdConfig is the path of a Node's settings for containerd.
const ContainerdConfig = "/etc/containerd/config.toml"

// Node is a worker as kubeadm would make it on Debian: systemd is pid 1, with cgroup v2 and AppArmor.
type Node struct {
	*Machine
	// Worker runs its commands in the machine.
	Worker *cluster.Worker
}

// AddNode boots a worker, with the images added so far, and waits until it is Ready. It has a namespace of the same name.
func AddNode(ctx context.Context, c *cluster.Cluster, name string, disk Disk, processors int) (*Node, error) {
	m, err := disk.Boot(ctx, c, name, processors, 2048)
	if err != nil {
		return nil, err
	}
	n := &Node{Machine: m, Worker: &cluster.Worker{Host: m.Host, Shell: m, IP: m.IP, Cluster: c}}
	c.Announce("Starting containerd and the kubelet on %s", name)
	for _, step := range []func(context.Context) error{n.configure, n.startContainerd, n.startKubelet, n.Worker.AwaitReady} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	_, err = c.Kubectl(ctx, "create", "namespace", name)
	return n, err
}

// Initiator is the name by which the node logs in to iSCSI targets.
func (n *Node) Initiator() string { return "iqn.2020-01.invalid.lab:" + n.Host.Name }

func (n *Node) configure(ctx context.Context) error {
	c := n.Worker.Cluster
	if _, err := c.Kubeconfig(n.Worker.User(), "system:nodes"); err != nil {
		return err
	}
	const ca, client = "/etc/kubernetes/pki/ca.crt", "/var/lib/kubelet/pki/kubelet-client-current.pem"
	errs := []error{
		n.CopyFile(ctx, filepath.Join(c.Release.Dir, "kubelet"), "/usr/bin/kubelet", 0o755),
		n.CopyFile(ctx, c.PEM("ca"), ca, 0o644),
		n.CopyFile(ctx, c.PEM(n.Worker.User()), client, 0o600),
	}
	for path, content := range map[string]string{
		"/etc/iscsi/initiatorname.iscsi": "InitiatorName=" + n.Initiator() + "\n",
		"/etc/kubernetes/kubelet.conf":   cluster.KubeconfigText(cluster.LoadBalancer, ca, client),
		"/etc/cni/net.d/lab.conflist":    cluster.CNIConfig,
		ContainerdConfig: fmt.Sprintf(`version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
cni = {bin_dir = "/usr/lib/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
`, cluster.PauseImage),
		"/var/lib/kubelet/config.yaml": fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: %s}}
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
`, ca),
		"/etc/lab-services.sh": cluster.ServiceRoute,
		"/etc/systemd/system/lab-services.service": `[Unit]
After=lab-network.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -e /etc/lab-services.sh
`,
		"/etc/systemd/system/kubelet.service": fmt.Sprintf(`[Unit]
Wants=lab-services.service
After=lab-services.service containerd.service
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/etc/default/kubelet
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf --node-ip=%s $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
`, n.IP),
	} {
		errs = append(errs, n.WriteFile(ctx, path, []byte(content), 0o644))
	}
	return errors.Join(errs...)
}

func (n *Node) startContainerd(ctx context.Context) error {
	if _, err := n.Run(ctx, "systemctl enable --now containerd"); err != nil {
		return err
	}
	for _, path := range n.Worker.Cluster.Images() {
		image, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if _, err := n.RunWithInput(ctx, image, "ctr", "--namespace=k8s.io", "images", "import", "-"); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) startKubelet(ctx context.Context) error {
	_, err := n.Run(ctx, "systemctl enable --now kubelet; sync")
	return err
}

// Reboot shuts the node down in order, and returns once it has booted again. Its kubelet may not have started yet.
func (n *Node) Reboot(ctx context.Context) error {
	boot, err := n.Run(ctx, printBootID+"; systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot")
	if err != nil {
		return err
	}
	return n.awaitBootAfter(ctx, boot)
}

// CutPower stops the node at once, and loses what it has not written to its disk. Undoing it returns as Reboot does.
func (n *Node) CutPower(ctx context.Context) (lab.Undo, error) {
	boot, err := n.Run(ctx, printBootID)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		return errors.Join(n.tell(ctx, "system_reset\ncont"), n.awaitBootAfter(ctx, boot))
	}, n.tell(ctx, "stop")
}

const printBootID = "cat /proc/sys/kernel/random/boot_id"

func (n *Node) awaitBootAfter(ctx context.Context, before string) error {
	return n.qemu.Await(ctx, func(ctx context.Context) error {
		// A machine that goes down does not close its connections.
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		boot, err := n.Run(ctx, printBootID)
		if err == nil && boot == before {
			return errors.New("it has not booted again")
		}
		return err
	})
}
