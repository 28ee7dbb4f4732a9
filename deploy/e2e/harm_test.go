//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/volumehealth"
)

// helperProgram starts the helper's command line. A fault limited to it spares the kubelet's own statfs, which would hold the mount too.
const helperProgram = "nodesleuth\x00(mount helper)"

func TestTheAgentDoesNoHarm(t *testing.T) {
	n := newNode(t, current, "harmless")
	n.releasesAVolumeOlderThanItself()
	n.releasesAPodDeletedDuringAHungCall()
	n.staysFlatWithFiftyHungMounts()
}

func (n *node) awaitPodGone(name string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		var pods corev1.PodList
		err := n.cluster.Get(ctx, "/api/v1/namespaces/"+n.Name+"/pods?fieldSelector=metadata.name="+name, &pods)
		if err == nil && len(pods.Items) > 0 {
			return fmt.Errorf("pod %s is still there", name)
		}
		return err
	})
}

func awaitHeld(t *testing.T, want int, fuses ...*lab.FUSE) {
	t.Helper()
	await(t, func(context.Context) error {
		for _, fuse := range fuses {
			if held := fuse.Held(); held != want {
				return fmt.Errorf("%s holds %d calls, not %d", fuse.Path, held, want)
			}
		}
		return nil
	})
}

// deleteAgent deletes the agent's pod, and waits until its process has exited.
func (n *node) deleteAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	pid := n.footprint().agentPID
	_, err = n.cluster.Kubectl(n.t.Context(), "delete", "pod", "--wait=false", "--namespace", pod.Namespace, pod.Name)
	must(n.t, err)
	began := time.Now()
	await(n.t, func(context.Context) error {
		if n.footprint().agentPID == pid {
			return errors.New("the agent still runs")
		}
		return nil
	})
	n.t.Logf("the agent exited %.1f s after its pod was deleted", time.Since(began).Seconds())
}

// awaitNextAgent waits until the last agent's pod has gone, and the next agent has read the mounts.
func (n *node) awaitNextAgent() {
	n.t.Helper()
	pod, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	await(n.t, func(ctx context.Context) error {
		_, err := n.Run(ctx, "grep", "-rq", `"probe works".*"volume health"`, fmt.Sprintf("/var/log/pods/%s_%s_%s", pod.Namespace, pod.Name, pod.UID))
		return err
	})
}

func (n *node) releasesAVolumeOlderThanItself() {
	disk := n.startOnDisk("older")
	n.deleteAgent()
	n.awaitNextAgent()
	n.deletePods("older")
	// An exclusive open, which an unmap needs, fails while any mount namespace has the filesystem.
	await(n.t, func(context.Context) error {
		device, err := os.OpenFile(disk.Path, os.O_RDONLY|os.O_EXCL, 0)
		if err != nil {
			return err
		}
		return device.Close()
	})
}

func (n *node) releasesAPodDeletedDuringAHungCall() {
	// This server lets go of a caller that is killed, as NFS and Ceph do.
	fuse, _ := n.startOnFUSE("deleted")
	fuse.Break(lab.FUSEFault{Hang: true, Interruptible: true, Program: helperProgram})
	awaitHeld(n.t, 1, fuse)
	began := time.Now()
	n.deletePods("deleted")
	n.awaitPodGone("deleted")
	n.t.Logf("a pod deleted during a hung call was gone after %.0f s", time.Since(began).Seconds())
	awaitHeld(n.t, 0, fuse)

	// This one does not. The call must not blind the agent, and the pod must go once it is answered.
	fuse, _ = n.startOnFUSE("deaf")
	other, _ := n.startOnFUSE("bystander")
	fuse.Break(lab.FUSEFault{Hang: true, Program: helperProgram})
	awaitHeld(n.t, 1, fuse)
	n.deletePods("deaf")
	n.awaitEvent("Pod/deaf", string(diagnose.MountHung))
	must(n.t, other.Close())
	n.awaitEvent("Pod/bystander", string(diagnose.MountStale))
	if held := fuse.Held(); held != 1 {
		n.t.Errorf("the mount of a pod that is leaving holds %d calls", held)
	}
	fuse.Mend()
	n.deletePods("bystander")
	n.awaitPodGone("deaf")
}

// footprint sums the agent's processes. Memory is anonymous, in MiB: the rest is their one executable.
type footprint struct{ agentPID, helpers, agentThreads, helperThreads, memory int }

func (n *node) footprint() (f footprint) {
	n.t.Helper()
	proc, err := procfs.NewFS(n.Root() + "/proc")
	must(n.t, err)
	processes, err := proc.AllProcs()
	must(n.t, err)
	var bytes uint64
	for _, process := range processes {
		// A process may exit while it is read.
		args, _ := process.CmdLine()
		status, err := process.NewStatus()
		if err != nil || len(args) < 2 || filepath.Base(args[0]) != "nodesleuth" {
			continue
		}
		stat, _ := process.Stat()
		switch bytes += status.RssAnon; args[1] {
		case "run":
			f.agentPID, f.agentThreads = process.PID, stat.NumThreads
		case "(mount helper)":
			f.helpers, f.helperThreads = f.helpers+1, f.helperThreads+stat.NumThreads
		}
	}
	f.memory = int(bytes >> 20)
	return f
}

func (n *node) staysFlatWithFiftyHungMounts() {
	t := n.t
	// The kubelet would take minutes over 50 claims, so they are mounted where it would put them.
	many, path := n.startOnFUSE("many")
	fuses := []*lab.FUSE{many}
	for i := range 49 {
		fuse, err := n.MountFUSE(filepath.Join(path, "../../kubernetes.io~nfs", fmt.Sprint("pv-", i)))
		must(t, err)
		t.Cleanup(fuse.Mend)
		fuses = append(fuses, fuse)
	}
	other, _ := n.startOnFUSE("other")
	await(t, func(context.Context) error {
		if slices.ContainsFunc(fuses, func(fuse *lab.FUSE) bool { return fuse.Answered() == 0 }) {
			return errors.New("a mount has had no call")
		}
		return nil
	})
	before := n.footprint()

	for _, fuse := range fuses {
		fuse.Break(lab.FUSEFault{Hang: true, Program: helperProgram})
	}
	awaitHeld(t, 1, fuses...)
	n.awaitEvent("Pod/many", string(diagnose.MountHung))
	began := time.Now()
	must(t, other.Close())
	n.awaitEvent("Pod/other", string(diagnose.MountStale))
	t.Logf("beside 50 hung mounts, a stale one was told after %.0f s", time.Since(began).Seconds())

	after := n.footprint()
	t.Logf("with 50 mounts: %+v; once they hang: %+v", before, after)
	if after.helpers != 1 || after.helperThreads > 50+10 || after.agentThreads > before.agentThreads+5 || after.memory > before.memory+16 {
		t.Error("the agent has grown")
	}
	for _, fuse := range fuses {
		if held := fuse.Held(); held != 1 {
			t.Errorf("%s holds %d calls", fuse.Path, held)
		}
	}

	// No signal ends these calls. The agent exits all the same, and its pod's cgroup goes once they are answered.
	n.deleteAgent()
	for _, fuse := range fuses {
		fuse.Mend()
	}
	n.awaitNextAgent()
}

// The probe runs in this process, with the built agent for its helper, so that every cycle has a call in it.
func TestMountCyclesAreNeverBusy(t *testing.T) {
	t.Parallel()
	cluster, err := bare()
	must(t, err)
	host, ctx := cluster.Control, t.Context()
	fuse, err := host.MountFUSE("/run/cycled")
	must(t, err)
	const path = "/run/kubelet/pods/uid/volumes/kubernetes.io~nfs/pv"
	_, err = host.Run(ctx, "mkdir", "-p", path)
	must(t, err)
	// An error is the one answer that shows in the probe's facts.
	fuse.Break(lab.FUSEFault{Error: syscall.ENOTCONN, Program: helperProgram})

	probe := volumehealth.NewProbe(volumehealth.Config{ProcDir: "/proc", SysDir: "/sys", Executable: agentBinary})
	go probe.Run(ctx)
	now := time.Now()
	const cycles = 200
	for cycle := range cycles {
		observe := func(stage facts.PodStage) facts.VolumeHealth {
			return probe.Observe(&facts.Snapshot{
				Pods: facts.Pods{Health: facts.Healthy(), Items: []facts.Pod{{DirUID: "uid", Stage: stage}}},
				Mounts: facts.Mounts{Health: facts.Healthy(), Root: host.Root(), Dir: "/run/kubelet", Volumes: []facts.VolumeMount{
					{PodDirUID: "uid", Name: fmt.Sprint("pv-", cycle), Path: path, FSType: "fuse.lab"},
				}},
			}, 1, now)
		}
		_, err := host.Run(ctx, "mount", "--bind", fuse.Path, path)
		must(t, err)
		await(t, func(context.Context) error {
			if remotes := observe(facts.PodStarted).Remotes; len(remotes) == 0 || len(remotes[0].Stale) == 0 {
				return errors.New("no answer yet")
			}
			return nil
		})
		now = now.Add(time.Minute) // The next call is due, were the pod not leaving.
		observe(facts.PodLeaving)
		if _, err := host.Run(ctx, "umount", path); err != nil {
			t.Fatalf("cycle %d: %v", cycle, err)
		}
	}
	if calls := fuse.Answered(); calls != cycles {
		t.Errorf("%d calls in %d cycles", calls, cycles)
	}
}
