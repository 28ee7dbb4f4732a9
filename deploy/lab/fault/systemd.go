package fault

import (
	"context"
	"fmt"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/vm"
)

// The faults in this file need a worker that is a whole machine.

// MismatchCgroupDriver gives containerd the driver cgroupfs, from its next start. The kubelet keeps systemd.
// Undoing it mends only the file.
func MismatchCgroupDriver(ctx context.Context, n *vm.Node) (lab.Undo, error) {
	const edit = "sed -i 's/SystemdCgroup = .*/SystemdCgroup = %t/' " + vm.ContainerdConfig
	return undoBy(n.Worker, fmt.Sprintf(edit, true)), n.Worker.Script(ctx, edit, false)
}

// LoopKubelet makes the kubelet exit at each start, for want of the file /etc/absent.crt. systemd starts it again.
func LoopKubelet(ctx context.Context, n *vm.Node) (lab.Undo, error) {
	return undoBy(n.Worker, "rm /etc/default/kubelet; systemctl restart kubelet"),
		n.Worker.Script(ctx, "echo KUBELET_EXTRA_ARGS=--client-ca-file=/etc/absent.crt >/etc/default/kubelet; systemctl restart kubelet")
}

// LimitTasks has systemd let the pods have no more threads than they have now.
func LimitTasks(ctx context.Context, n *vm.Node) (lab.Undo, error) {
	const set = "systemctl set-property --runtime kubepods.slice TasksMax="
	return undoBy(n.Worker, set+"infinity"), n.Worker.Script(ctx, set+"$(cat /sys/fs/cgroup/kubepods.slice/pids.current)")
}

// RemoveProgram takes a program out of /usr/sbin, also for later boots.
func RemoveProgram(ctx context.Context, n *vm.Node, name string) (lab.Undo, error) {
	return undoBy(n.Worker, "mv /root/"+name+" /usr/sbin/"), n.Worker.Script(ctx, "mv /usr/sbin/%s /root/; sync", name)
}

// RemoveModule takes away a module that has not been loaded, as an upgrade does to the kernel that still runs.
func RemoveModule(ctx context.Context, n *vm.Node, name string) (lab.Undo, error) {
	return undoBy(n.Worker, `path=$(find /lib/modules -name '`+name+`.absent'); mv $path ${path%.absent}.ko`),
		n.Worker.Script(ctx, `path=$(modinfo -n %s); mv $path ${path%%.ko}.absent`, name)
}

// StopISCSID stops iscsid, and keeps iscsiadm from starting it.
func StopISCSID(ctx context.Context, n *vm.Node) (lab.Undo, error) {
	const units = " iscsid.socket iscsid.service"
	return undoBy(n.Worker, "systemctl unmask"+units+"; systemctl start"+units), n.Worker.Script(ctx, "systemctl mask --now"+units)
}

// StartMultipathd starts it so that it claims every SCSI disk, as Ubuntu's does. noPathRetry is "queue" or "fail".
func StartMultipathd(ctx context.Context, n *vm.Node, noPathRetry string) error {
	return n.Worker.Script(ctx, `printf 'defaults {\nfind_multipaths no\nuser_friendly_names yes\nno_path_retry %s\n}\n' >/etc/multipath.conf
		systemctl reload-or-restart multipathd`, noPathRetry)
}
