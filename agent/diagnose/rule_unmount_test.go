package diagnose

import (
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var (
	heldDevice = facts.DeviceNumber{Major: 254}
	backup     = facts.Holder{Hold: facts.OpenFile, Process: facts.Process{PID: 42, Name: "tar"}, Unit: "backup.service"}
)

// leave adds a pod that stopped at 0 s, and whose volume pv-a is still mounted.
func (s *scene) leave(name string) *facts.Leftover {
	pod := s.pod(name)
	pod.Stage, pod.Stopped = facts.PodLeaving, true
	s.Holders.Leftovers = append(s.Holders.Leftovers, facts.Leftover{
		VolumeMount: facts.VolumeMount{PodDirUID: pod.DirUID, Name: "pv-a", Plugin: "kubernetes.io/csi", Path: "/k/pods/" + name, Device: heldDevice},
		Pod:         *pod, Needed: at(-4), Seen: start, Due: start,
	})
	return &s.Holders.Leftovers[len(s.Holders.Leftovers)-1]
}

// leaveStaged adds the staged mount of pv-a, whose pod went at 0 s.
func (s *scene) leaveStaged() *facts.Leftover {
	l := s.leave("a")
	s.Pods.Items = nil
	l.Kind, l.PodDirUID, l.Path = facts.Staged, "", "/k/plugins/kubernetes.io/csi/disk.csi/hash/globalmount"
	return l
}

func (s *scene) scanned(l *facts.Leftover, holders ...facts.Holder) {
	s.Holders.Scans = map[facts.HoldTarget]facts.HolderScan{l.Target(): {Holders: holders}}
}

func (s *scene) unmountFails(podUID, volume string, first, last int) {
	s.log(facts.Signal{Kind: facts.UnmountFailed, Pod: facts.PodRef{UID: podUID}, Volume: volume, Driver: "disk.csi", Error: "target is busy"}, first, last)
}

func TestVolumeUnmountStuck(t *testing.T) {
	busy := func(change func(*scene, *facts.Leftover)) func(*scene) {
		return func(s *scene) {
			l := s.leave("a")
			s.unmountFails("uid-a", "data", 0, 16)
			s.scanned(l, backup)
			change(s, l)
		}
	}
	plain := busy(func(*scene, *facts.Leftover) {})
	event, condition := lines("event VolumeUnmountStuck since 0 a"), lines("condition VolumeUnmountStuck since 0 a")
	run(t, []example{
		{name: "a few retries", build: plain, now: 19},
		{name: "busy", build: plain, now: 20, want: event, says: []string{
			"pod shop/a has stopped, but its volume pv-a stays mounted", `an open file of "tar" (pid 42, backup.service)`, "Evidence: target is busy",
		}},
		{name: "for two minutes", build: plain, now: 120, want: condition},
		{name: "unmounted, while a finalizer keeps the pod", now: 120, build: busy(func(s *scene, _ *facts.Leftover) { s.Holders.Leftovers = nil })},
		{name: "its scan is on the way", now: 24, build: busy(func(s *scene, _ *facts.Leftover) { s.Holders.Scans = nil })},
		{name: "its scan never ends", now: 30, want: event, says: []string{"has not finished"}, build: busy(func(s *scene, _ *facts.Leftover) { s.Holders.Scans = nil })},
		{name: "it stopped early in a long grace period, and fails", now: 20, want: event, build: busy(func(_ *scene, l *facts.Leftover) { l.Due = at(600) })},
		{name: "in its grace period", now: 300, build: func(s *scene) { s.leave("a").Due = at(600) }},
		{name: "a hung call", now: 120, want: condition, says: []string{"logged no cause", "No process holds it"}, build: func(s *scene) { s.scanned(s.leave("a")) }},
		{name: "a hung call that gives up", now: 121, want: condition, build: func(s *scene) { s.leave("a"); s.unmountFails("uid-a", "data", 120, 120) }},
		{
			name: "an umount that hangs after it has left the table", now: 20, want: event, says: []string{`"umount" (pid 7), which has not returned`},
			build: func(s *scene) {
				l := s.leave("a")
				l.Unmounted, l.DirRemains = true, true
				s.scanned(l, facts.Holder{Hold: facts.Unmounting, Process: facts.Process{PID: 7, Name: "umount"}})
			},
		},
		{name: "just a directory that is left", now: 60, build: func(s *scene) { l := s.leave("a"); l.Unmounted, l.DirRemains = true, true; s.scanned(l) }},
		{
			name: "an inline volume is the tenant's", now: 200, want: lines("pod-event VolumeUnmountStuck since 0 a"),
			build: func(s *scene) { s.leave("a").Name = "token"; s.unmountFails("uid-a", "token", 0, 190) },
		},
		{name: "an inline volume's error is not the claim's", now: 200, build: func(s *scene) { s.leave("a").Due = at(600); s.unmountFails("uid-a", "token", 0, 190) }},
		{
			name: "its pod was removed by force", now: 120, want: lines("condition VolumeUnmountStuck since 0"), says: []string{"Its last user was pod shop/a"},
			build: busy(func(s *scene, l *facts.Leftover) { s.Pods.Items, l.Due = nil, time.Time{} }),
		},
		{
			name: "what may be an inline volume of an unknown pod", now: 120, want: lines("pod-event VolumeUnmountStuck since 0"),
			build: busy(func(s *scene, l *facts.Leftover) { s.Pods.Items, l.Pod = nil, facts.Pod{} }),
		},
		{name: "two pods of one volume", now: 120, want: lines("condition VolumeUnmountStuck since 0 a b"), build: func(s *scene) { s.leave("b"); s.leave("a") }},
		{name: "the second has only just stopped", now: 120, want: condition, build: func(s *scene) { s.leave("a"); s.leave("b").Due = at(118) }},
	})
}

func TestAVolumeThatStaysStaged(t *testing.T) {
	unmapFails := func(change func(*scene, *facts.Leftover)) func(*scene) {
		return func(s *scene) {
			l := s.leaveStaged()
			l.Unmounted = true
			s.unmountFails("", "pv-a", 0, 64)
			change(s, l)
		}
	}
	raised := lines("condition VolumeUnmountStuck since 0")
	run(t, []example{
		{name: "in silence", now: 120, want: raised, says: []string{"volume pv-a stays staged"}, build: func(s *scene) { s.leaveStaged() }},
		{name: "for a pod that is starting", now: 120, build: func(s *scene) { s.leaveStaged().Due = time.Time{} }},
		{name: "an error from before its last use", now: 120, build: func(s *scene) { s.leaveStaged().Due = time.Time{}; s.unmountFails("", "pv-a", -90, -60) }},
		{name: "since before the agent started", now: 120, want: raised, says: []string{"volume pv-a stays staged"}, build: func(s *scene) {
			l := s.leaveStaged()
			*l = facts.Leftover{VolumeMount: l.VolumeMount, Seen: at(118)}
			l.Name = ""
			s.unmountFails("", "pv-a", 0, 64)
			s.scanned(l, backup)
		}},
		{name: "an in-tree volume of an unknown pod may be inline", now: 120, want: lines("event VolumeUnmountStuck since 0"), build: func(s *scene) {
			l := s.leaveStaged()
			l.Pod, l.Plugin = facts.Pod{}, "kubernetes.io/rbd"
		}},
		{name: "unmounted, but held", now: 120, want: raised, says: []string{"device 254:0", "held by device dm-0"}, build: unmapFails(func(s *scene, l *facts.Leftover) {
			s.scanned(l, facts.Holder{Hold: facts.StackedDevice, Name: "dm-0"})
		})},
		{name: "unmounted, but mapped", now: 120, want: raised, build: unmapFails(func(s *scene, _ *facts.Leftover) { s.RBD.Devices = []facts.RBDDevice{{Device: heldDevice}} })},
		{name: "released at the next try", now: 120, build: unmapFails(func(s *scene, l *facts.Leftover) { s.scanned(l) })},
	})
}

func TestOnlyTheNodeIsToldWhichPodHolds(t *testing.T) {
	s := newScene()
	s.pod("spy").Stage = facts.PodStarted
	s.scanned(s.leave("a"), facts.Holder{Hold: facts.WorkingDirectory, Process: facts.Process{PID: 9, Name: "sh"}, PodDirUID: "uid-spy"})
	f := Diagnose(&s.Snapshot, at(30)).Findings[0]
	if !strings.Contains(f.Summary, "pod shop/spy") || strings.Contains(f.PodMessage(f.Pods[0], start), "spy") {
		t.Errorf("got %+v", f)
	}
}

func TestANormalTeardownIsNotScanned(t *testing.T) {
	s := newScene()
	s.leave("a")
	for now, want := range map[int]int{4: 0, 8: 1} {
		if got := StuckTargets(s.Holders.Leftovers, s.Log, at(now)); len(got) != want {
			t.Errorf("at %d s: got %v", now, got)
		}
	}
}
