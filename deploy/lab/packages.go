package lab

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const (
	systemPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	journaldPath = "/lib/systemd/systemd-journald"
	busyboxPath  = "/bin/busybox"
)

// debianPackage is installed only if its program is missing, so that Docker's containerd, say, is left alone.
type debianPackage struct {
	name, program string
	// service is one that Debian starts on installation, and that the machine has no use for.
	service string
}

var debianPackages = []debianPackage{
	{name: "busybox-static", program: busyboxPath},
	{name: "containerd", program: "containerd", service: "containerd"},
	{name: "containernetworking-plugins", program: "/usr/lib/cni/bridge"},
	{name: "e2fsprogs", program: "mkfs.ext4"},
	{name: "etcd-server", program: "etcd", service: "etcd"},
	{name: "haproxy", program: "haproxy", service: "haproxy"},
	{name: "iproute2", program: "ip"},
	{name: "iptables", program: "iptables"},
	{name: "nftables", program: "nft"},
	{name: "runc", program: "runc"},
	{name: "systemd", program: journaldPath},
	{name: "xfsprogs", program: "mkfs.xfs"},
}

// cephPackages are large, so only what runs Ceph or a guest installs them.
var cephPackages = []debianPackage{
	{name: "ceph-common", program: "rbd"},
	{name: "ceph-mon", program: "ceph-mon", service: "ceph-crash"},
	{name: "ceph-osd", program: "ceph-osd"},
	{name: "kmod", program: "depmod"},
	{name: "qemu-system-x86", program: qemu},
}

func (p debianPackage) isInstalled() bool {
	if p.program == busyboxPath {
		return isStatic(busyboxPath)
	}
	return findProgram(p.program) != ""
}

// findProgram looks where the hosts will, which the caller's PATH may leave out.
func findProgram(name string) string {
	dirs := filepath.SplitList(systemPath)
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

// InstallPackages installs those of the lab's programs, other than Kubernetes, that the machine lacks.
func InstallPackages(ctx context.Context, progress io.Writer) error {
	return install(ctx, debianPackages, progress)
}

// GuestRunnable returns an error if this machine cannot run a guest.
func GuestRunnable() error {
	release, _ := os.ReadFile("/etc/os-release") // Without it, this is not Debian.
	if runtime.GOARCH != "amd64" || !slices.Contains(strings.Fields(string(release)), "ID=debian") {
		return errors.New("the guest runs this machine's programs on Debian's amd64 kernel, so it needs Debian on amd64")
	}
	return nil
}

// InstallCeph installs what AddCeph and AddGuest need besides, if the machine lacks it.
func InstallCeph(ctx context.Context, progress io.Writer) (Kernel, error) {
	if err := GuestRunnable(); err != nil {
		return Kernel{}, err
	}
	if err := install(ctx, cephPackages, progress); err != nil {
		return Kernel{}, err
	}
	return findKernel(ctx, progress)
}

func install(ctx context.Context, packages []debianPackage, progress io.Writer) error {
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	// Before looking, too: a program may be there while the rest of its package is not.
	unlock, err := lockFile(ctx, aptLock)
	if err != nil {
		return err
	}
	defer unlock()
	var names, services []string
	for _, p := range packages {
		if p.isInstalled() {
			continue
		}
		if names = append(names, p.name); p.service != "" {
			services = append(services, p.service+".service")
		}
	}
	switch {
	case len(names) == 0:
		return nil
	case findProgram("apt-get") == "":
		return fmt.Errorf("install your distribution's equivalents of these Debian packages: %s", strings.Join(names, " "))
	}
	say(progress, "Installing Debian packages: %s", strings.Join(names, " "))
	commands := [][]string{{"apt-get", "-q", "update"}, append([]string{"apt-get", "-q", "install", "--yes", "--no-install-recommends"}, names...)}
	if _, err := os.Stat("/run/systemd/system"); err == nil && len(services) > 0 {
		commands = append(commands, append([]string{"systemctl", "disable", "--now"}, services...))
	}
	for _, args := range commands {
		cmd := exec.CommandContext(ctx, findProgram(args[0]), args[1:]...)
		cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive", "PATH="+systemPath)
		cmd.Stdout, cmd.Stderr = progress, progress
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
	}
	return nil
}

func runOnMachine(ctx context.Context, program string, args ...string) error {
	if out, err := exec.CommandContext(ctx, findProgram(program), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return nil
}
