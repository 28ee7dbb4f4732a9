package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var start = time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)

const tick = 5 * time.Second

// node drives a Store as the loop does, with a clock of its own and no writer.
type node struct {
	t        *testing.T
	now      time.Time
	store    *Store
	episodes *episode.Tracker
}

func newNode(t *testing.T) *node {
	n := &node{t: t, now: start}
	n.startAgent(contents{})
	return n
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *node) startAgent(old contents) {
	n.store, n.episodes = NewStore("unused", "n1", n.now, zap.NewNop()), episode.NewTracker(start.Add(-time.Hour))
	n.store.inherit(old)
}

func (n *node) file(stopped bool) []byte {
	content, err := n.store.contents(n.now, stopped).encode()
	must(n.t, err)
	return content
}

func (n *node) restartAgent(stopped bool, away time.Duration) {
	file := n.file(stopped)
	n.now = n.now.Add(away)
	n.startAgent(decode(file, "n1"))
}

func (n *node) pass(duration time.Duration, findings ...diagnose.Finding) {
	n.passWith(duration, diagnose.Diagnosis{Findings: findings})
}

func (n *node) passWith(duration time.Duration, diagnosis diagnose.Diagnosis) {
	for end := n.now.Add(duration); n.now.Before(end); n.now = n.now.Add(tick) {
		n.episodes.Restore(n.store.Restored(), "n1", n.now)
		n.episodes.Update(diagnosis.ForReport(), n.now)
		n.store.Record(n.episodes, diagnosis, n.now)
	}
}

// finding takes pods as NAMESPACE/NAME.
func (n *node) finding(reason diagnose.Reason, subject string, pods ...string) diagnose.Finding {
	entry, _ := diagnose.Lookup(reason)
	f := diagnose.Finding{Reason: reason, Subject: subject, Owner: entry.Owner, Since: n.now, Summary: subject + " is broken.", Evidence: "an error", Next: "mend it."}
	for _, pod := range pods {
		namespace, name, _ := strings.Cut(pod, "/")
		f.Pods = append(f.Pods, diagnose.AffectedPod{PodRef: facts.PodRef{Namespace: namespace, Name: name, UID: "uid-" + name}, Summary: "this pod waits."})
	}
	return f
}

func (n *node) typo(pod string) diagnose.Finding {
	f := n.finding("VolumeSourceMissing", pod, pod)
	f.Owner = diagnose.OwnerWorkload
	return f
}

// brief gives times as seconds from the start.
func brief(h api.History) (lines []string) {
	for _, f := range h.Findings {
		line := fmt.Sprintf("%s %.0f-", f.Reason, f.Since.Sub(start).Seconds())
		if f.EndUnseen {
			line += fmt.Sprintf("%.0f..", f.LastSeen.Sub(start).Seconds())
		}
		if f.IsOver() {
			line += fmt.Sprintf("%.0f", f.Ended.Sub(start).Seconds())
		}
		lines = append(lines, strings.Join(slices.Concat([]string{line + strings.Repeat(" again", f.Returns)}, f.Pods), " "))
	}
	return lines
}

func (n *node) want(query api.HistoryQuery, lines ...string) {
	n.t.Helper()
	if diff := cmp.Diff(lines, brief(n.store.History(query, n.now))); diff != "" {
		n.t.Errorf("the history (-want +got):\n%s", diff)
	}
}

func (n *node) wantUnseen(since time.Time, parts ...string) {
	n.t.Helper()
	got := n.store.History(api.HistoryQuery{Since: since}, n.now).Unseen(since)
	if !slices.EqualFunc(got, parts, strings.Contains) {
		n.t.Errorf("got %q, want %q", got, parts)
	}
}

var all api.HistoryQuery

func TestAFindingIsKeptWithItsEvidenceAndEveryPod(t *testing.T) {
	n := newNode(t)
	f := n.finding("MountStale", "nfs", "shop/a")
	n.pass(time.Minute, f)
	n.want(all, "MountStale 0- shop/a")
	f.Pods, f.Evidence = n.finding("", "", "shop/b").Pods, "" // The evidence often goes just before the finding.
	n.pass(time.Minute, f)
	n.pass(time.Hour)
	n.pass(time.Minute, n.typo("web/c"))
	n.pass(time.Minute)

	n.want(all, "MountStale 0-120 shop/a shop/b", "VolumeSourceMissing 3720-3780 web/c")
	n.want(api.HistoryQuery{Pod: "shop/a"}, "MountStale 0-120 shop/a shop/b")
	n.want(api.HistoryQuery{Since: start.Add(121 * time.Second)}, "VolumeSourceMissing 3720-3780 web/c")
	n.want(api.HistoryQuery{Since: start.Add(time.Minute), Pod: "shop/c"})
	got := n.store.History(all, n.now).Findings[0]
	if got.Message != "nfs is broken." || !slices.Equal(got.Evidence, []string{"an error"}) || got.SafeSteps[0] != "mend it." || got.ID != api.NodeEventFinding(f, start).ID {
		t.Errorf("got %+v", got)
	}
	n.wantUnseen(start)
	n.wantUnseen(start.Add(-time.Second), "begins only at 2030-01-02T03:00:00Z")
	n.now = n.now.Add(keepFor - time.Hour)
	n.want(all, "VolumeSourceMissing 3720-3780 web/c")
}

func TestOnlyWhatLastsIsKeptOfFindingsWithNoEvent(t *testing.T) {
	n := newNode(t)
	for _, lasts := range []time.Duration{minSilent, time.Minute} {
		f := n.typo("shop/a")
		f.NoEvent = true
		n.pass(lasts, f)
		n.pass(time.Minute)
	}
	unsure := n.finding("MountHung", "nfs")
	unsure.Tentative = true
	n.pass(time.Minute, unsure)
	n.want(all, "VolumeSourceMissing 90-150 shop/a")
}

func TestTheWaitForARetryAfterACauseIsNoFinding(t *testing.T) {
	n := newNode(t)
	wait := n.finding("PodStuck", "a", "shop/a")
	wait.NoEvent, wait.Owner = true, diagnose.OwnerUnknown
	n.pass(2 * time.Minute)
	n.pass(minSilent, wait)
	n.pass(time.Minute)
	n.want(all)
	n.pass(time.Minute, wait)
	n.pass(time.Minute)
	n.want(all, "PodStuck 0-270 shop/a")
}

func TestAFindingThatFlapsIsOneEntry(t *testing.T) {
	n := newNode(t)
	for _, away := range []time.Duration{time.Minute, time.Minute, time.Hour, time.Minute} {
		n.pass(time.Minute, n.finding("VolumeIOError", "sda"))
		n.pass(away)
	}
	other := n.finding("VolumeIOError", "sda")
	other.Summary = "it is broken in another way."
	n.pass(time.Minute, other)
	n.want(all, "VolumeIOError 0-300 again again", "VolumeIOError 3900-3960", "VolumeIOError 4020-")
}

func TestARestart(t *testing.T) {
	n := newNode(t)
	n.pass(time.Minute, n.finding("MountStale", "goes on", "shop/a"), n.finding("VolumeIOError", "ends"))
	n.restartAgent(true, 10*time.Second)
	f := n.finding("MountStale", "goes on", "shop/b")
	n.pass(2*time.Minute, f)
	n.want(all, "VolumeIOError 0-55..70", "MountStale 0- shop/a shop/b")
	n.wantUnseen(start)

	n.restartAgent(false, time.Hour)
	n.pass(time.Minute, n.finding("MountStale", "goes on"))
	n.want(all, "VolumeIOError 0-55..70", "MountStale 0-185..3790 shop/a shop/b", "MountStale 3790-")
	n.restartAgent(true, time.Minute)
	n.passWith(time.Hour, diagnose.Diagnosis{Unjudged: []diagnose.Unjudged{{Reason: "MountStale", Failure: "no mounts"}}})
	n.want(api.HistoryQuery{Since: n.now}, "MountStale 3790-")
	n.wantUnseen(start, "was killed, or lost power, after 2030-01-02T03:03:10Z", "no agent ran from 2030-01-02T04:04:10Z to 2030-01-02T04:05:10Z", "since 2030-01-02T04:05:10Z, as the agent could not check every reason: no mounts.")
	n.pass(time.Minute)
	n.wantUnseen(n.now)
}

func TestACrashLoopKeepsFewGapsThatSpanThemAll(t *testing.T) {
	n := newNode(t)
	for range 100 {
		n.restartAgent(false, time.Minute)
	}
	if gaps := n.store.History(all, n.now).Gaps; len(gaps) != maxGaps || !gaps[0].Since.Equal(start) || !gaps[0].Merged {
		t.Errorf("got %+v", gaps)
	}
}

func TestATenantPushesOutOnlyItsOwnFindings(t *testing.T) {
	n := newNode(t)
	n.pass(tick, n.finding("MountStale", "nfs"), n.finding("KubeletCertificateExpiring", "kubelet"), n.typo("quiet/a"))
	for round := range 30 {
		var flood []diagnose.Finding
		for i := range 60 {
			pod := fmt.Sprintf("noisy/pod-%d-%d", round, i)
			typo, full := n.typo(pod), n.finding("VolumeFull", pod, pod)
			typo.Evidence, full.Owner = strings.Repeat("x ", 200), diagnose.OwnerStorage
			flood = append(flood, typo, full)
		}
		n.pass(tick, flood...)
	}
	n.pass(3 * tick)
	n.restartAgent(true, 0)
	h := n.store.History(all, n.now)
	if got, want := brief(h)[:3], []string{"KubeletCertificateExpiring 0-5", "MountStale 0-5", "VolumeSourceMissing 0-5 quiet/a"}; !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("got %q, want %q", got, want)
	}
	n.want(api.HistoryQuery{Pod: "noisy/pod-0-0"})
	n.want(api.HistoryQuery{Pod: "noisy/pod-29-59"}, "VolumeFull 150-155 noisy/pod-29-59", "VolumeSourceMissing 150-155 noisy/pod-29-59")
	n.wantUnseen(start, "was full, and has dropped some findings from 2030-01-02T03:00:05Z")
	t.Logf("%d findings are kept in %d KiB", len(h.Findings), len(n.file(true))>>10)
}

func TestTheFileIsBoundedHoweverMuchGoesOn(t *testing.T) {
	n := newNode(t)
	var pods []string
	var findings []diagnose.Finding
	for i := range 900 {
		pods = append(pods, fmt.Sprintf("noisy/%s-%d", strings.Repeat("x", 240), i))
		findings = append(findings, n.typo(pods[i]))
		findings[i].Evidence = strings.Repeat("x ", 1000)
	}
	n.pass(tick, append(findings, n.finding("MountStale", "nfs", pods...))...)
	file := n.file(true)
	got := decode(file, "n1")
	if len(file) > maxFile || got.fault != "" || got.entries[0].Reason != "MountStale" || !got.entries[0].PodsLeftOut ||
		got.pending[0].Finding.Reason != "MountStale" || len(got.gaps) != 1 || got.gaps[0].Kind != api.GapFull {
		t.Errorf("got %d bytes, %q, the gaps %+v and first %s", len(file), got.fault, got.gaps, got.entries[0].Reason)
	}
}

func TestNothingIsWrittenAtRest(t *testing.T) {
	n := newNode(t)
	writes := func(duration time.Duration, diagnosis diagnose.Diagnosis) (count int) {
		for range duration / tick {
			n.passWith(tick, diagnosis)
			if len(n.store.changed) > 0 {
				<-n.store.changed
				count++
			}
		}
		return count
	}
	crashing := n.typo("shop/a")
	crashing.NoEvent = true
	for _, c := range []struct {
		what      string
		diagnosis diagnose.Diagnosis
		want      int
	}{
		{"a healthy node", diagnose.Diagnosis{}, 0},
		{"a pod that crashes for ever", diagnose.Diagnosis{Findings: []diagnose.Finding{crashing}}, 1},
		{"its end", diagnose.Diagnosis{}, 1},
		{"a probe that never works", diagnose.Diagnosis{Unjudged: []diagnose.Unjudged{{Reason: "MountStale", Failure: "no mounts"}}}, 1},
		{"an incident", diagnose.Diagnosis{Findings: []diagnose.Finding{n.finding("MountHung", "nfs")}}, int(time.Hour / episode.SaveEvery)},
	} {
		if got := writes(time.Hour, c.diagnosis); got != c.want {
			t.Errorf("an hour of %s took %d writes, not %d", c.what, got, c.want)
		}
	}
}
