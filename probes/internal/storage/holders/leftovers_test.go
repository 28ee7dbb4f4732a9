package holders

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const stagedPath = "/k/plugins/hash/globalmount/handle"

// fixture is a node with one running pod, whose volume is staged and published.
type fixture struct {
	facts.Snapshot
	tree
	tracker tracker
}

func at(seconds int) time.Time { return time.Unix(int64(seconds), 0) }

func newFixture(t *testing.T) *fixture {
	s := &fixture{tree: tree{t, t.TempDir()}}
	device := facts.DeviceNumber{Major: 8}
	s.Health = map[facts.ProbeName]facts.Health{facts.PodsProbe: facts.Healthy(), facts.MountsProbe: facts.Healthy()}
	s.Pods = facts.Pods{Items: []facts.Pod{{
		PodRef: facts.PodRef{Name: "db", UID: "a"}, DirUID: "a", State: facts.PodStarted, Volumes: []facts.Volume{{Name: "data", Claim: "db"}},
	}}}
	s.Mounts = facts.Mounts{Root: s.root, Volumes: []facts.VolumeMount{
		{Kind: facts.Staged, Name: "pv", Path: stagedPath, Device: device},
		{PodDirUID: "a", Name: "pv", Path: "/k/pods/a/pv", Device: device},
	}}
	s.want(1)
	return s
}

func (s *fixture) unpublish() {
	s.Mounts.Volumes = s.Mounts.Volumes[:1]
	s.Mounts.Volumes[0].Name = ""
}

func (s *fixture) want(now int, want ...string) {
	s.t.Helper()
	var got []string
	for _, l := range s.tracker.Observe(&s.Snapshot, s.Holders.Scans, at(now)) {
		line := fmt.Sprintf("%s of %s", l.Name, l.Pod.Name)
		for _, part := range []struct {
			is   bool
			text string
		}{{l.Kind == facts.Staged, " staged"}, {l.Unmounted, " unmounted"}, {l.DirRemains, " dir"}, {!l.Due.IsZero(), fmt.Sprint(" due ", l.Due.Unix())}} {
			if part.is {
				line += part.text
			}
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("at %d s: got %q, want %q", now, got, want)
	}
}

func TestAVolumeIsFollowedToItsEnd(t *testing.T) {
	s := newFixture(t)
	pod := &s.Pods.Items[0]
	pod.State, pod.DeleteBy = facts.PodLeaving, at(30)
	s.want(40)
	pod.Stopped = true
	s.want(44, "pv of db due 44")
	s.Pods.Items = nil
	s.want(48, "pv of db due 44")
	s.unpublish()
	s.want(52, "pv of db staged due 52")

	s.Mounts.Volumes = nil
	s.file("k/plugins/hash/globalmount/image-meta.json", "")
	s.want(56, "pv of db staged unmounted dir due 52")
	must(t, os.RemoveAll(s.path("k/plugins/hash")))
	s.want(60, "pv of db staged unmounted due 52")
	s.Log.Series = []facts.Series{{Signal: facts.Signal{Kind: facts.UnmountFailed, Volume: "pv"}}}
	s.want(1000, "pv of db staged unmounted due 52")
	s.Log.Series = nil
	s.want(2000)
}

func TestNothingIsDueInTheGracePeriod(t *testing.T) {
	s := newFixture(t)
	s.Pods.Items[0].Stopped, s.Pods.Items[0].DeleteBy = true, at(300)
	s.want(4, "pv of db due 300")
}

func TestAPodRemovedByForceMayStillRun(t *testing.T) {
	s := newFixture(t)
	s.Pods.Items = nil
	s.want(4, "pv of db")
}

func TestAVolumeStaysStagedForTheNextPod(t *testing.T) {
	s := newFixture(t)
	s.unpublish()
	s.Pods.Items[0].State, s.Pods.Items[0].DirUID = facts.PodCreating, "b"
	s.want(4, "pv of db staged")
	s.Pods.Items = nil
	s.want(8, "pv of db staged")
}

func TestADeviceThatIsMountedAgainIsNoLeftover(t *testing.T) {
	s := newFixture(t)
	published := s.Mounts.Volumes[1:]
	s.Mounts.Volumes = nil
	s.want(4, "pv of db staged unmounted due 4")
	s.Mounts.Volumes = published
	s.want(8)
}

func TestADeviceIsForgottenOnceItIsFree(t *testing.T) {
	s := newFixture(t)
	device := s.Mounts.Volumes[0].Device
	s.Mounts.Volumes, s.RBD.Devices = nil, []facts.RBDDevice{{Device: device}}
	s.Holders.Scans = map[facts.HoldTarget]facts.HolderScan{{Path: stagedPath, Device: device, Whole: true}: {}}
	s.want(4, "pv of db staged unmounted due 4")
	s.RBD.Devices = nil
	s.want(8)
}

func BenchmarkTrackerWith5000Mounts(b *testing.B) {
	s := facts.Snapshot{Health: map[facts.ProbeName]facts.Health{facts.PodsProbe: facts.Healthy(), facts.MountsProbe: facts.Healthy()}}
	for pod := range 250 {
		uid := fmt.Sprint("uid-", pod)
		s.Pods.Items = append(s.Pods.Items, facts.Pod{DirUID: uid, State: facts.PodStarted})
		for volume := range 20 {
			s.Mounts.Volumes = append(s.Mounts.Volumes, facts.VolumeMount{
				PodDirUID: uid, Path: fmt.Sprint("/k/pods/", uid, "/", volume), Device: facts.DeviceNumber{Major: pod, Minor: volume},
			})
		}
	}
	var tracker tracker
	for b.Loop() {
		tracker.Observe(&s, nil, at(1))
	}
}
