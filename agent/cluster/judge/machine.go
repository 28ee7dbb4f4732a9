package judge

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/internal/words"
)

const (
	// outlivedKubelet is less than a kubelet must be silent before its node is NotReady, so a heartbeat that is closer to that came after its last word.
	outlivedKubelet = 25 * time.Second
	// heartbeatDue is more than a running agent leaves between two.
	heartbeatDue = 6 * time.Minute
)

// outOfServiceFrom is when the taint came to work by default.
var outOfServiceFrom = version.MajorMinor(1, 26)

// machine is what is known of the machine behind a node.
type machine struct {
	name  string
	node  *corev1.Node
	state NodeState
	// signOfLife is a clause. It is empty if there is none.
	signOfLife string
	// outOfService is the taint of that name, where it has an effect.
	outOfService *corev1.Taint
}

// machineOf takes whether the node's agent has just answered.
func machineOf(name string, node cluster.Object[corev1.Node], answered bool, basis cluster.Basis) machine {
	m := machine{name: name, node: node.Value}
	var since time.Time
	m.state, since = stateOf(node)
	if answered {
		m.signOfLife = "its agent answers"
	}
	if m.node == nil {
		return m
	}
	switch _, heartbeat := agentConditions(m.node); {
	case answered:
	// Only a kubelet says True or False. Once it is silent, the control plane says Unknown.
	case slices.ContainsFunc(m.node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionUnknown
	}):
		m.signOfLife = "its kubelet reports"
	case heartbeat.After(since.Add(-outlivedKubelet)) && basis.Now.Sub(heartbeat) < heartbeatDue:
		m.signOfLife = fmt.Sprintf("its agent reported %s ago, after its kubelet had gone silent", words.Age(heartbeat, basis.Now))
	}
	i := slices.IndexFunc(m.node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService })
	if i >= 0 && (basis.Version == nil || basis.Version.AtLeast(outOfServiceFrom)) {
		m.outOfService = &m.node.Spec.Taints[i]
	}
	return m
}

// isSilent reports whether nothing gentler than fencing can make the machine let go of a volume.
func (m machine) isSilent() bool { return m.state.IsDown() && m.signOfLife == "" }

// revive gives the gentle way for a node that is down.
func (m machine) revive() []string {
	switch {
	case !m.state.IsDown():
		return nil
	case m.isSilent():
		return []string{fmt.Sprintf("Try to log in to %s. If you can, force nothing: once its kubelet is mended, it lets go by itself.", m.name)}
	}
	return []string{fmt.Sprintf("Node %s still runs (%s), so force nothing. Log in, and start or mend its kubelet: it then lets go of what its pods no longer need. "+
		"If that fails, shut it down and ask again, up to %.0f minutes later.", m.name, m.signOfLife, heartbeatDue.Minutes())}
}

// advise is for an answer that does not give the steps of fencing in full.
func (m machine) advise(f *api.Finding) {
	if f.SafeSteps = append(m.revive(), f.SafeSteps...); m.isSilent() {
		f.RiskySteps = append(f.RiskySteps, fmt.Sprintf("Node %s gives no sign of life. Power it off before anything takes the volume from it: the verdict on the volume has the steps in order.", m.name))
	}
}
