package report

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// file is a Store that goes through JSON, as the real one does.
type file struct {
	c       *cluster
	content []byte
	// full keeps the content as it is, and read says that this agent has had it.
	full, read bool
}

func newClusterWithFile(t *testing.T) (*cluster, *file) {
	c := newCluster(t)
	f := &file{c: c, content: []byte("[]")}
	c.reporter.KeepIn(f)
	c.pass(tick)
	return c, f
}

func (f *file) Restored() (saved []episode.Saved) {
	if !f.read {
		f.c.must(json.Unmarshal(f.content, &saved))
	}
	f.read = true
	return saved
}

func (f *file) Record(episodes *episode.Tracker, _ diagnose.Diagnosis, _ time.Time) {
	if content, err := json.Marshal(episodes.Save()); !f.full {
		f.c.must(err)
		f.content = content
	}
}

func (f *file) restartAgent() {
	f.c.restartAgent()
	f.c.reporter.KeepIn(f)
	f.read = false
}

func (c *cluster) wantSince(event *corev1.Event, since time.Time) {
	c.t.Helper()
	if got := event.Annotations[api.SinceAnnotation]; got != since.Format(time.RFC3339) {
		c.t.Errorf("%s began at %s, not at %v", event.Reason, got, since)
	}
}

func TestWhatCameAndWentInAnOutageIsReportedAlikeAfterARestart(t *testing.T) {
	run := func(restarts int) map[string]*corev1.Event {
		c, file := newClusterWithFile(t)
		c.cutOff = true
		for range 3 {
			disk := c.finding("VolumeIOError", "sda", "db", "web")
			disk.Evidence, disk.Next, disk.Command, disk.Stage, disk.Volumes = "I/O error", "run `dmesg`.", "dmesg", diagnose.StageRunning, []string{"pv-1"}
			disk.Objects = []facts.Object{{Resource: facts.PersistentVolumes, Name: "pv-1"}}
			disk.ReportedBy("n1")
			c.pass(time.Minute, disk)
			c.pass(time.Minute)
		}
		typos := c.typos("shop", 0, 2)
		typos[0].Pods[0].Evidence, typos[0].Pods[0].Next, typos[0].Pods[0].Volumes = "not found", "create it.", []string{"config"}
		c.pass(time.Minute, typos...)
		for i := range 3 {
			if c.pass(time.Minute); i < restarts {
				file.restartAgent()
			}
		}
		c.cutOff = false
		c.pass(5 * time.Minute)
		c.wantEvents("n1 VolumeIOError x3", "n1 Resolved x1", "shop-0 VolumeSourceMissing x1", "shop-0 Resolved x1", "shop-1 VolumeSourceMissing x1", "shop-1 Resolved x1")
		if string(file.content) != "null" {
			t.Errorf("all is written, yet the file has %s", file.content)
		}
		for _, event := range c.events {
			delete(event.Annotations, "nodesleuth.io/signature")
		}
		return c.events
	}
	if diff := cmp.Diff(run(0), run(3)); diff != "" {
		t.Errorf("restarts changed the Events (-without +with):\n%s", diff)
	}
}

func TestAnOutageThatSpansARestartIsOneEpisode(t *testing.T) {
	for name, blindFor := range map[string]time.Duration{"seen at once": 0, "seen later": 40 * time.Second} {
		t.Run(name, func(t *testing.T) {
			c, file := newClusterWithFile(t)
			c.cutOff = true
			first := c.finding("APIServerConnectTimeout", "lb")
			c.pass(10*time.Minute, first)
			file.restartAgent()
			c.pass(blindFor)
			c.pass(time.Minute, c.finding(first.Reason, "lb"))
			c.cutOff = false
			c.pass(2 * time.Minute)
			c.wantEvents("n1 APIServerConnectTimeout x1", "n1 Resolved x1")
			c.wantSince(c.eventOn("n1", first.Reason), first.Since)
			c.wantCondition(diagnose.APIServerProblem, healthy, start)
		})
	}
}

func TestAFindingThatComesBackLongAfterIsAnotherEpisode(t *testing.T) {
	c, file := newClusterWithFile(t)
	c.cutOff = true
	c.pass(time.Minute, c.finding("VolumeIOError", "sda"))
	c.now, c.cutOff = c.now.Add(time.Hour), false
	file.restartAgent()
	second := c.finding("VolumeIOError", "sda")
	c.pass(time.Minute, second)
	c.wantEvents("n1 VolumeIOError x2")
	c.wantSince(c.eventOn("n1", second.Reason), second.Since)
	c.wantCondition(diagnose.VolumeHealthProblem, healthy, start)
}

func TestEachWarningGetsOneResolvedHoweverTheAgentEnded(t *testing.T) {
	for name, end := range map[string]func(*cluster, *file, diagnose.Finding){
		"it ended in an outage": func(c *cluster, file *file, _ diagnose.Finding) {
			c.cutOff = true
			c.pass(time.Minute)
			file.restartAgent()
		},
		"it ended while no agent ran": func(_ *cluster, file *file, _ diagnose.Finding) { file.restartAgent() },
		"the next agent saw it end in an outage": func(c *cluster, file *file, f diagnose.Finding) {
			c.cutOff = true
			file.restartAgent()
			c.pass(time.Minute, f)
			file.restartAgent()
			c.pass(time.Minute, f)
			c.pass(time.Minute)
		},
		"the next agent saw one pod less": func(c *cluster, file *file, f diagnose.Finding) {
			file.restartAgent()
			f.Pods = f.Pods[:1]
			c.pass(2*time.Minute, f)
		},
		"the file missed the Resolved": func(c *cluster, file *file, _ diagnose.Finding) {
			file.full = true
			c.pass(time.Minute)
			file.restartAgent()
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, file := newClusterWithFile(t)
			f := c.finding("FilesystemReadOnly", "sda", "db", "web")
			c.pass(3*time.Minute, f)
			end(c, file, f)
			c.cutOff = false
			c.pass(5 * time.Minute)
			c.wantEvents("n1 FilesystemReadOnly x1", "db FilesystemReadOnly x1", "web FilesystemReadOnly x1", "n1 Resolved x1", "db Resolved x1", "web Resolved x1")
			c.wantSince(c.eventOn("web", reasonResolved), f.Since)
		})
	}
}

func TestARestartInAnIncidentWritesNoEvent(t *testing.T) {
	c, file := newClusterWithFile(t)
	f := c.finding("FilesystemReadOnly", "sda", "db")
	c.pass(3*time.Minute, f)
	raised := c.condition(diagnose.VolumeHealthProblem)
	file.restartAgent()
	c.refuse = func(r *http.Request) int {
		if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "events") {
			t.Errorf("%s %s", r.Method, r.URL.Path)
		}
		return 0
	}
	c.pass(10*time.Minute, c.finding(f.Reason, "sda", "db"))
	if got := c.condition(diagnose.VolumeHealthProblem); got.Message != raised.Message || !got.LastTransitionTime.Equal(&raised.LastTransitionTime) {
		t.Errorf("got %+v, want %+v", got, raised)
	}
}

func TestAStaleFileDoesNotResolveALaterEpisode(t *testing.T) {
	c, file := newClusterWithFile(t)
	c.cutOff = true
	c.pass(time.Minute, c.finding("VolumeIOError", "sda"))
	c.pass(time.Minute)
	file.full, c.cutOff = true, false
	c.pass(15 * time.Minute)
	later := c.finding("VolumeIOError", "sda")
	c.pass(time.Minute, later)
	file.restartAgent()
	c.passWith(time.Minute, diagnose.Diagnosis{Unjudged: []diagnose.Unjudged{{Reason: later.Reason}}})
	c.wantEvents("n1 VolumeIOError x2", "n1 Resolved x1")
	c.wantSince(c.eventOn("n1", later.Reason), later.Since)
}

func TestASavedFindingIsNotResolvedWhileItCannotBeSeen(t *testing.T) {
	c, file := newClusterWithFile(t)
	f := c.typos("shop", 0, 1)[0]
	c.pass(time.Minute, f)
	file.restartAgent()
	c.passWith(time.Hour/2, diagnose.Diagnosis{Unjudged: []diagnose.Unjudged{{Reason: f.Reason, Failure: "no journal"}}})
	c.pass(5*time.Minute, tentative(f))
	c.wantEvents("shop-0 VolumeSourceMissing x1")
	c.pass(2 * time.Minute)
	if resolved := c.eventOn("shop-0", reasonResolved); resolved == nil || !strings.Contains(resolved.Message, "had ended by") {
		t.Errorf("got %+v", resolved)
	}
}

func TestWhatIsSwitchedOffOrLongPastIsNotReported(t *testing.T) {
	c, file := newClusterWithFile(t)
	c.cutOff = true
	c.pass(time.Minute, c.finding("VolumeIOError", "sda"))
	c.now = c.now.Add(23 * time.Hour)
	c.pass(time.Minute, c.finding("MountStale", "nfs"))
	c.now, c.cutOff = c.now.Add(24*time.Hour-30*time.Second), false
	file.restartAgent()
	c.passWith(5*time.Minute, diagnose.Diagnosis{Off: []diagnose.Reason{"MountStale"}})
	c.wantEvents()
}
