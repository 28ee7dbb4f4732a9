package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A spell is a stretch of time in which some clues follow each other closely. The first speaks for them.
type spell struct {
	facts.Span
	first *clue
}

type spellList []spell

func spellsOf[K comparable](lists map[K]*spellList, key K) *spellList {
	if lists[key] == nil {
		lists[key] = &spellList{}
	}
	return lists[key]
}

func (l *spellList) add(c *clue) {
	span := c.Span
	// The kernel and the kubelet say these once, and the harm goes on.
	if c.Kernel.Kind != 0 || slices.Contains([]Reason{VolumeOwnershipSlow, VolumeAttachedElsewhere}, c.reason) {
		span.Last = cmp.Or(c.EndedAt, c.Last.Add(time.Hour))
	}
	if n := len(*l); n > 0 && overlap((*l)[n-1].Span, span, c.Signal.Kind.MaxQuiet()) {
		(*l)[n-1].Add(span)
	} else {
		*l = append(*l, spell{span, c})
	}
}

func (l *spellList) find(holds func(facts.Span) bool) *clue {
	if l == nil {
		return nil
	}
	for _, s := range *l {
		if holds(s.Span) {
			return s.first
		}
	}
	return nil
}

// outageOrder puts first the errors that settle the matter, as explainHeartbeat does: the kubelet's vary while one fault lasts.
var outageOrder = slices.Concat([]Reason{KubeletUnauthorized, KubeletForbidden, APIServerCertificateInvalid}, cutOffReasons)

// nodeWide are the causes that hold up pods which their own lines do not name.
var nodeWide = slices.Concat(apiReasons, []Reason{ContainerRuntimeUnavailable, PLEGUnhealthy, NetworkPluginNotReady, CgroupDriverMismatch})

// rootsOf adds, to the catalogue's, what the live rules settle by looking at the node.
func (c *clue) rootsOf() []Reason {
	entry, _ := Lookup(c.reason)
	switch i := slices.Index(outageOrder, c.reason); {
	case i >= 0:
		return outageOrder[:i]
	case c.reason == PLEGUnhealthy, c.reason == NetworkPluginNotReady:
		return []Reason{ContainerRuntimeUnavailable}
	case c.Kernel.Kind == facts.FilesystemDamaged:
		return append([]Reason{FilesystemReadOnly}, entry.HiddenBy...)
	case c.reason == CephUnreachable: // A monitor hangs up on a client that it refuses.
		return []Reason{RBDMapFailed}
	case c.reason == RBDMapFailed && c.Kernel.Kind != 0:
		return nil
	}
	return entry.HiddenBy
}

// mayFollow reports whether the clue can be a symptom of that reason, although no pod or device ties them together.
func (c *clue) mayFollow(root Reason) bool {
	s := c.Signal
	switch {
	case c.reason == CephUnreachable:
		return false
	case c.Kernel.Kind != 0, c.reason == RBDMapFailed:
		return root == CephUnreachable || (root == RBDClientBlocklisted && c.reason == RBDMapFailed)
	case root == CephUnreachable, root == RBDIOStalled, root == RBDClientBlocklisted:
		return isRBDDriver(s.Driver)
	case root == NodeAuthorizerLag:
		return s.Cause == facts.CacheNotSynced
	case !slices.Contains(nodeWide, root):
		return s.Kind == facts.VolumeWaitTimedOut && c.pod == "" // As in Events that were pasted without their pod's name.
	default:
		return isFromAPI(facts.Series{Signal: s}) || s.Kind == facts.VolumeWaitTimedOut || s.Kind == facts.AttachPending || s.Cause == facts.SourceNotWatched ||
			slices.Contains([]Reason{NodeAuthorizerLag, PLEGUnhealthy, NetworkPluginNotReady, PodSandboxChurn, CSIDriverUnavailable}, c.reason)
	}
}

// ties are what a clue has in common with its root or its symptoms.
func (c *clue) ties() (ties []string) {
	if c.pod != "" {
		ties = append(ties, "pod "+c.pod)
	}
	switch {
	case kernelsRefusals[c.Kernel.Kind] != "" && c.Kernel.Subject == "", c.reason == CephUnreachable:
		ties = append(ties, "monitors")
	case c.Kernel.Kind != 0:
		ties = append(ties, "device "+c.Kernel.Subject)
	case c.Signal.Kind == facts.MountFailed && refusedMount.MatchString(c.Signal.Error):
		_, device, _ := strings.Cut(c.Signal.Error, "superblock on /dev/")
		ties = append(ties, "device "+device[:max(0, strings.IndexAny(device+" ", " ,."))])
	case c.pod == "" && c.Signal.Volume != "":
		ties = append(ties, "volume "+c.Signal.Volume)
	}
	return ties
}

// explain gives each symptom to a root cause whose time covers its own.
func explain(clues []*clue) {
	type key struct {
		reason Reason
		tie    string
	}
	spells := map[key]*spellList{}
	for _, c := range clues {
		for _, tie := range append(c.ties(), "") {
			spellsOf(spells, key{c.reason, tie}).add(c)
		}
	}
	for _, c := range clues {
		// A symptom is retried, or times out, after its cause has ended. On a dead path, requests time out a minute before a connect does.
		slack := max(c.Signal.Kind.MaxQuiet(), 90*time.Second)
		covers := func(s facts.Span) bool {
			return facts.IsDated(s.First) != facts.IsDated(c.First) || (s.First.Sub(c.First) <= slack && c.Last.Sub(s.Last) <= slack)
		}
		for _, reason := range c.rootsOf() {
			ties := c.ties()
			if c.mayFollow(reason) {
				ties = append(ties, "")
			}
			for _, tie := range ties {
				if root := spells[key{reason, tie}].find(covers); c.root == nil && root != nil && root.topmost() != c {
					c.root = root
				}
			}
		}
	}
	for _, c := range clues {
		if root := c.topmost(); root != c {
			root.symptoms = append(root.symptoms, c)
		}
	}
}

func (c *clue) topmost() *clue {
	for c.root != nil {
		c = c.root
	}
	return c
}
