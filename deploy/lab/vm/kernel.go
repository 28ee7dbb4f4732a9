package vm

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// Kernel is Debian's kernel, with the modules that a guest loads.
type Kernel struct{ dir string }

// unpackKernel leaves vmlinuz, modules/ and scsi/ in the folder "kernel". The modules' names sort in the order to load them.
// libcrc32c and libceph ask for their algorithms by alias, so those are listed first.
const unpackKernel = `
apt-get -q update
package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" {print $2; exit}')
[ -n "$package" ] || { echo "apt knows no linux-image-amd64: this needs Debian" >&2; exit 1; }
apt-get -q -o APT::Sandbox::User=root download "$package"
dpkg-deb --extract ./*.deb all
[ -d all/lib ] || ln -s usr/lib all/lib
version=$(ls all/lib/modules)
depmod --basedir all "$version"
mkdir -p kernel/modules kernel/scsi
mv all/boot/vmlinuz-* kernel/vmlinuz
keep() {
	folder=$1; shift
	modprobe --dirname all --set-version "$version" --config /dev/null --show-depends --all "$@" >order
	awk '$1 == "insmod" && !seen[$2]++ {print 100 + NR, $2}' order | while read -r place module; do
		cp "$module" "kernel/$folder/$place-${module##*/}"
	done
}
keep modules virtio_pci virtio_net 9pnet_virtio 9p crc32c_generic rbd ext4
keep scsi crct10dif_generic crc64_rocksoft_generic loop sd_mod sg target_core_iblock tcm_loop`

// Install installs QEMU and unpacks a kernel, if the machine lacks them.
func Install(ctx context.Context, progress io.Writer) (Kernel, error) {
	if err := Runnable(); err != nil {
		return Kernel{}, err
	}
	packages := []install.Package{{Name: "kmod", Program: "depmod"}, {Name: "qemu-system-x86", Program: qemu}}
	if err := install.Debian(ctx, packages, progress); err != nil {
		return Kernel{}, err
	}
	return findKernel(ctx, progress)
}

// findKernel keeps the kernel in the user's cache directory, under a name that changes with the recipe.
func findKernel(ctx context.Context, progress io.Writer) (Kernel, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return Kernel{}, err
	}
	cache = filepath.Join(cache, "nodesleuth")
	kernel := Kernel{dir: filepath.Join(cache, fmt.Sprintf("guest-kernel-%08x", crc32.ChecksumIEEE([]byte(unpackKernel))))}
	unlock, err := install.LockApt(ctx)
	if err != nil {
		return Kernel{}, err
	}
	defer unlock()
	if kernel.exists() {
		return kernel, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return Kernel{}, err
	}
	scratch, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return Kernel{}, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	lab.Announce(progress, "Unpacking Debian's kernel for the guest (about 70 MB to download); it is not installed")
	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", unpackKernel)
	cmd.Dir, cmd.Env = scratch, append(os.Environ(), "PATH="+install.SystemPath, "LC_ALL=C")
	cmd.Stdout, cmd.Stderr = progress, progress
	if err := cmd.Run(); err != nil {
		return Kernel{}, fmt.Errorf("cannot get Debian's kernel: %w", err)
	}
	if err := os.Rename(filepath.Join(scratch, "kernel"), kernel.dir); err != nil {
		return Kernel{}, fmt.Errorf("remove %s, which is incomplete: %w", kernel.dir, err)
	}
	return kernel, nil
}

// LoadSCSI loads the modules for loop devices, SCSI disks and the LIO target. kernel must be the one that the guest booted.
func (g *Guest) LoadSCSI(ctx context.Context, kernel Kernel) error {
	// Errors are expected: some modules are already loaded, and some need CPU features that QEMU lacks.
	_, err := g.Run(ctx, fmt.Sprintf(`for module in %q/scsi/*; do insmod "$module" || true; done
		mount -t configfs configfs /sys/kernel/config
		test -d /sys/module/tcm_loop -a -d /sys/module/sd_mod`, kernel.dir))
	return err
}

func (k Kernel) image() string { return filepath.Join(k.dir, "vmlinuz") }

func (k Kernel) exists() bool {
	_, err := os.Stat(k.image())
	return err == nil
}

// Runnable returns an error if this machine cannot run a guest.
func Runnable() error {
	release, _ := os.ReadFile("/etc/os-release") // If the file is missing, this is not Debian.
	if runtime.GOARCH != "amd64" || !slices.Contains(strings.Fields(string(release)), "ID=debian") {
		return errors.New("the guest runs this machine's programs on Debian's amd64 kernel, so it needs Debian on amd64")
	}
	return nil
}
