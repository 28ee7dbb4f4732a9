package kubelet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const k3sDataDir = "/var/lib/rancher/k3s"

// kubeletArgs gives the kubelet's flags, wherever its program keeps them.
func (f *Finder) kubeletArgs(c candidate) ([]string, error) {
	switch c.program {
	case kubelite:
		return f.kubeliteArgs(c)
	case k3s:
		kubeconfig, err := f.k3sKubeconfig(c.PID)
		return []string{"--kubeconfig=" + kubeconfig, "--root-dir=" + rootBySocket(f.path(c.PID, "net/unix"), f.openFiles(c.PID))}, err
	default:
		return c.args, nil
	}
}

// kubeliteArgs reads the file of flags as kubelite does: it drops quotes, and expands variables from kubelite's environment.
func (f *Finder) kubeliteArgs(c candidate) ([]string, error) {
	name := flagValue(c.args, "kubelet-args-file")
	if name == "" {
		return nil, errors.New("kubelite has no --kubelet-args-file")
	}
	path, err := f.resolve(c.PID, name)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	environment, err := c.Environ()
	if err != nil {
		return nil, err
	}
	variable := func(name string) string { return getenv(environment, name) }
	var args []string
	for line := range strings.Lines(strings.NewReplacer(`"`, "", "'", "").Replace(string(content))) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			args = append(args, strings.Fields(os.Expand(line, variable))...)
		}
	}
	return args, nil
}

// k3sKubeconfig finds the data directory by what the process has open, since its flags are hidden.
func (f *Finder) k3sKubeconfig(pid int) (string, error) {
	var dirs []string
	for _, file := range f.openFiles(pid) {
		if dir, ok := strings.CutSuffix(file, "/agent/containerd/containerd.log"); ok {
			dirs = append(dirs, dir)
		}
	}
	// It unpacks itself to DIR/data/HASH/bin, unless that version is in the default directory already.
	if executable, err := os.Readlink(f.path(pid, "exe")); err == nil {
		dirs = append(dirs, filepath.Join(executable, "../../../.."))
	}
	for _, dir := range append(dirs, k3sDataDir) {
		name := filepath.Join(dir, "agent/kubelet.kubeconfig")
		path, err := f.resolve(pid, name)
		if err == nil {
			_, err = os.Stat(path)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return name, err
		}
	}
	return "", fmt.Errorf("k3s has written no agent/kubelet.kubeconfig in %s, or in a data directory that it has open", k3sDataDir)
}

// rootBySocket finds the root directory by the socket that every kubelet binds in ROOT/pod-resources.
// table is /proc/PID/net/unix, whose last two columns are the inode and the path. procfs would cut a
// path at its first space, and reject the whole table if any socket's name has a newline.
func rootBySocket(table string, openFiles []string) string {
	content, _ := os.ReadFile(table) // Without it, the default is tried.
	for line := range strings.Lines(string(content)) {
		before, path, _ := strings.Cut(line, " /")
		root, _, ok := strings.Cut("/"+path, "/pod-resources/")
		if ok && slices.Contains(openFiles, "socket:["+before[strings.LastIndexByte(before, ' ')+1:]+"]") {
			return root
		}
	}
	return ""
}

// openFiles reads only the links, which touches no filesystem.
func (f *Finder) openFiles(pid int) []string {
	process, err := f.proc.Proc(pid)
	if err != nil {
		return nil
	}
	targets, _ := process.FileDescriptorTargets() // Without SYS_PTRACE, the kubeconfig gives the error.
	return targets
}
