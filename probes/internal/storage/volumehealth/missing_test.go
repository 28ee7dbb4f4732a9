package volumehealth

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMissing(t *testing.T) {
	const volumes = "kubelet/pods/uid/volumes/kubernetes.io~"
	n := newNode(t)
	for _, name := range []string{"csi/gone/mount/", "csi/there/mount/", "csi/files/mount/key", "nfs/share/", "configmap/settings/"} {
		n.write(volumes+name, "")
	}
	n.write("kubelet/pods/uid/containers/app/", "")
	n.Mounts.Volumes = []facts.VolumeMount{{PodDirUID: "uid", Name: "there", Plugin: "kubernetes.io/csi"}}
	want := func(why string, got result, names ...string) {
		t.Helper()
		if !slices.EqualFunc(got.Missing, names, func(m facts.MissingMount, name string) bool { return m.Name == name }) {
			t.Errorf("%s: got %+v, want %v", why, got.Missing, names)
		}
	}

	booted := n.Node.Booted
	n.Node.Booted = time.Now().Add(time.Minute)
	want("the status is from before a reboot", n.pass())
	n.Node.Booted = booted
	want("a new agent", n.pass(), "gone", "share")

	n.Mounts.Volumes = nil
	want("the kubelet is down", n.observe(&n.Snapshot, 0, n.now), "gone", "share")
	n.write(volumes+"csi/there/mount/written-since", "")
	want("it goes as the agent looks", n.pass(), "gone", "there", "share")

	if err := os.Remove(n.root + "/" + volumes + "nfs/share"); err != nil {
		t.Fatal(err)
	}
	want("the kubelet tore one down", n.pass(), "gone", "there")
	n.Pods.Items[0].State = facts.PodLeaving
	want("the pod is leaving", n.pass())
}

func TestMissingRawDevice(t *testing.T) {
	const publish = "kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/"
	n := newNode(t)
	n.write("kubelet/pods/uid/containers/app/", "")
	for _, name := range []string{"bound", "gone", "linked", "torn-down"} {
		n.write("kubelet/pods/uid/volumeDevices/kubernetes.io~csi/"+name, "")
	}
	n.write(publish+"bound/uid", "")
	n.write(publish+"gone/uid", "")
	n.write(publish+"linked/", "")
	if err := os.Symlink("/dev/null", n.root+"/"+publish+"linked/uid"); err != nil {
		t.Fatal(err)
	}
	n.Mounts.Volumes = []facts.VolumeMount{
		{Kind: facts.Block, PodDirUID: "uid", Name: "bound", Path: "/" + publish + "bound/uid"},
		{Kind: facts.Block, PodDirUID: "uid", Name: "gone", Path: "/kubelet/plugins/kubernetes.io/csi/volumeDevices/gone/dev/uid"},
	}
	if got := n.pass().Missing; len(got) != 1 || got[0].Name != "gone" || !got[0].Raw {
		t.Errorf("got %+v", got)
	}
}
