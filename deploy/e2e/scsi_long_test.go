//go:build root && long

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// exportLUN has the kernel's target export a device to this same machine, and prints the SCSI disk that it becomes.
const exportLUN = `
cd /sys/kernel/config/target
store=core/iblock_%[1]d/disk port=loopback/naa.500140500000000%[1]d/tpgt_1
mkdir -p $store $port/lun/lun_0
echo udev_path=%[2]s >$store/control
echo 1 >$store/enable
echo %[3]s >$store/wwn/vpd_unit_serial
echo naa.500140500000010%[1]d >$port/nexus
ln -s $PWD/$store $port/lun/lun_0/store
unit=/sys/class/scsi_device/$(cat $port/address):0/device
until [ -b /dev/$(ls $unit/block 2>/dev/null) ]; do sleep 0.1; done
printf /dev/%%s $(ls $unit/block)`

// Debian's kernel has SCSI and the LIO target, and its loop driver is a module.
func TestVerdictsOnRealSCSIDisks(t *testing.T) {
	leaveOutIf(t, vm.Runnable())
	t.Parallel()
	ctx := t.Context()
	kernel, err := installCeph()
	must(t, err)
	k8s, err := bare()
	must(t, err)
	guest, err := vm.Boot(ctx, k8s, "scsi", kernel)
	must(t, err)
	t.Cleanup(guest.Stop)
	must(t, guest.LoadSCSI(ctx, kernel))
	c := &cephNode{node: &node{Worker: guest.Worker, t: t, cluster: k8s}, guest: guest}
	c.agent = strings.Join(append(c.agentArgs("scsi", "system:masters"), "--kubelet-apiserver", cluster.LoadBalancer), " ")
	c.inGuest("cp /bin/sleep /run/kubelet; mkdir -p /var/lib/kubelet/pods")
	must(t, guest.Spawn(ctx, "kubelet", "/run/kubelet 100000")) // Without one, nothing is released.

	lun := func(number int) string {
		loop := c.inGuest(fmt.Sprintf("truncate -s 16M /run/lun%d; /sbin/losetup --find --show /run/lun%[1]d", number))
		return c.inGuest(fmt.Sprintf(exportLUN, number, strings.TrimSpace(loop), "the-same"))
	}
	disk, twin := lun(1), lun(2)
	pod, err := guest.AddPod(ctx, "db", "db")
	must(t, err)
	must(t, pod.Start(ctx, disk))
	c.startAgent()
	query := api.VolumeQuery{Name: pod.Volume, Claim: "scsi/db"}
	awaitHold := func(want api.Verdict, parts ...string) {
		t.Helper()
		c.awaitHoldFrom(func(ctx context.Context) (hold api.Hold, err error) {
			answer, err := guest.Run(ctx, fmt.Sprintf("/run/busybox wget -qO- 'http://127.0.0.1:%d%s?%s'", api.DefaultPort, api.HoldPath, query.Values().Encode()))
			if err == nil {
				err = json.Unmarshal([]byte(answer), &hold)
			}
			return hold, err
		}, want, parts...)
	}
	awaitHold(api.InUse, "mounted for pod scsi/db")
	must(t, pod.Remove(ctx))
	c.inGuest("rm -r /var/lib/kubelet/pods/* /var/lib/kubelet/plugins")
	awaitHold(api.Released, disk)

	c.inGuest(fmt.Sprintf("mkfs.ext4 -q %s; mkdir /run/twin; mount -t ext4 %[1]s /run/twin", twin))
	awaitHold(api.Unknown, twin+", which has the volume's WWID")
	c.inGuest("umount /run/twin")

	const store = "/sys/kernel/config/target/core/iblock_3/disk"
	c.inGuest(fmt.Sprintf("mkdir -p %s; echo udev_path=%s >%[1]s/control; echo 1 >%[1]s/enable", store, disk))
	awaitHold(api.InUse, disk+" is open exclusively")
	c.inGuest("rmdir " + store)

	loop := strings.TrimSpace(c.inGuest("/bin/mknod /run/disk b $(/usr/bin/stat --format='0x%t 0x%T' " + disk + "); /sbin/losetup --find --show /run/disk"))
	awaitHold(api.InUse, loop+" maps "+disk)
	c.inGuest("/sbin/losetup --detach " + loop)

	generic := "/dev/$(ls /sys/class/block/" + strings.TrimPrefix(disk, "/dev/") + "/device/scsi_generic)"
	c.inGuest("exec 3<>" + generic + "; /bin/sleep 100000 >/dev/null 2>&1 & echo $! >/run/generic.pid")
	awaitHold(api.InUse, `an open file of "sleep"`)
	c.inGuest("kill $(cat /run/generic.pid)")
	awaitHold(api.Released, disk)

	c.inGuest("mkdir /run/made; mount -t tmpfs made /run/made; /bin/mknod /run/made/generic c $(/usr/bin/stat --format='0x%t 0x%T' " + generic + ")")
	c.inGuest("exec 3<>/run/made/generic; /bin/sleep 100000 >/dev/null 2>&1 & echo $! >/run/generic.pid")
	awaitHold(api.InUse, `an open file of "sleep"`)
}
