// Package install gets the programs that the lab runs: Kubernetes, and Debian packages.
package install

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

// These paths are the same on the machine and on every host of the lab.
const (
	SystemPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	JournaldPath = "/lib/systemd/systemd-journald"
	BusyboxPath  = "/bin/busybox"
)

// Package is a Debian package. It is installed only if its Program is missing, so that Docker's containerd, for example, is kept.
type Package struct {
	Name, Program string
	// Service is a unit that Debian starts on installation. It is disabled, because the lab runs its own copy.
	Service string
}

var basePackages = []Package{
	{Name: "busybox-static", Program: BusyboxPath},
	{Name: "containerd", Program: "containerd", Service: "containerd"},
	{Name: "containernetworking-plugins", Program: "/usr/lib/cni/bridge"},
	{Name: "e2fsprogs", Program: "mkfs.ext4"},
	{Name: "etcd-server", Program: "etcd", Service: "etcd"},
	{Name: "haproxy", Program: "haproxy", Service: "haproxy"},
	{Name: "iproute2", Program: "ip"},
	{Name: "iptables", Program: "iptables"},
	{Name: "nftables", Program: "nft"},
	{Name: "runc", Program: "runc"},
	{Name: "systemd", Program: JournaldPath},
	{Name: "xfsprogs", Program: "mkfs.xfs"},
}

func (p Package) isInstalled() bool {
	if p.Program == BusyboxPath {
		return isStatic(BusyboxPath)
	}
	return FindProgram(p.Program) != ""
}

// FindProgram searches SystemPath rather than the caller's PATH. It returns "" if the program is missing.
func FindProgram(name string) string {
	dirs := filepath.SplitList(SystemPath)
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}

func isStatic(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// Base installs the Debian packages that every cluster needs, if the machine lacks them.
func Base(ctx context.Context, progress io.Writer) error {
	return Debian(ctx, basePackages, progress)
}

// Debian installs those of the packages that the machine lacks.
func Debian(ctx context.Context, packages []Package, progress io.Writer) error {
	if os.Geteuid() != 0 {
		return lab.ErrNotRoot
	}
	// Lock before checking, because a program may exist while the rest of its package is still being installed.
	unlock, err := LockApt(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var names, services []string
	for _, p := range packages {
		if p.isInstalled() {
			continue
		}
		if names = append(names, p.Name); p.Service != "" {
			services = append(services, p.Service+".service")
		}
	}
	switch {
	case len(names) == 0:
		return nil
	case FindProgram("apt-get") == "":
		return fmt.Errorf("install your distribution's equivalents of these Debian packages: %s", strings.Join(names, " "))
	}
	lab.Announce(progress, "Installing Debian packages: %s", strings.Join(names, " "))
	commands := [][]string{{"apt-get", "-q", "update"}, append([]string{"apt-get", "-q", "install", "--yes", "--no-install-recommends"}, names...)}
	if _, err := os.Stat("/run/systemd/system"); err == nil && len(services) > 0 {
		commands = append(commands, append([]string{"systemctl", "disable", "--now"}, services...))
	}
	for _, args := range commands {
		cmd := exec.CommandContext(ctx, FindProgram(args[0]), args[1:]...)
		cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive", "PATH="+SystemPath)
		cmd.Stdout, cmd.Stderr = progress, progress
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
	}
	return nil
}
