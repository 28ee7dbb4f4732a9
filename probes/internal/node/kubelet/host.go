package kubelet

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// devicePlugins is where every kubelet binds a socket, whatever its root directory, its distribution or its container.
const devicePlugins = "/var/lib/kubelet/device-plugins"

// socketTable is the host's /proc/net/unix. Reading it needs no capability.
type socketTable string

func readSockets(procDir string) socketTable {
	table, _ := os.ReadFile(filepath.Join(procDir, "1/net/unix")) // An empty table shows neither a kubelet nor a runtime.
	return socketTable(table)
}

func (t socketTable) hasKubelet() bool {
	return strings.Contains(string(t), "/device-plugins/kubelet.sock\n")
}

// hasRuntime also shows that this is the node's network namespace, and not that of a container which has the node's files.
func (t socketTable) hasRuntime() bool {
	return strings.Contains(string(t), "/containerd.sock\n") || strings.Contains(string(t), "/crio.sock\n")
}

// hasRunKubelet is false after kubeadm reset, and without SYS_PTRACE.
func hasRunKubelet(procDir string) bool {
	_, err := os.Lstat(filepath.Join(procDir, "1/root", devicePlugins))
	return err == nil
}

// isShuttingDown goes by the file with which systemd refuses logins, from up to 5 minutes before a shutdown.
// One that is much older than the kubelet's stop is an administrator's.
func isShuttingDown(procDir string, stopped time.Time) bool {
	info, err := os.Lstat(filepath.Join(procDir, "1/root/run/nologin"))
	return err == nil && stopped.Sub(info.ModTime()) < 15*time.Minute
}
