package apiserver

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// A drop explains a flow unless a packet has left this much later. An answer needs time to come, and a packet
	// can leave by one device just before another drops it.
	answerSlack, deviceSlack = 1500 * time.Millisecond, 50 * time.Millisecond
	// Flows that were last seen within sameTrace of each other show the same state of the node.
	sameTrace = 10 * time.Second
)

// Fate is what became of the packets of some flows. At most one of Drop and Left is set.
type Fate struct {
	Drop facts.Drop
	Left facts.Departure
	// Traceable says that the kernel could have been asked.
	Traceable bool
}

// IsDropped reports whether this node's kernel drops the packets.
func (f Fate) IsDropped() bool { return !f.Drop.At.IsZero() }

// HasLeft reports whether the packets were seen to leave, and no answer to be dropped.
func (f Fate) HasLeft() bool { return !f.Left.At.IsZero() && !f.Left.Tunnel }

func (f Fate) isSeen() bool { return f.IsDropped() || !f.Left.At.IsZero() }

// isNodesFault leaves out a silent next hop and a damaged packet, which this node only notices.
func (f Fate) isNodesFault() bool {
	return f.IsDropped() && f.Drop.Cause != facts.DropNoNeighbour && f.Drop.Cause != facts.DropBadChecksum
}

// isByRule reports whether the drops come from how the node is set up, and so will not pass by themselves.
func (f Fate) isByRule() bool { return f.isNodesFault() && f.Drop.Cause != facts.DropFullQueue }

func lastSeen(flow facts.Flow) time.Time { return rule.Latest(flow.Left.At, flow.Drop.At) }

func endsInDrop(flow facts.Flow) bool {
	slack := deviceSlack
	if flow.Drop.Inbound {
		slack = answerSlack
	}
	return !flow.Drop.At.IsZero() && flow.Left.At.Sub(flow.Drop.At) < slack
}

// FateOf goes by most of the flows that were seen last, and by none that was last seen before since.
func FateOf(flows []facts.Flow, since time.Time, traceable bool) Fate {
	for _, flow := range flows {
		since = rule.Latest(since, lastSeen(flow).Add(-sameTrace))
	}
	dropped, left := Fate{Traceable: traceable}, Fate{Traceable: traceable}
	var lead int
	for _, flow := range flows {
		switch {
		case lastSeen(flow).IsZero(), lastSeen(flow).Before(since):
		case endsInDrop(flow):
			if lead++; flow.Drop.At.After(dropped.Drop.At) {
				dropped.Drop = flow.Drop
			}
		default:
			if lead--; flow.Left.At.After(left.Left.At) {
				left.Left = flow.Left
			}
		}
	}
	if lead > 0 {
		return dropped
	}
	return left
}

// fateWhere gives the fate of the flows that match.
func fateWhere(v *rule.View, since time.Time, matches func(facts.Flow) bool) Fate {
	flows := slices.DeleteFunc(slices.Clone(v.APIPath.Flows), func(flow facts.Flow) bool { return !matches(flow) })
	return FateOf(flows, since, v.APIPath.TracesPackets)
}

func kubeletsFate(v *rule.View, since time.Time) Fate {
	return fateWhere(v, since, func(flow facts.Flow) bool { return !flow.Agent && isKubelets(v, flow.Process, flow.Destination) })
}

func agentsFate(v *rule.View, address netip.AddrPort, since time.Time) Fate {
	return fateWhere(v, since, func(flow facts.Flow) bool { return flow.Agent && flow.Destination == address })
}

// or returns the other fate if nothing was seen of this one.
func (f Fate) or(other Fate) Fate {
	if f.isSeen() {
		return f
	}
	return other
}

// Clause says what became of the packets. here is "this node" or "this host".
func (f Fate) Clause(here string) string {
	switch left := f.Left; {
	case f.IsDropped():
		return dropClause(f.Drop, here)
	case left.Tunnel:
		return fmt.Sprintf("the packets enter the tunnel %s, and nodesleuth cannot tell whether that gets them off %s", left.Interface, here)
	case f.HasLeft() && left.NextHop.IsLoopback():
		return "the packets are delivered on " + here + " itself"
	case f.HasLeft() && left.MAC != "":
		return fmt.Sprintf("the packets did leave %s, by %s to the next hop %s (%s)", here, left.Interface, left.NextHop, left.MAC)
	case f.HasLeft():
		return fmt.Sprintf("the packets did leave %s, by %s to the next hop %s", here, left.Interface, left.NextHop)
	case f.Traceable:
		return "nodesleuth cannot tell whether the packets left " + here + ": it has seen none leave, and none dropped"
	default:
		return "nodesleuth cannot tell whether the packets left " + here + ": that needs eBPF, and a kernel that gives drop reasons"
	}
}

// sentence is the Clause, to follow another sentence.
func (f Fate) sentence() string {
	clause := f.Clause("this node")
	if f.isSeen() {
		clause = words.Capital(clause)
	}
	return clause + "."
}

// blame gives a finding the owner and the next step that a drop calls for. A finding with no fate yet is reworded once it has one.
func (f Fate) blame(finding *rule.Finding) {
	finding.Vague = f.Traceable && !f.isSeen()
	if f.HasLeft() && !f.IsDropped() && !f.Left.Tunnel && !f.Left.NextHop.IsLoopback() {
		finding.Brief.Verdict = "The packets did leave this node, by " + f.Left.Interface + "."
	}
	if f.IsDropped() {
		finding.Brief = rule.Brief{Cause: "traffic to the apiserver is lost: " + f.Clause("this node") + "."}
		finding.Then = ""
		finding.Next, finding.Command = DropAdvice(f.Drop)
	}
	if f.isNodesFault() {
		finding.Owner = rule.OwnerNode
		finding.Conclude("This node is at fault.")
	}
}
