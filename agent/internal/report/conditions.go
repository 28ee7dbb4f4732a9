package report

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	// A heartbeat is due between 4.5 and 5.5 minutes after the last patch.
	minHeartbeat    = 270 * time.Second
	heartbeatJitter = 60.0 / 270
	// rewordAfter spaces out the patches that change only a message. It doubles while the message keeps changing, until the heartbeat comes sooner.
	rewordAfter, maxRewordAfter = time.Minute, 8 * time.Minute
	// A node goes NotReady within a minute of its kubelet stopping. For aliveFor, a heartbeat every aliveEvery shows that the machine still runs.
	aliveEvery, aliveFor = 20 * time.Second, 90 * time.Second
	// reassertEvery spaces out the patches that a kubelet in a crash loop sets off.
	reassertEvery = time.Minute
)

// conditionWriter keeps the agent's own conditions on the Node.
type conditionWriter struct {
	client   rest.Interface
	node     string
	log      *zap.Logger
	budget   Budget
	episodes *episode.Tracker

	published map[diagnose.Condition]corev1.NodeCondition
	// trusted has the keys that the Node listed when it was last read.
	trusted signing.Trusted
	// patched is the time of the last patch, and heartbeat is when the next is due at the latest.
	patched, heartbeat time.Time
	rewording          wait.Backoff
	// current says that the Node has what the last sync wanted.
	current bool
	// kubeletStopped is when the last kubelet was seen to have stopped.
	kubeletStopped time.Time
	kubeletRuns    bool
	// kubeletReplaced is the last restart of the kubelet that brought the heartbeat forward, which it did at reasserted.
	kubeletReplaced, reasserted time.Time
}

// adopt reads the Node, and gives the tracker the conditions that an earlier agent left True.
func (c *conditionWriter) adopt(ctx context.Context) error {
	err := c.read(ctx)
	var raised []diagnose.Condition
	for name, condition := range c.published {
		if condition.Status == corev1.ConditionTrue {
			raised = append(raised, name)
		}
	}
	c.episodes.AdoptConditions(raised)
	return err
}

// read goes to etcd, since a cache could be older than the last agent's last patch.
func (c *conditionWriter) read(ctx context.Context) error {
	var node corev1.Node
	if err := bounded(c.client.Get().Resource("nodes").Name(c.node)).Do(ctx).Into(&node); err != nil {
		return err
	}
	c.trusted = signing.TrustedBy(&node)
	c.published = map[diagnose.Condition]corev1.NodeCondition{}
	for _, condition := range node.Status.Conditions {
		c.published[diagnose.Condition(condition.Type)] = condition
	}
	return nil
}

// NoteKubelet takes the time at which the kubelet was last replaced, or zero, and brings the heartbeat forward for a new one.
//
// A Node that is deleted and registered again has none of the agent's conditions. A kubelet
// registers only as it starts, so this needs no watch on the Node, and no request at rest.
func (r *Reporter) NoteKubelet(replaced, now time.Time) {
	if c := &r.conditions; replaced.After(c.kubeletReplaced) && now.Sub(c.reasserted) >= reassertEvery {
		c.kubeletReplaced, c.reasserted, c.heartbeat = replaced, now, now
	}
}

// plan is the next patch of the Node.
type plan struct {
	wanted []corev1.NodeCondition
	// retired lists the conditions to remove, because all their reasons are switched off.
	retired []diagnose.Condition
	// cleared has the old value of each condition that goes from True to False.
	cleared []corev1.NodeCondition
	// changed says that a status or reason differs from the Node's, and reworded that a message does.
	// missed says that the last patch left out a condition, because its probes were warming up.
	changed, reworded, missed bool
}

func (c *conditionWriter) plan(diagnosis diagnose.Diagnosis, now time.Time) (p plan) {
	for _, covered := range episode.CoverageOf(diagnosis) {
		old, isPublished := c.published[covered.Condition]
		if len(covered.Reasons) == 0 {
			if isPublished {
				p.retired = append(p.retired, covered.Condition)
			}
			continue
		}
		condition, ok := c.episodes.Condition(covered, old)
		if !ok {
			continue
		}
		condition.LastHeartbeatTime, condition.LastTransitionTime = metav1.NewTime(now), old.LastTransitionTime
		if condition.Status != old.Status {
			condition.LastTransitionTime = metav1.NewTime(now)
		}
		// A reason that has been switched off has not ended.
		if old.Status == corev1.ConditionTrue && condition.Status == corev1.ConditionFalse && slices.Contains(covered.Reasons, diagnose.Reason(old.Reason)) {
			p.cleared = append(p.cleared, old)
		}
		p.changed = p.changed || condition.Status != old.Status || condition.Reason != old.Reason
		p.reworded = p.reworded || condition.Message != old.Message
		p.missed = p.missed || old.LastHeartbeatTime.Time.Before(c.patched.Truncate(time.Second))
		p.wanted = append(p.wanted, condition)
	}
	return p
}

// sync patches the Node if that is due.
func (c *conditionWriter) sync(ctx context.Context, diagnosis diagnose.Diagnosis, now time.Time) error {
	if diagnosis.KubeletStopped && c.kubeletRuns {
		c.kubeletStopped = now
	}
	c.kubeletRuns = !diagnosis.KubeletStopped
	p, stoppedFor, age := c.plan(diagnosis, now), now.Sub(c.kubeletStopped), now.Sub(c.patched)
	showAlive := !c.kubeletRuns && stoppedFor >= aliveEvery && stoppedFor <= aliveFor && age >= aliveEvery
	due := p.changed || p.missed || showAlive || !now.Before(c.heartbeat) || (p.reworded && age >= c.rewording.Duration)
	if c.current = len(p.retired) == 0 && (len(p.wanted) == 0 || (!due && !p.reworded)); len(p.retired) == 0 && (!due || len(p.wanted) == 0) {
		return nil
	}
	if err := c.patch(ctx, p.wanted, p.retired); err != nil {
		return err
	}
	c.budget.count(now)
	for _, name := range p.retired {
		c.log.Info("removed a condition that nothing checks", zap.String("type", string(name)))
		delete(c.published, name)
	}
	for _, condition := range p.wanted {
		name := diagnose.Condition(condition.Type)
		if old := c.published[name]; old.Status != condition.Status || old.Reason != condition.Reason {
			c.log.Info("set condition", zap.String("type", string(name)), zap.String("status", string(condition.Status)), zap.String("reason", condition.Reason))
		}
		c.published[name] = condition
	}
	for _, old := range p.cleared {
		c.episodes.NoteCleared(diagnose.Reason(old.Reason), old.Message)
	}
	if c.rewording.Step(); p.changed || !p.reworded {
		c.rewording = retry.Doubling(rewordAfter, maxRewordAfter)
	}
	c.patched, c.heartbeat, c.current = now, now.Add(wait.Jitter(minHeartbeat, heartbeatJitter)), true
	return nil
}

// patch merges by type, and so leaves everyone else's conditions alone.
func (c *conditionWriter) patch(ctx context.Context, own []corev1.NodeCondition, retired []diagnose.Condition) error {
	type item struct {
		*corev1.NodeCondition
		Type      diagnose.Condition `json:"type"`
		Directive string             `json:"$patch,omitempty"`
	}
	var patch struct {
		Status struct {
			Conditions []item `json:"conditions"`
		} `json:"status"`
	}
	for i := range own {
		patch.Status.Conditions = append(patch.Status.Conditions, item{NodeCondition: &own[i], Type: diagnose.Condition(own[i].Type)})
	}
	for _, name := range retired {
		patch.Status.Conditions = append(patch.Status.Conditions, item{Type: name, Directive: "delete"})
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return bounded(c.client.Patch(types.StrategicMergePatchType).Resource("nodes").Name(c.node).SubResource("status").Body(body)).Do(ctx).Error()
}
