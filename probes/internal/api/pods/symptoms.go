package pods

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/objects"
)

const (
	// symptomDelay is how far the kubelet may be ahead of a watch that works.
	symptomDelay = 10 * time.Second
	// failAfter leaves time to try the other routes.
	failAfter = 45 * time.Second
	// maxRetriesAfterDelete is longer than a kubelet keeps logging about a deleted pod: one wait for its volumes, and then one CSI call.
	maxRetriesAfterDelete = 5 * time.Minute
)

// OnNode is what the node itself shows of its pods.
type OnNode struct {
	HostRoot string
	// KubeletDir is the kubelet's root directory, by a path that the agent can read.
	KubeletDir string
	Log        facts.Log
	// LogWarmingUp says that the log has not been read yet.
	LogWarmingUp bool
}

// A symptom is a difference between the node and the watch, or a silence of the watch.
type symptom struct {
	since time.Time
	// absent is the time of the last comparison that did not find it. It is zero if there was none.
	absent time.Time
	// explained says that its cause is known, and is no fault of the watch.
	explained bool
	// lists is how many more times the pods may be listed because of it.
	lists int
	// proof describes the symptom, once nothing but a stalled watch can explain it. lists no longer limits it then.
	proof string
}

func (s *symptom) isOpen() bool { return !s.explained && (s.lists > 0 || s.proof != "") }

func (s *symptom) isDue(now time.Time) bool { return s.isOpen() && now.Sub(s.since) >= symptomDelay }

type symptomKind int

const (
	// These two are about a pod that the watch has never shown: it has a directory, or the log says that it waits.
	unknownDir symptomKind = iota
	unknownWait
	// These two are about a pod that the watch shows as not deleted: its directory was removed, or its unmount fails.
	lostDir
	teardown
	// silence is a watch that has been broken for long, or has missed a bookmark or its timeout.
	silence
)

type symptomKey struct {
	kind symptomKind
	pod  facts.PodRef
}

// symptoms is the state that one comparison passes to the next.
type symptoms struct {
	all map[symptomKey]*symptom
	listing
}

// listing is the content of the kubelet's pods/ directory, when it could last be read.
type listing struct {
	parent os.FileInfo
	uids   []string
	at     time.Time
}

func listDirs(kubeletDir string, now time.Time) (listing, error) {
	dir, err := os.Open(filepath.Join(kubeletDir, "pods"))
	if err != nil {
		return listing{}, err
	}
	defer func() { _ = dir.Close() }()
	parent, statErr := dir.Stat()
	uids, err := dir.Readdirnames(0)
	return listing{parent, uids, now}, errors.Join(statErr, err)
}

// comparison compares the node with the watch at one time.
type comparison struct {
	OnNode
	watched
	node   string
	now    time.Time
	before symptoms
	found  symptoms
}

// compare returns the present symptoms. One that was there before keeps its state.
func (s symptoms) compare(node string, onNode OnNode, seen watched, now time.Time) symptoms {
	c := comparison{OnNode: onNode, watched: seen, node: node, now: now, before: s, found: symptoms{all: map[symptomKey]*symptom{}, listing: s.listing}}
	c.compareLog(c.compareDirs())
	if seen.silent {
		silent := c.note(symptomKey{kind: silence}, 0)
		if silent.lists = 1; seen.overdue {
			silent.proof = "the apiserver has not ended it when its time was up"
		}
	}
	return c.found
}

func (c *comparison) note(key symptomKey, lists int) *symptom {
	known := c.before.all[key]
	if known == nil {
		known = &symptom{since: c.now, absent: c.before.at, lists: lists}
	}
	known.proof, c.found.all[key] = "", known
	return known
}

// compareDirs reports whether there is a directory that nothing explains.
func (c *comparison) compareDirs() (unexplained bool) {
	if current, err := listDirs(c.KubeletDir, c.now); err == nil { // Otherwise the last listing is kept, as when the kubelet has just exited.
		c.found.listing = current
	}
	if !os.SameFile(c.before.parent, c.found.parent) { // It is another directory, so its entries may be of any age.
		c.before.listing = listing{}
	}
	for _, uid := range c.found.uids {
		ref := facts.PodRef{UID: uid}
		if !isFromAPI(uid) || c.has(ref) {
			continue
		}
		dir := c.note(symptomKey{unknownDir, ref}, 1)
		dir.explained = dir.explained || c.had(ref)
		// One that is older than the list may be left over from a pod that was gone by then.
		if !dir.explained && dir.absent.After(c.listed) {
			dir.explained = c.isStatic(namesByUID(c.HostRoot, nil)[uid])
			dir.proof = fmt.Sprintf("the kubelet has taken on a pod (UID %s) that it does not show", uid)
		}
		unexplained = unexplained || !dir.explained
	}
	for _, pod := range c.pods {
		key := symptomKey{lostDir, pod.PodRef}
		if !pod.Mirror && !slices.Contains(c.found.uids, pod.DirUID) && (c.before.all[key] != nil || slices.Contains(c.before.uids, pod.DirUID)) {
			c.note(key, 1)
		}
	}
	return unexplained
}

// compareLog takes the log for proof only if a directory agrees, as a pod's own text can get into it.
// A kubelet that is cut off proves nothing either: it may simply not know that the pod was deleted.
func (c *comparison) compareLog(unexplainedDir bool) {
	isLive := func(s facts.Series) bool { return c.now.Sub(s.Time) <= s.Kind.MaxQuiet() }
	cutOff := slices.ContainsFunc(c.Log.Series, func(s facts.Series) bool { return s.Kind.IsHeartbeat() && isLive(s) })
	for _, s := range c.Log.Series {
		switch {
		case !isLive(s), c.isStatic(s.Pod):
		case isWait(s) && !c.has(s.Pod) && (unexplainedDir || s.Time.After(c.listed)):
			wait := c.note(symptomKey{unknownWait, s.Pod}, 2)
			wait.explained = wait.explained || c.had(s.Pod)
			if unexplainedDir && !cutOff && s.Time.Sub(wait.since) >= maxRetriesAfterDelete {
				wait.proof = "the kubelet keeps trying to start a pod that it does not show"
			}
		case s.Kind == facts.UnmountFailed && slices.ContainsFunc(c.pods, func(pod facts.Pod) bool {
			return pod.UID == s.Pod.UID && pod.State < facts.PodLeaving
		}):
			c.note(symptomKey{teardown, s.Pod}, 2)
		}
	}
}

// isFromAPI tells an apiserver's UUID from the hash that the kubelet makes for a static pod.
func isFromAPI(uid string) bool {
	return len(uid) == 36 && strings.Count(uid, "-") == 4 && objects.IsPathElement(uid)
}

// isStatic goes by the name too, as a manifest may give a UID. A static pod need have no copy in the API.
func (c *comparison) isStatic(pod facts.PodRef) bool {
	return (pod.UID != "" && !isFromAPI(pod.UID)) || strings.HasSuffix(pod.Name, "-"+c.node)
}

// anyDue reports whether a symptom is worth a list now.
func (s symptoms) anyDue(onlyProof bool, now time.Time) bool {
	for _, symptom := range s.all {
		if symptom.isDue(now) && (!onlyProof || symptom.proof != "") {
			return true
		}
	}
	return false
}

// listed counts a list that showed nothing new against each symptom that was due.
func (s symptoms) listed(now time.Time) {
	for _, symptom := range s.all {
		if symptom.isDue(now) {
			symptom.lists--
		}
	}
}

// oldestProof returns the oldest proof that has lasted for failAfter, if there is one.
func (s symptoms) oldestProof(now time.Time) (proof string) {
	oldest := now.Add(-failAfter)
	for _, symptom := range s.all {
		if !symptom.explained && symptom.proof != "" && (symptom.since.Before(oldest) || (symptom.since.Equal(oldest) && symptom.proof > proof)) {
			oldest, proof = symptom.since, symptom.proof
		}
	}
	return proof
}

// makeDueIfConfirmed makes every symptom due at once if both the log and a directory show a pod that the watch lacks. It reports whether it did.
func (s symptoms) makeDueIfConfirmed() bool {
	var has [silence + 1]bool
	for key, symptom := range s.all {
		has[key.kind] = has[key.kind] || !symptom.explained
	}
	if !has[unknownDir] || !has[unknownWait] {
		return false
	}
	for _, symptom := range s.all {
		symptom.since = symptom.since.Add(-symptomDelay)
	}
	return true
}
