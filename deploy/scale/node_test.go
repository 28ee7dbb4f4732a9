//go:build root && scale

package scale

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

const (
	kubeletLog = "/var/log/kubelet.log"
	// This switches off only the probes that a directory cannot simulate. None of them makes a request.
	agentConfig = "probes: {disable: [ebpf, kernelLog]}\n"
	kubeconfig  = `apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: agent}}]
clusters: [{name: lab, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: agent, user: {token: %q}}]
`
	// refusal is a line of a real 1.34 kubelet. It takes the time, the namespace, the claim, the node and the pod.
	refusal = `E%[1]s    1505 desired_state_of_world_populator.go:302] "Error processing volume" err="error processing PVC %[2]s/%[3]s: ` +
		`failed to fetch PVC from API server: persistentvolumeclaims \"%[3]s\" is forbidden: User \"system:node:%[4]s\" cannot get resource ` +
		`\"persistentvolumeclaims\" in API group \"\" in the namespace \"%[2]s\": no relationship found between node '%[4]s' and this object" ` +
		`pod="%[2]s/%[5]s" volumeName="data"` + "\n"
)

// node is a directory that stands in for a host, and the agent that reads it.
type node struct {
	name, root string
	agent      *host.Daemon
}

func (n *node) claim(i int) string { return n.name + "-" + strconv.Itoa(i) }

func (n *node) writeHost(caFile, token string) error {
	for name, content := range map[string]string{
		"proc/stat":                  fmt.Sprintln("btime", time.Now().Add(-24*time.Hour).Unix()),
		"proc/1/mountinfo":           "1 0 0:1 / / rw - rootfs rootfs rw\n",
		"proc/diskstats":             "",
		"sys/block/empty":            "",
		"sys/fs/cgroup/cgroup.procs": "",
		kubeletLog:                   "",
		"config.yaml":                agentConfig,
		"kubeconfig":                 fmt.Sprintf(kubeconfig, cluster.LoadBalancer, caFile, token),
	} {
		path := filepath.Join(n.root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) refuse(pod *corev1.Pod) error {
	log, err := os.OpenFile(filepath.Join(n.root, kubeletLog), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(log, refusal, time.Now().Format("0102 15:04:05.000000"), tenants, pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName, n.name, pod.Name)
	return errors.Join(err, log.Close())
}

func buildAgent(t *testing.T) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "nodesleuth")
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "../../cmd/nodesleuth").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	return binary
}

// startAgents replaces any that run. They share the control plane's network, and so serve no ports.
func (c *fleet) startAgents(t *testing.T) {
	t.Helper()
	must(t, each(len(c.nodes), func(i int) error {
		n := c.nodes[i]
		if n.agent != nil {
			if err := n.agent.Stop(syscall.SIGTERM); err != nil {
				return fmt.Errorf("the agent of %s: %w\n%s", n.name, err, n.agent.Output())
			}
		}
		return c.startAgent(n, 0)
	}))
}

func (c *fleet) startAgent(n *node, statePort int) (err error) {
	n.agent, err = c.Control.Spawn(n.name, c.binary, "run", "--node-name", n.name, "--host-root", n.root,
		"--kubeconfig", filepath.Join(n.root, "kubeconfig"), "--config", filepath.Join(n.root, "config.yaml"),
		"--kubelet-log-file", kubeletLog, "--kubelet-apiserver", cluster.LoadBalancer, "--state-port="+strconv.Itoa(statePort), "--metrics-address=",
		"--history-dir", filepath.Join(n.root, "history"))
	return err
}
