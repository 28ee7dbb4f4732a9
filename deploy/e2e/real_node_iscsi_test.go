//go:build root && long && node

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/storage"
)

// notOfISCSI are words that no step for an iSCSI volume may have.
var notOfISCSI = []string{"ceph", "rbd", "fuse", "export"}

func (n *realNode) newTarget(server *storage.Server, name string) storage.Target {
	n.t.Helper()
	target, err := server.AddTarget(n.t.Context(), n.Name+"-"+name)
	must(n.t, errors.Join(err, target.Admit(n.t.Context(), n.vm.Initiator())))
	return target
}

// failsToStart sees a pod told why, and its cause read from the kubelet's log. Then it removes the pod.
func (n *realNode) failsToStart(name string, source corev1.PersistentVolumeSource, reason string, parts ...string) {
	n.t.Helper()
	began := n.create(n.idler(name, n.claim(name, source)))
	n.wantStepsWithout(n.wantTold(name, reason, began, parts...), notOfISCSI...)
	n.wantAnalyzed(kubeletsLog, began, reason, name)
	n.remove(name)
	must(n.t, n.vm.Await(n.t.Context(), "! pgrep -x iscsiadm"))
}

// The faults follow each other, since the kubelet's plugin logs in to one target at a time.
func TestRealNodeISCSILogins(t *testing.T) {
	const failed = "ISCSILoginFailed"
	n, server, addresses := newStorageNode(t, "logins", 2)
	ctx, portal, silent := t.Context(), addresses[0], addresses[1]
	initiator, target := n.vm.Initiator(), n.newTarget(server, "db")

	restore := n.cause(fault.RemoveProgram(ctx, n.vm, "iscsiadm"))
	n.failsToStart("no-iscsiadm", target.Source(1, portal), "MountHelperMissing", "iscsiadm", "apt-get install open-iscsi")
	restore()
	restore = n.cause(fault.StopISCSID(ctx, n.vm))
	n.failsToStart("no-iscsid", target.Source(1, portal), "MountHelperMissing", "does not run iscsid", "systemctl enable --now iscsid")
	restore()

	closed, err := server.AddTarget(ctx, "logins-closed")
	must(t, err)
	n.failsToStart("not-admitted", closed.Source(1, portal), failed, portal+":3260 refuses", closed.Name, initiator)
	guarded := n.newTarget(server, "guarded")
	must(t, guarded.RequireCHAP(ctx))
	source := guarded.Source(1, portal)
	source.ISCSI.SessionCHAPAuth = true
	source.ISCSI.SecretRef = n.secret("chap", map[string]string{"node.session.auth.username": guarded.Name, "node.session.auth.password": "the-wrong-password"})
	n.failsToStart("password", source, failed, portal+":3260 refuses the login", guarded.Name, initiator, "Secret logins/chap")
	n.failsToStart("not-listening", target.Source(1, portal+":3261"), failed, portal+":3261 is unreachable", target.Name, initiator)
	n.wantHistory()

	other := n.newTarget(server, "other")
	mend := n.cause(server.Silence(ctx, silent))
	began := n.create(n.writer("silent", n.claim("silent", other.Source(1, silent))))
	n.wantTold("silent", failed, began, silent+":3260 is unreachable", other.Name, initiator)
	n.awaitRaised(failed, began, silent)
	n.killAgent(failed)
	mend()
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "silent"))
	n.awaitCleared(failed, time.Now())
	n.failsToStart("no-lun", target.Source(7, portal), "VolumeDeviceMissing", "/dev/disk/by-path/ip-"+portal+":3260-iscsi-"+target.Name+"-lun-7")
	n.wantHistory(failed)
	n.wantOnlyReasons(failed, "MountHelperMissing", "VolumeDeviceMissing")
}

// logIn makes a session as a driver would, and returns the path of its disk.
func (n *realNode) logIn(target storage.Target, portal string) string {
	n.t.Helper()
	path := fmt.Sprintf("/dev/disk/by-path/ip-%s:3260-iscsi-%s-lun-1", portal, target.Name)
	n.sh("iscsiadm -m node -T %s -p %s -o new; iscsiadm -m node -T %[1]s -p %[2]s --login; udevadm wait %s", target.Name, portal, path)
	return path
}

func TestRealNodeDisksThatAreMissingOrClaimed(t *testing.T) {
	const busy = "VolumeDeviceBusy"
	n, server, addresses := newStorageNode(t, "claimed", 1)
	ctx, driver := t.Context(), n.startDriver()
	const absent = "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol0a1b"
	n.failsToStart("absent", driver.VolumeFrom("absent", "ext4", absent, nil), "VolumeDeviceMissing", absent)

	// As Longhorn does, the driver mounts a device file of its own.
	disk := n.logIn(n.newTarget(server, "db"), addresses[0])
	n.sh("mkfs.ext4 -q %s; mkdir /dev/lab; mknod /dev/lab/db b $(stat -L -c '%%Hr %%Lr' %[1]s)", disk)
	must(t, fault.StartMultipathd(ctx, n.vm, "fail"))
	must(t, n.vm.Await(ctx, "test -b /dev/mapper/mpatha"))
	began := n.create(n.writer("db", n.claim("db", driver.VolumeFrom("db", "ext4", "/dev/lab/db", nil))))
	f := n.wantTold("db", busy, began, "multipathd's map mpatha", "/dev/lab/db", "blacklist")
	n.wantStepsWithout(f, notOfISCSI...)
	n.wantAnalyzed(kubeletsLog, began, busy)
	n.awaitRaised(busy, began)

	// The step that it advises.
	_, entry, _ := strings.Cut(f.Steps[0].Text, "blacklist { ")
	entry, _, _ = strings.Cut(entry, " }")
	n.sh(`printf 'blacklist {\n%%s\n}\n' '%s' >>/etc/multipath.conf; multipathd reconfigure`, entry)
	must(t, n.cluster.AwaitRunning(ctx, n.Name, "db"))
	n.awaitCleared(busy, time.Now())
	n.wantHistory(busy)
	n.wantOnlyReasons(busy, "VolumeDeviceMissing")
}

func TestRealNodeLosesASession(t *testing.T) {
	n, server, addresses := newStorageNode(t, "session", 2)
	ctx, portal := t.Context(), addresses[0]
	target, spare := n.newTarget(server, "db"), n.newTarget(server, "spare")
	n.startPods(n.writer("db", n.claim("db", target.Source(1, portal))), n.idler("idle", n.claim("idle", spare.Source(1, portal))))

	mend, began := n.cause(server.Silence(ctx, portal)), time.Now()
	n.wantStepsWithout(n.wantTold("db", "MountHung", began, "session to portal "+portal+":3260 is lost", target.Name, "FAILED"), notOfISCSI...)
	n.wantOneFinding("MountHung", "db", "idle")
	t.Logf("in flight, by the kernel's count: %s", n.sh("cat /sys/block/sd*/inflight"))
	// After 2 minutes the kernel fails the requests, and ext4 stops writing.
	n.awaitPodEvent("idle", "VolumeIOError", began, "session to portal "+portal+":3260 is lost", "transport-offline")
	n.awaitEvent("Pod/db", "FilesystemReadOnly")
	must(t, mentions(n.sleuth(1, "pod", n.Name+"/db"), "FilesystemReadOnly", "session to portal "+portal+":3260 is lost"))
	n.wantAnalyzed(kernelsLog, began, "FilesystemReadOnly")
	mend()
	n.awaitEvent("Pod/idle", "Resolved")
	n.remove("db")
	n.awaitHealthy()
	n.wantOnlyReasons("MountHung", "VolumeIOError", "FilesystemReadOnly")

	// A second session writes to the volume behind the kubelet's back.
	const volume = "pv-session-idle"
	n.wantVerdict(volume, spare, api.InUse, "mounted for pod session/idle")
	n.remove("idle")
	n.wantVerdict(volume, spare, api.Released, "its iSCSI target and LUN")
	disk := n.logIn(spare, addresses[1])
	n.startWriter(disk)
	n.wantVerdict(volume, spare, api.InUse, "second-writer.service")
	n.killAgentsContainer() // The next one has seen no mount of it.
	n.wantVerdict(volume, spare, api.InUse, "second-writer.service")
	n.sh("systemctl stop second-writer")
	n.wantVerdict(volume, spare, api.Released, "still logged in", addresses[1])
}

func TestRealNodeMultipath(t *testing.T) {
	const reason, volume = "MountHung", "pv-multipath-db"
	n, server, portals := newStorageNode(t, "multipath", 2)
	ctx, target := t.Context(), n.newTarget(server, "db")
	must(t, fault.StartMultipathd(ctx, n.vm, "queue"))
	n.startPods(n.writer("db", n.claim("db", target.Source(1, portals[0], portals[1]))))
	awaitPaths := func(working int) {
		must(t, n.vm.Await(ctx, fmt.Sprintf(`[ "$(multipathd show maps raw format %%N)" = %d ]`, working)))
	}
	awaitPaths(2)

	// Either path may be the one in use.
	began := time.Now()
	for i, portal := range portals {
		mend := n.cause(server.Silence(ctx, portal))
		awaitPaths(1)
		n.wantOnlyCanaries(fmt.Sprint("canary-", i))
		n.remove(fmt.Sprint("canary-", i))
		mend()
		awaitPaths(2)
	}
	if found, err := n.analyzeLog(ctx, kernelsLog, began); err != nil || len(found) > 0 {
		t.Errorf("analyze makes %+v of one path: %v", found, err)
	}

	mendFirst, mendSecond := n.cause(server.Silence(ctx, portals[0])), n.cause(server.Silence(ctx, portals[1]))
	began = time.Now()
	n.wantStepsWithout(n.wantTold("db", reason, began, "every path is down", portals[0], portals[1], "multipath map mpatha"), notOfISCSI...)
	n.wantAnalyzed(kernelsLog, began, reason)
	n.awaitRaised(reason, began)
	n.killAgent(reason)
	mendFirst()
	n.awaitCleared(reason, time.Now())
	mendSecond()
	awaitPaths(2)
	n.wantHistory(reason)
	n.wantOnlyReasons(reason, "VolumeSourceMissing")

	// A second writer goes through a map of its own, and then past it.
	n.wantVerdict(volume, target, api.InUse, "mounted for pod multipath/db")
	n.remove("db")
	n.wantVerdict(volume, target, api.Released, "no device on this node")
	path := n.logIn(target, portals[0])
	n.logIn(target, portals[1])
	awaitPaths(2)
	for _, device := range []string{"/dev/mapper/mpatha", path} {
		n.startWriter(device)
		n.wantVerdict(volume, target, api.InUse, "second-writer.service", "multipath map mpatha")
		n.sh("systemctl stop second-writer")
	}
	n.sh("multipath -f mpatha; iscsiadm -m node -T %s --logout", target.Name)
	n.wantVerdict(volume, target, api.Released, "no device on this node")
}

// startWriter writes to a device until the unit second-writer is stopped.
func (n *realNode) startWriter(device string) {
	n.t.Helper()
	n.sh(`systemd-run --quiet --service-type=exec --unit=second-writer sh -c 'exec >%s; while sleep 1; do echo x; done'`, device)
	must(n.t, n.vm.Await(n.t.Context(), `readlink /proc/$(systemctl show --value --property=MainPID second-writer)/fd/1 | grep ^/dev/`))
}

// wantVerdict asks the agent as the plugin does. Any verdict but the wanted one must not be "released".
func (n *realNode) wantVerdict(volume string, target storage.Target, want api.Verdict, parts ...string) {
	n.t.Helper()
	query := api.VolumeQuery{Name: volume, Claim: n.Name + "/" + strings.TrimPrefix(volume, "pv-"+n.Name+"-"), Target: target.Name, LUN: "1"}
	n.awaitHoldFrom(func(ctx context.Context) (hold api.Hold, err error) {
		answer, err := n.vm.Run(ctx, fmt.Sprintf("busybox wget -qO- 'http://127.0.0.1:%d%s?%s'", api.DefaultPort, api.HoldPath, query.Values().Encode()))
		if err == nil {
			err = json.Unmarshal([]byte(answer), &hold)
		}
		return hold, err
	}, want, parts...)
}
