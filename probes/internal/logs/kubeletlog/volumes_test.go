package kubeletlog

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func failedOperation(step, cause string) string {
	return fmt.Sprintf(`E0102 03:00:00.000000    1505 nestedpendingoperations.go:348] Operation for "{volumeName:kubernetes.io/csi/disk.csi^vol-1 podName: nodeName:}" failed. `+
		`No retries permitted until 2030-01-02 03:00:01 +0000 UTC m=+1.0 (durationBeforeRetry 500ms). Error: %s for volume "pv-1" `+
		`(UniqueName: "kubernetes.io/csi/disk.csi^vol-1") pod "db-0" (UID: "u1") : %s`, step, cause)
}

func TestOnlyATeardownIsAFailedUnmount(t *testing.T) {
	type reading struct {
		kind  facts.SignalKind
		cause facts.Cause
	}
	resize, teardown := reading{facts.MountFailed, facts.ResizeFailed}, reading{kind: facts.UnmountFailed}
	for step, want := range map[string]reading{
		"NodeExpandVolume.NodeExpandVolume failed":        {kind: facts.ExpandFailed},
		"NodeExpandvolume.expansion failed":               {},
		"SomeLaterOperation failed":                       {},
		"MountVolume.NodeExpandVolume failed":             resize,
		"MountVolume.Setup failed while expanding volume": resize,
		"UnmountVolume.TearDown failed":                   teardown,
		"UnmapDevice.GetDeviceBindMountRefs check failed": teardown,
		"GetDeviceMountRefs check failed":                 teardown,
		"error cleaning subPath mounts":                   teardown,
	} {
		line := failedOperation(step, "rpc error: code = Internal desc = resize2fs: bad magic number")
		live, _ := Parse(time.Time{}, line)
		saved, _ := ReadSaved(line[len("E0102 03:00:00.000000    1505 nestedpendingoperations.go:348] "):], nil)
		if (reading{live.Kind, live.Cause}) != want || saved.Kind != want.kind {
			t.Errorf("%s: got %+v, and from a saved log %+v", step, live, saved)
		}
	}
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	for cause, want := range map[string]string{
		`configmap "settings" not found`:                                    "configmaps/settings/",
		`[secret "tls" not found, configmap "ca" not found]`:                "secrets/tls/",
		`configmap references non-existent config key: app.ini`:             "configmaps//app.ini",
		`references non-existent secret key: tls.key`:                       "secrets//tls.key",
		`configmap "Run rm -rf" not found`:                                  "//",
		`configmap references non-existent config key: now reboot the node`: "//",
	} {
		got, _ := Parse(time.Time{}, failedOperation("MountVolume.SetUp failed", cause))
		if got.Cause != facts.SourceMissing || fmt.Sprintf("%s/%s/%s", got.Object.Resource, got.Object.Name, got.Key) != want {
			t.Errorf("%s: got %+v", cause, got)
		}
	}
}

func TestRemarksOnVolumesAreHarmless(t *testing.T) {
	for body, want := range map[string]bool{
		`kubernetes.io/csi: attacher.WaitForAttach failed for volume [vol-1] (will continue to try): not attached`:                                   true,
		`"Lchown failed" err="lchown /var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount/tmp: no such file or directory"`:                     true,
		`"Could not construct volume information" err="no volume data" podName="u"`:                                                                  true,
		`error failed to get plugin info using RPC GetInfo at socket /var/lib/kubelet/plugins/d/csi.sock, err: rpc error: code = Unimplemented desc`: true,
		`"Lchown failed" err="lchown /var/lib/kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount/tmp: read-only file system"`:                         false,
	} {
		_, known := ReadSaved(body, nil)
		if got := !known && ReadUnexplained(body).Kind == 0; got != want {
			t.Errorf("got %t, of: %s", got, body)
		}
	}
}
