package vm

import (
	"context"
	"fmt"
	"io"

	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// Kernel is Debian's kernel, with the modules that a guest loads.
type Kernel struct{ dir string }

// unpackKernel leaves vmlinuz, modules/ and scsi/. The modules' names sort in the order to load them.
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
mkdir -p out/modules out/scsi
mv all/boot/vmlinuz-* out/vmlinuz
keep() {
	folder=$1; shift
	modprobe --dirname all --set-version "$version" --config /dev/null --show-depends --all "$@" >order
	awk '$1 == "insmod" && !seen[$2]++ {print 100 + NR, $2}' order | while read -r place module; do
		cp "$module" "out/$folder/$place-${module##*/}"
	done
}
keep modules virtio_pci virtio_net 9pnet_virtio 9p crc32c_generic rbd ext4
keep scsi crct10dif_generic crc64_rocksoft_generic loop sd_mod sg target_core_iblock tcm_loop`

// Install installs QEMU and unpacks a kernel, if the machine lacks them.
func Install(ctx context.Context, progress io.Writer) (Kernel, error) {
	dir, err := recipe{
		name: "guest-kernel", script: unpackKernel, needs: []install.Package{{Name: "kmod", Program: "depmod"}},
		about: "Unpacking Debian's kernel for the guest (about 70 MB to download); it is not installed",
	}.build(ctx, progress)
	return Kernel{dir: dir}, err
}

// LoadSCSI loads the modules for loop devices, SCSI disks and the LIO target. kernel must be the one that the guest booted.
func (g *Guest) LoadSCSI(ctx context.Context, kernel Kernel) error {
	// Errors are expected: some modules are already loaded, and some need CPU features that QEMU lacks.
	_, err := g.Run(ctx, fmt.Sprintf(`for module in %q/scsi/*; do insmod "$module" || true; done
		mount -t configfs configfs /sys/kernel/config
		test -d /sys/module/tcm_loop -a -d /sys/module/sd_mod`, kernel.dir))
	return err
}
