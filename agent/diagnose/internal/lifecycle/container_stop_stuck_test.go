package lifecycle_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/ruletest"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func sceneOf(changes ...change) func(*ruletest.Scene) {
	return func(s *ruletest.Scene) { *s = *podWith(changes...) }
}

// overdue is a pod whose grace period ended at 30 s, and that has its claim on /dev/sdb.
func overdue(s *ruletest.Scene, pod *facts.Pod) {
	deleted(30, false)(s, pod)
	onNode(2, facts.NetworkUp, "app")(s, pod)
	pod.Next, s.Mounts.Volumes[0].Device = facts.Container{}, ruletest.Sdb
}

func unkillable(edit func(*facts.BlockedProcess)) change {
	return func(s *ruletest.Scene, _ *facts.Pod) {
		writer := facts.BlockedProcess{
			Process: facts.Process{PID: 42, Name: "postgres"}, PodDirUID: uid, State: "D", Function: "percpu_rwsem_wait", Still: true, Since: ruletest.At(32), InContainer: true,
			File: "/data/wal", Mount: facts.BlockedMount{Device: ruletest.Sdb, Path: "/data", Type: "ext4", Source: "/dev/sdb"},
		}
		if edit != nil {
			edit(&writer)
		}
		s.Blocked.Killed = append(s.Blocked.Killed, writer)
	}
}

func TestContainerStopStuck(t *testing.T) {
	frozen := sceneOf(overdue, unkillable(nil))
	otherUser := unkillable(func(p *facts.BlockedProcess) { p.Function, p.File, p.Mount = "io_schedule", "", facts.BlockedMount{} })
	inline := func(s *ruletest.Scene, _ *facts.Pod) { s.Mounts.Volumes[0].Name = "config" }
	ruletest.Run(t, []ruletest.Example{
		{Name: "SIGKILL may still work", Build: frozen, Now: 44},
		{
			Name: "a frozen volume", Build: frozen, Now: 47, Want: ruletest.Lines("event ContainerStopStuck since 32 a"),
			Contains: []string{`"postgres" (pid 42)`, `state D on "/data/wal", in volume pv-a (ext4 from /dev/sdb), which is frozen`, "fsfreeze --unfreeze /pv-a"},
		},
		{Name: "for two minutes", Build: frozen, Now: 152, Want: ruletest.Lines("condition ContainerStopStuck since 32 a")},
		{
			Name: "a new agent", Build: sceneOf(overdue, unkillable(func(p *facts.BlockedProcess) { p.Since = time.Time{} })), Now: 150,
			Want: ruletest.Lines("condition ContainerStopStuck since 30 a"),
		},
		{Name: "it flushes, and makes progress", Build: sceneOf(overdue, unkillable(func(p *facts.BlockedProcess) { p.Still = false })), Now: 50},
		{Name: "a long grace period", Build: sceneOf(overdue, deleted(600, false), unkillable(nil)), Now: 300},
		{
			Name: "another user's process", Build: sceneOf(overdue, otherUser), Now: 152, Want: ruletest.Lines("condition ContainerStopStuck since 32 a"),
			Contains: []string{"state D (io_schedule), perhaps on volume pv-a", "cat /proc/42/task/*/stack"},
		},
		{Name: "an inline volume", Build: sceneOf(overdue, inline, unkillable(nil)), Now: 152, Want: ruletest.Lines("pod-event ContainerStopStuck since 32 a")},
		{Name: "perhaps an inline volume", Build: sceneOf(overdue, inline, otherUser), Now: 152, Want: ruletest.Lines("pod-event ContainerStopStuck since 32 a")},
		{Name: "FUSE that the pod serves itself", Now: 152, Want: ruletest.Lines("pod-event ContainerStopStuck since 32 a"), Build: sceneOf(overdue, unkillable(func(p *facts.BlockedProcess) {
			p.Function, p.Mount = "request_wait_answer", facts.BlockedMount{Device: ruletest.SomeShare, Path: "/mnt", Type: "fuse"}
		}))},
		{Name: "two pods on one filesystem", Now: 47, Want: ruletest.Lines("event ContainerStopStuck since 32 a b"), Build: func(s *ruletest.Scene) {
			frozen(s)
			b := s.Pod("b")
			b.State, b.DeleteBy = facts.PodLeaving, ruletest.At(30)
			unkillable(func(p *facts.BlockedProcess) { p.PID, p.PodDirUID = 43, b.DirUID })(s, b)
		}},
		{Name: "a symptom of a disk that hangs", Now: 50, Want: ruletest.Lines("event MountHung since 0 a"), Build: func(s *ruletest.Scene) {
			frozen(s)
			s.Watched().Disks = []facts.Disk{{Device: ruletest.Sdb, Name: "sdb", StillSince: ruletest.Start}}
		}},
		{Name: "a symptom of a stalled rbd image", Now: 50, Want: ruletest.Lines("event RBDIOStalled since 0 a"), Build: func(s *ruletest.Scene) {
			frozen(s)
			s.Mounts.Volumes[0].Device = s.MapImage(ruletest.Start).Device
		}},
		{
			Name: "killed for its liveness probe", Now: 47, Want: ruletest.Lines("event ContainerStopStuck since 32 a"),
			Build: sceneOf(status(facts.PodStarted, facts.Container{}), failing(facts.KillContainer, "context deadline exceeded", 2), unkillable(nil)),
		},
	})
}

func TestContainerStopStuckInASavedLog(t *testing.T) {
	const failed = `E0102 03:00:00.000000      64 pod_workers.go:1324] "Error syncing pod, skipping" err="failed to \"KillContainer\" for \"app\" with KillContainerError: \"rpc error: code = Unknown desc = %s\"" pod="shop/a"`
	for _, text := range []string{
		"an error occurs during waiting for container to be killed: wait container: context deadline exceeded",
		"Error response from daemon: cannot stop container: tried to kill container, but did not receive an exit event",
	} {
		ruletest.WantAnalyzed(t, fmt.Sprintf(failed, text), "ContainerStopStuck", "SIGKILL")
	}
}
