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
	// signWait is how far the kubelet may be ahead of a watch that works.
	signWait = 10 * time.Second
	// blindAfter leaves time to try the other routes.
	blindAfter = 45 * time.Second
	// lastWords is longer than a kubelet goes on about a pod that has been deleted: a wait for its volumes, and then a CSI call.
	lastWords = 5 * time.Minute
)

// OnNode is what the node itself shows of its pods.
type OnNode struct {
	HostRoot string
	// KubeletDir is the kubelet's root directory, by a path that the agent can read.
	KubeletDir string
	Log        facts.Log
}

// A sign is a difference between the node and the watch, or a silence of the watch.
type sign struct {
	since time.Time
	// absent is the last look that did not find it. It is zero if there was none.
	absent time.Time
	// innocent says that its cause is known, and is no fault of the watch.
	innocent bool
	// lists is how many more lists of pods it is worth.
	lists int
	// proof is set once only a fault of the watch explains it. It is then worth any number of lists.
	proof string
}

func (s *sign) isDue(now time.Time) bool {
	return !s.innocent && (s.lists > 0 || s.proof != "") && now.Sub(s.since) >= signWait
}

type signKind int

const (
	// unknownDir is a pod's directory, and unknownWait a pod that the log says is waiting, which the watch has not shown.
	unknownDir signKind = iota
	unknownWait
	// lostDir and teardown are the removal of a directory, and a failing unmount, for a pod that the watch shows as staying.
	lostDir
	teardown
	// silence is a watch that has been broken for long, or is open and owes a word.
	silence
)

type signKey struct {
	kind signKind
	pod  facts.PodRef
}

// signs carries the signs from one look to the next.
type signs struct {
	all map[signKey]*sign
	listing
}

// listing is the last one of the kubelet's pods/ that could be read.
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

// comparison is one look at the node and the watch.
type comparison struct {
	OnNode
	watched
	node   string
	now    time.Time
	before signs
	found  signs
}

// compare finds the signs that there are now. Each keeps what was known of it.
func (s signs) compare(node string, onNode OnNode, seen watched, now time.Time) signs {
	c := comparison{OnNode: onNode, watched: seen, node: node, now: now, before: s, found: signs{all: map[signKey]*sign{}, listing: s.listing}}
	c.compareLog(c.compareDirs())
	if seen.silent {
		silent := c.note(signKey{kind: silence}, 0)
		if silent.lists = 1; seen.outlived {
			silent.proof = "the apiserver has not ended it when its time was up"
		}
	}
	return c.found
}

func (c *comparison) note(key signKey, lists int) *sign {
	known := c.before.all[key]
	if known == nil {
		known = &sign{since: c.now, absent: c.before.at, lists: lists}
	}
	known.proof, c.found.all[key] = "", known
	return known
}

// compareDirs reports whether there is a directory that nothing explains.
func (c *comparison) compareDirs() (unexplained bool) {
	if current, err := listDirs(c.KubeletDir, c.now); err == nil { // Else the last stands, as when the kubelet has just exited.
		c.found.listing = current
	}
	if !os.SameFile(c.before.parent, c.found.parent) { // What is new to the agent there need not be new.
		c.before.listing = listing{}
	}
	for _, uid := range c.found.uids {
		ref := facts.PodRef{UID: uid}
		if !isFromAPI(uid) || c.has(ref) {
			continue
		}
		dir := c.note(signKey{unknownDir, ref}, 1)
		dir.innocent = dir.innocent || c.had(ref)
		// One that is older than the list may be left over from a pod that was gone by then.
		if !dir.innocent && dir.absent.After(c.listed) {
			dir.innocent = c.isStatic(namesByUID(c.HostRoot, nil)[uid])
			dir.proof = fmt.Sprintf("the kubelet has taken on a pod (UID %s) that it does not show", uid)
		}
		unexplained = unexplained || !dir.innocent
	}
	for _, pod := range c.pods {
		key := signKey{lostDir, pod.PodRef}
		if !pod.Mirror && !slices.Contains(c.found.uids, pod.DirUID) && (c.before.all[key] != nil || slices.Contains(c.before.uids, pod.DirUID)) {
			c.note(key, 1)
		}
	}
	return unexplained
}

// compareLog takes the log for proof only if a directory agrees, as a pod's own text can get into it.
// A kubelet that is cut off proves nothing either: it is the one that has missed the news.
func (c *comparison) compareLog(unexplainedDir bool) {
	isLive := func(s facts.Series) bool { return c.now.Sub(s.Time) <= s.Kind.MaxQuiet() }
	cutOff := slices.ContainsFunc(c.Log.Series, func(s facts.Series) bool { return s.Kind.IsHeartbeat() && isLive(s) })
	for _, s := range c.Log.Series {
		switch {
		case !isLive(s), c.isStatic(s.Pod):
		case isWait(s) && !c.has(s.Pod) && (unexplainedDir || s.Time.After(c.listed)):
			wait := c.note(signKey{unknownWait, s.Pod}, 2)
			wait.innocent = wait.innocent || c.had(s.Pod)
			if unexplainedDir && !cutOff && s.Time.Sub(wait.since) >= lastWords {
				wait.proof = "the kubelet keeps trying to start a pod that it does not show"
			}
		case s.Kind == facts.UnmountFailed && slices.ContainsFunc(c.pods, func(pod facts.Pod) bool {
			return pod.UID == s.Pod.UID && pod.Stage < facts.PodLeaving
		}):
			c.note(signKey{teardown, s.Pod}, 2)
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

// anyDue reports whether a sign is worth a list now.
func (s signs) anyDue(onlyProof bool, now time.Time) bool {
	for _, sign := range s.all {
		if sign.isDue(now) && (!onlyProof || sign.proof != "") {
			return true
		}
	}
	return false
}

// listed counts a list that has not explained the signs.
func (s signs) listed(now time.Time) {
	for _, sign := range s.all {
		if sign.isDue(now) {
			sign.lists--
		}
	}
}

// oldestProof gives the proof that has stood longest, once that is long enough.
func (s signs) oldestProof(now time.Time) (proof string) {
	oldest := now.Add(-blindAfter)
	for _, sign := range s.all {
		if !sign.innocent && sign.proof != "" && (sign.since.Before(oldest) || (sign.since.Equal(oldest) && sign.proof > proof)) {
			oldest, proof = sign.since, sign.proof
		}
	}
	return proof
}

// hasten makes the signs due at once, and reports that, if both the log and a directory show a pod that the watch lacks.
func (s signs) hasten() bool {
	var has [silence + 1]bool
	for key, sign := range s.all {
		has[key.kind] = has[key.kind] || !sign.innocent
	}
	if !has[unknownDir] || !has[unknownWait] {
		return false
	}
	for _, sign := range s.all {
		sign.since = sign.since.Add(-signWait)
	}
	return true
}
