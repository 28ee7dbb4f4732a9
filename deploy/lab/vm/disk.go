package vm

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strconv"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

// Disk is an installation of Debian, with a container runtime, and with the clients and servers of NFS, SMB and iSCSI.
// Each machine that boots it writes to a copy of its own.
type Disk struct{ dir string }

// buildDisk leaves disk, vmlinuz and initrd. No server is enabled, nor are containerd and multipathd.
const buildDisk = `
apt-get -q update
apt-config dump --no-empty Acquire::http Acquire::https Acquire::Retries >apt.conf
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
packages=systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,apparmor,busybox-static,procps,iproute2,iptables,nftables,socat
packages=$packages,containerd,runc,containernetworking-plugins,e2fsprogs,xfsprogs
packages=$packages,nfs-common,nfs-kernel-server,cifs-utils,samba,open-iscsi,multipath-tools,tgt
mmdebstrap --variant=apt --aptopt=apt.conf --include=$packages "$(. /etc/os-release; echo $VERSION_CODENAME)" root $mirror

mkdir out
mv root/boot/vmlinuz-* out/vmlinuz
mv root/boot/initrd.img-* out/initrd
cd root
rm -f etc/hostname etc/apt/apt.conf.d/99mmdebstrap
: >etc/resolv.conf
: >etc/machine-id
echo '127.0.0.1 localhost' >etc/hosts
echo '/dev/vda / ext4 defaults 0 1' >etc/fstab
cat >usr/local/lib/serve <<'END'
` + serve + `END
cat >etc/systemd/system/lab-network.service <<'END'
[Unit]
Before=network.target network-online.target
Wants=network.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -ec 'ip address add $ADDRESS/24 dev eth0; ip link set eth0 up'
END
cat >etc/systemd/system/lab-shell.service <<'END'
[Unit]
Requires=lab-network.service
After=lab-network.service
[Service]
ExecStart=/bin/busybox nc -ll -p ` + ShellPort + ` -e /bin/sh /usr/local/lib/serve
TimeoutStopSec=5
[Install]
WantedBy=multi-user.target
END
chroot . systemctl enable lab-shell
chroot . systemctl disable containerd multipathd.service multipathd.socket nfs-server nfs-blkmap nmbd smbd samba-ad-dc tgt getty@tty1
chroot . systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap fstrim.timer serial-getty@ttyS0
mkfs.ext4 -q -d . ../out/disk 8G`

// BuildDisk installs QEMU and builds the disk, if the machine lacks them.
func BuildDisk(ctx context.Context, progress io.Writer) (Disk, error) {
	dir, err := recipe{
		name: "debian-disk", script: buildDisk, needs: []install.Package{{Name: "mmdebstrap", Program: "mmdebstrap"}},
		about: "Installing Debian on a disk for QEMU (about 200 MB to download)",
	}.build(ctx, progress)
	return Disk{dir: dir}, err
}

// Boot starts a machine with that many processors and that much memory, and returns once systemd has finished starting it.
func (d Disk) Boot(ctx context.Context, c *cluster.Cluster, name string, processors, mebibytes int) (*Machine, error) {
	c.Announce("Booting Debian on %s", name)
	m, err := newMachine(ctx, c, name)
	if err != nil {
		return nil, err
	}
	err = m.powerOn(ctx, fmt.Sprintf("root=/dev/vda systemd.hostname=%s systemd.setenv=ADDRESS=%s", name, m.IP),
		"-smp", strconv.Itoa(processors), "-m", strconv.Itoa(mebibytes), "-kernel", filepath.Join(d.dir, "vmlinuz"), "-initrd", filepath.Join(d.dir, "initrd"),
		"-drive", "format=raw,if=virtio,snapshot=on,file="+filepath.Join(d.dir, "disk"))
	if err != nil {
		return nil, err
	}
	return m, m.Await(ctx, "systemctl is-system-running --wait || { systemctl --failed; false; }")
}
