package report

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	healthy = "False/NoProblem"
	stalled = "True/RBDIOStalled"
)

func TestAtRestThereIsOnlyAJitteredHeartbeat(t *testing.T) {
	c := newCluster(t)
	c.pass(2 * time.Hour)
	for _, name := range diagnose.Conditions() {
		c.wantCondition(name, healthy, start)
	}
	if len(c.node.Status.Conditions) != len(diagnose.Conditions())+1 || c.requests != len(c.patches)+1 {
		t.Errorf("%d requests, and the conditions %+v", c.requests, c.node.Status.Conditions)
	}
	gaps := map[time.Duration]bool{}
	for i := range c.patches[1:] {
		gap := c.patches[i+1].Sub(c.patches[i])
		if gaps[gap] = true; gap < 270*time.Second || gap > 330*time.Second+tick {
			t.Errorf("a heartbeat came after %v", gap)
		}
	}
	if len(gaps) < 2 {
		t.Errorf("no jitter in %v", gaps)
	}
}

func TestEventsEarlyConditionsSure(t *testing.T) {
	c := newCluster(t)
	f := c.finding("RBDIOStalled", "", "db")
	c.pass(16*time.Second, tentative(f))
	c.wantEvents()
	c.pass(104*time.Second, f)
	c.wantEvents("n1 RBDIOStalled x1", "db RBDIOStalled x1")
	c.wantCondition(diagnose.RBDProblem, healthy, start)

	raised := c.now
	c.pass(time.Minute, f)
	c.pass(tick) // One miss is not the end.
	c.pass(time.Minute, tentative(f))
	c.wantCondition(diagnose.RBDProblem, stalled, raised)
	if got := c.condition(diagnose.RBDProblem).Message; !strings.HasPrefix(got, "It is 100% broken. That holds up pod shop/db, since 03:00:00Z.") {
		t.Errorf("the message is %q", got)
	}

	cleared := c.now.Add(clearAfter)
	c.pass(time.Minute)
	c.wantCondition(diagnose.RBDProblem, healthy, cleared)
	c.wantEvents("n1 RBDIOStalled x1", "db RBDIOStalled x1", "n1 Resolved x1", "db Resolved x1")

	c.pass(time.Minute, c.finding("RBDIOStalled", "", "db"))
	c.pass(time.Minute)
	c.wantCondition(diagnose.RBDProblem, healthy, cleared)
	c.wantEvents("n1 RBDIOStalled x2", "db RBDIOStalled x2", "n1 Resolved x2", "db Resolved x2")
	if c.reporter.episodes.Len() != 0 {
		t.Errorf("%d episodes are still held", c.reporter.episodes.Len())
	}
}

func TestALongIncidentIsCountedAndOutlivesItsEvents(t *testing.T) {
	c := newCluster(t)
	f := c.finding("FilesystemReadOnly", "sda", "db")
	c.pass(50*time.Minute, f)
	c.wantEvents("n1 FilesystemReadOnly x3", "db FilesystemReadOnly x3")
	clear(c.events)
	c.pass(20*time.Minute, f)
	c.wantEvents("n1 FilesystemReadOnly x1", "db FilesystemReadOnly x1")
}

func TestSeveralFindingsShareACondition(t *testing.T) {
	c := newCluster(t)
	symptom, root := c.finding("VolumeMountTimeout", "", "a"), c.finding("VolumeMountFailed", "disk.csi", "b")
	c.pass(3*time.Minute, symptom)
	c.pass(tick, root, symptom)
	c.wantCondition(diagnose.VolumeMountProblem, "True/VolumeMountFailed", start.Add(2*time.Minute))
	if got := c.condition(diagnose.VolumeMountProblem).Message; !strings.HasPrefix(got, "Disk.csi") || !strings.Contains(got, "1 more") {
		t.Errorf("the message is %q", got)
	}

	// A pod that a root cause takes over is not told that its trouble has ended.
	c.pass(time.Minute, c.finding("VolumeMountFailed", "disk.csi", "a", "b"))
	c.wantEvents("n1 VolumeMountTimeout x1", "a VolumeMountTimeout x1", "n1 VolumeMountFailed x1", "a VolumeMountFailed x1", "b VolumeMountFailed x1")
}

func TestShortTroublesAreNotOneLongOne(t *testing.T) {
	c := newCluster(t)
	for i := range 10 {
		f := c.finding("VolumeMountFailed", "disk.csi", fmt.Sprint("pod-", i))
		c.pass(40*time.Second, f)
	}
	c.wantCondition(diagnose.VolumeMountProblem, healthy, start)
}

func TestAnotherPodsRaceDoesNotProlongAnIncident(t *testing.T) {
	c := newCluster(t)
	c.pass(2*time.Minute, c.finding("NodeAuthorizerLag", "", "old"))
	cleared := c.now.Add(clearAfter)
	c.pass(time.Minute, tentative(c.finding("NodeAuthorizerLag", "", "new")))
	c.wantCondition(diagnose.KubeletAuthProblem, healthy, cleared)
}

func TestASupersededConditionIsNotCalledResolved(t *testing.T) {
	c := newCluster(t)
	c.pass(3*time.Minute, c.finding("VolumeMountTimeout", "", "a"))
	c.pass(time.Minute, c.finding("NodeAuthorizerLag", "", "a"))
	c.wantEvents("n1 VolumeMountTimeout x1", "a VolumeMountTimeout x1", "n1 NodeAuthorizerLag x1", "a NodeAuthorizerLag x1")
}

func TestASymptomGetsTimeToFollowItsCause(t *testing.T) {
	for lasts, want := range map[time.Duration][]string{
		symptomGrace: nil,
		time.Minute:  {"n1 VolumeUnmountStuck x1", "a VolumeUnmountStuck x1"},
	} {
		c := newCluster(t)
		symptom := c.finding("VolumeUnmountStuck", "", "a")
		c.pass(3*time.Minute, c.finding("VolumeMetadataCorrupt", "", "a"))
		c.pass(lasts, symptom)
		if got := c.condition(diagnose.VolumeMountProblem); got.Status != corev1.ConditionTrue || got.LastTransitionTime.Sub(start) != 2*time.Minute {
			t.Errorf("the condition flipped: %+v", got)
		}
		c.pass(tick)
		if want == nil {
			c.pass(time.Minute)
		}
		c.wantEvents(append(want, "n1 VolumeMetadataCorrupt x1", "a VolumeMetadataCorrupt x1", "n1 Resolved x1", "a Resolved x1")...)
	}
}

func TestAChangingMessageIsCoalesced(t *testing.T) {
	c := newCluster(t)
	f := c.finding("FilesystemReadOnly", "sda")
	for i := range 150 {
		f.Summary = fmt.Sprint("wording ", i)
		c.pass(tick, f)
	}
	if len(c.patches) != 4 || c.patches[1].Sub(start) != rewordAfter || c.requests > 9 {
		t.Errorf("10 minutes took %d patches, and %d requests in all", len(c.patches), c.requests)
	}
}

func TestARestartChangesNothing(t *testing.T) {
	for name, before := range map[string]time.Duration{"before the condition": time.Minute, "after it": 3 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.pass(before, c.finding("RBDIOStalled", "", "db"))
			for range 3 {
				c.restartAgent()
				c.passWith(2*tick, diagnose.Diagnosis{Unjudged: []diagnose.Unjudged{{Reason: "RBDIOStalled"}}})
				// To a new process, the stall has only just begun.
				f := c.finding("RBDIOStalled", "", "db")
				c.pass(16*time.Second, tentative(f))
				c.pass(time.Minute, f)
			}
			c.wantCondition(diagnose.RBDProblem, stalled, start.Add(2*time.Minute))
			if got := c.condition(diagnose.RBDProblem).Message; !strings.Contains(got, "since 03:00:00Z") {
				t.Errorf("the message is %q", got)
			}
			c.pass(time.Minute)
			c.wantEvents("n1 RBDIOStalled x1", "db RBDIOStalled x1", "n1 Resolved x1", "db Resolved x1")
		})
	}
}

func TestAnIncidentThatEndedDuringARestart(t *testing.T) {
	c := newCluster(t)
	c.pass(3*time.Minute, c.finding("RBDIOStalled", ""))
	c.restartAgent()
	cleared := c.now
	c.pass(time.Minute)
	c.wantCondition(diagnose.RBDProblem, healthy, cleared)
	c.wantEvents("n1 RBDIOStalled x1", "n1 Resolved x1")

	// The next one is new, though it too is there when an agent starts.
	c.restartAgent()
	c.pass(time.Minute, c.finding("RBDIOStalled", ""))
	c.wantCondition(diagnose.RBDProblem, healthy, cleared)
	c.wantEvents("n1 RBDIOStalled x2", "n1 Resolved x1")
}

func TestBlindIsNotHealthy(t *testing.T) {
	c := newCluster(t)
	blind := func(failure string) diagnose.Diagnosis {
		return diagnose.Diagnosis{Unjudged: []diagnose.Unjudged{{Reason: "FilesystemReadOnly", Failure: failure}}}
	}
	c.passWith(time.Minute, blind(""))
	c.wantCondition(diagnose.VolumeHealthProblem, "/", time.Time{})
	c.wantCondition(diagnose.RBDProblem, healthy, start)

	raised := c.now
	c.pass(time.Minute, c.finding("FilesystemReadOnly", "sda"))
	c.passWith(time.Minute, blind(""))
	c.wantCondition(diagnose.VolumeHealthProblem, "True/FilesystemReadOnly", raised)

	failed := c.now
	c.passWith(time.Minute, blind("no mount table"))
	c.wantCondition(diagnose.VolumeHealthProblem, "Unknown/ProbeFailed", failed)
	c.wantEvents("n1 FilesystemReadOnly x1")
}

func TestAPartlyBlindConditionSaysSo(t *testing.T) {
	c := newCluster(t)
	c.passWith(tick, diagnose.Diagnosis{Unjudged: []diagnose.Unjudged{{Reason: "VolumeMountFailed", Failure: "no journal"}}})
	c.wantCondition(diagnose.VolumeMountProblem, healthy, start)
	if got := c.condition(diagnose.VolumeMountProblem).Message; !strings.Contains(got, "cannot check 1 of") || !strings.Contains(got, "no journal") {
		t.Errorf("the message is %q", got)
	}
}

func TestAStormIsBounded(t *testing.T) {
	c := newCluster(t)
	var storm []diagnose.Finding
	var pods []string
	for i := range 200 {
		pods = append(pods, fmt.Sprint("pod-", i))
		f := c.finding("VolumeMountFailed", pods[i], pods[i])
		f.Owner = diagnose.OwnerWorkload
		storm = append(storm, f)
	}
	c.pass(10*time.Minute, storm...)
	c.wantCondition(diagnose.VolumeMountProblem, healthy, start)
	if c.requests > 65 || len(c.events) < 10 {
		t.Errorf("10 minutes took %d requests, for %d Events", c.requests, len(c.events))
	}

	// The tenants have left room for the Node's own Warning, which goes out at once.
	clear(c.events)
	lag := c.finding("NodeAuthorizerLag", "", pods...)
	count := func() (n int) {
		for _, event := range c.events {
			if event.Reason == string(lag.Reason) {
				n++
			}
		}
		return n
	}
	if c.pass(tick, append(storm, lag)...); count() < 2 {
		t.Errorf("got %d Events of the incident", count())
	}
	if c.pass(10*time.Minute, append(storm, lag)...); count() != 1+len(pods) {
		t.Errorf("got %d Events of the incident", count())
	}
}

func TestAnOutageLosesNothing(t *testing.T) {
	c := newCluster(t)
	c.pass(tick)
	c.refuse = func(*http.Request) int { return http.StatusServiceUnavailable }
	c.pass(5*time.Minute, c.finding("APIServerConnectTimeout", "lb"))
	c.pass(5 * time.Minute)
	if c.requests > 45 {
		t.Errorf("%d requests to an apiserver that is down", c.requests)
	}
	c.refuse = nil
	c.pass(time.Minute)
	c.wantEvents("n1 APIServerConnectTimeout x1", "n1 Resolved x1")
	for _, event := range c.events {
		if !strings.Contains(event.Message, "03:00:04Z") {
			t.Errorf("not the true time: %s", event.Message)
		}
	}
}

func TestRefusedEventsHoldNothingElseUp(t *testing.T) {
	for refused, want := range map[string][]string{"/events": nil, "/namespaces/shop/": {"n1 FilesystemReadOnly x1"}} {
		c := newCluster(t)
		c.refuse = func(r *http.Request) int {
			if strings.Contains(r.URL.Path, refused) {
				return http.StatusForbidden
			}
			return 0
		}
		c.pass(time.Minute, c.finding("FilesystemReadOnly", "sda", "db"))
		c.wantCondition(diagnose.VolumeHealthProblem, "True/FilesystemReadOnly", start)
		c.wantEvents(want...)
	}
}

func TestEventNamesAreValid(t *testing.T) {
	for _, name := range []string{"a", strings.Repeat("a", 253), strings.Repeat("a", 199) + ".b"} {
		if problems := validation.IsDNS1123Subdomain(eventName(corev1.ObjectReference{Name: name}, diagnose.Finding{}, false)); len(problems) > 0 {
			t.Error(problems)
		}
	}
}

func TestThoseWhoAskGetTheEventsStart(t *testing.T) {
	c := newCluster(t)
	f := c.finding("RBDIOStalled", "", "db")
	c.pass(time.Minute, f)
	c.restartAgent()
	f.Since = c.now
	c.pass(time.Minute, f)
	other := c.finding("MountHung", "", "web")
	if got := c.reporter.Backdate([]diagnose.Finding{f, other}); !got[0].Since.Equal(start) || !got[1].Since.Equal(other.Since) {
		t.Errorf("got %+v", got)
	}
}
