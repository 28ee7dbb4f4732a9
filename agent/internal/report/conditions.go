package report

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/signing"
)

const (
	reasonNoProblem   = "NoProblem"
	reasonProbeFailed = "ProbeFailed"

	// A heartbeat is due between 4.5 and 5.5 minutes after the last patch.
	minHeartbeat    = 270 * time.Second
	heartbeatJitter = 60.0 / 270
	// rewordAfter spaces out the patches that change only a message. It doubles while the message keeps changing.
	rewordAfter = time.Minute
	// After maxRewordings, the heartbeat comes sooner.
	maxRewordings = 3
	// A node goes NotReady within a minute of its kubelet's end. Heartbeats that are aliveEvery apart show, for aliveFor, that the machine has not ended with it.
	aliveEvery, aliveFor = 20 * time.Second, 90 * time.Second
)

// conditions keeps the agent's own Node conditions.
type conditions struct {
	client rest.Interface
	node   string
	log    *zap.Logger
	budget Budget

	published          map[diagnose.Condition]corev1.NodeCondition
	patched, heartbeat time.Time
	// rewordings counts the patches in a row that changed only a message.
	rewordings int
	// foundTrue lists the conditions that were True when this agent started.
	foundTrue []diagnose.Condition
	// trusted are the keys of the agents that the Node listed when it was last read.
	trusted signing.Trusted
	// kubeletRan is when a kubelet was last seen running.
	kubeletRan time.Time
}

func (c *conditions) adopt(ctx context.Context) error {
	err := c.read(ctx)
	for name, condition := range c.published {
		if condition.Status == corev1.ConditionTrue {
			c.foundTrue = append(c.foundTrue, name)
		}
	}
	return err
}

func (c *conditions) read(ctx context.Context) error {
	// Not from a cache, which could be older than the last agent's last patch.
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

// Since gives the start of a reason that is announced or raised, by this agent or an earlier one. It is zero if there is none.
func (r *Reporter) Since(reason diagnose.Reason) time.Time {
	for _, e := range r.ledger.episodes {
		if e.finding.Reason == reason && e.announced && !e.ended {
			return e.since
		}
	}
	entry, _ := diagnose.Lookup(reason)
	if c := r.conditions.published[entry.Condition]; c.Status == corev1.ConditionTrue && c.Reason == string(reason) {
		return c.LastTransitionTime.Time
	}
	return time.Time{}
}

// Cleared gives the time at which a condition went False. It is zero unless it is False.
func (r *Reporter) Cleared(name diagnose.Condition) time.Time {
	if c := r.conditions.published[name]; c.Status == corev1.ConditionFalse {
		return c.LastTransitionTime.Time
	}
	return time.Time{}
}

// sync patches the Node if that is due, and returns the reasons of the conditions that it cleared.
func (c *conditions) sync(ctx context.Context, l *ledger, diagnosis diagnose.Diagnosis, now time.Time) (cleared []diagnose.Reason, err error) {
	var wanted []corev1.NodeCondition
	var retired []diagnose.Condition
	var changed, reworded, missed bool
	sought := diagnosis.Sought()
	for _, name := range diagnose.Conditions() {
		old, isPublished := c.published[name]
		covered := coverageOf(name, sought, diagnosis.Unjudged)
		if len(covered.reasons) == 0 {
			if isPublished {
				retired = append(retired, name)
			}
			continue
		}
		condition, ok := judge(name, old, l.live(name), covered)
		if !ok {
			continue
		}
		if condition.Status == corev1.ConditionFalse {
			condition.Message += diagnosis.Remark(name)
		}
		condition.LastHeartbeatTime, condition.LastTransitionTime = metav1.NewTime(now), old.LastTransitionTime
		if condition.Status != old.Status {
			condition.LastTransitionTime = metav1.NewTime(now)
		}
		// A reason that has been switched off has not ended.
		if old.Status == corev1.ConditionTrue && condition.Status == corev1.ConditionFalse && slices.Contains(covered.reasons, diagnose.Reason(old.Reason)) {
			cleared = append(cleared, diagnose.Reason(old.Reason))
		}
		changed = changed || condition.Status != old.Status || condition.Reason != old.Reason
		// It had no verdict at the last patch.
		missed = missed || old.LastHeartbeatTime.Time.Before(c.patched.Truncate(time.Second))
		reworded = reworded || condition.Message != old.Message
		wanted = append(wanted, condition)
	}
	if !diagnosis.KubeletStopped {
		c.kubeletRan = now
	}
	stoppedFor := now.Sub(c.kubeletRan)
	outlives := stoppedFor >= aliveEvery && stoppedFor <= aliveFor && now.Sub(c.patched) >= aliveEvery
	due := changed || missed || outlives || !now.Before(c.heartbeat) || (reworded && now.Sub(c.patched) >= rewordAfter<<c.rewordings)
	if len(retired) == 0 && (!due || len(wanted) == 0) {
		return nil, nil
	}
	if err := c.patch(ctx, wanted, retired); err != nil {
		return nil, err
	}
	c.budget.count(now)
	for _, name := range retired {
		c.log.Info("removed a condition that nothing checks", zap.String("type", string(name)))
		delete(c.published, name)
	}
	for _, condition := range wanted {
		name := diagnose.Condition(condition.Type)
		if old := c.published[name]; old.Status != condition.Status || old.Reason != condition.Reason {
			c.log.Info("set condition", zap.String("type", string(name)), zap.String("status", string(condition.Status)), zap.String("reason", condition.Reason))
		}
		c.published[name] = condition
	}
	if c.rewordings = min(c.rewordings+1, maxRewordings); changed || !reworded {
		c.rewordings = 0
	}
	c.patched, c.heartbeat = now, now.Add(wait.Jitter(minHeartbeat, heartbeatJitter))
	return cleared, nil
}

// patch merges by type, and so leaves everyone else's conditions alone.
func (c *conditions) patch(ctx context.Context, own []corev1.NodeCondition, retired []diagnose.Condition) error {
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

// judge gives a condition's status, reason and message. It reports false when
// there is no verdict yet, and the condition must be left as it is.
func judge(name diagnose.Condition, old corev1.NodeCondition, live []*episode, covered coverage) (corev1.NodeCondition, bool) {
	verdict := func(status corev1.ConditionStatus, reason, message string) (corev1.NodeCondition, bool) {
		return corev1.NodeCondition{Type: corev1.NodeConditionType(name), Status: status, Reason: reason, Message: message}, true
	}
	unjudged := covered.unjudged
	lostSight := slices.ContainsFunc(live, func(e *episode) bool { return e.raised && isUnjudged(unjudged, e.finding.Reason) })
	live = slices.DeleteFunc(live, func(e *episode) bool { return isUnjudged(unjudged, e.finding.Reason) })
	// An episode that only lingers keeps its condition, but is too late to raise it.
	wasClear := old.Status == corev1.ConditionFalse || old.Status == ""
	raised := slices.DeleteFunc(slices.Clone(live), func(e *episode) bool { return !e.raised || (wasClear && !e.current) })

	continuesOld := func(e *episode) bool {
		return e.adopted && old.Status == corev1.ConditionTrue && string(e.finding.Reason) == old.Reason
	}

	switch {
	case len(raised) > 0 && (!continuesOld(raised[0]) || raised[0].recalled):
		message := raised[0].finding.Message(raised[0].since)
		if more := len(raised) - 1; more > 0 {
			message += fmt.Sprintf(" (And %d more: see the Events.)", more)
		}
		return verdict(corev1.ConditionTrue, string(raised[0].finding.Reason), message)
	case slices.ContainsFunc(live, continuesOld):
		// An earlier agent raised it, and what this one sees agrees so far.
		return verdict(old.Status, old.Reason, old.Message)
	case slices.ContainsFunc(unjudged, func(u diagnose.Unjudged) bool { return u.Failure == "" }):
		return corev1.NodeCondition{}, false
	case lostSight || len(unjudged) == len(covered.reasons):
		return verdict(corev1.ConditionUnknown, reasonProbeFailed, "nodesleuth cannot tell: "+unjudged[0].Failure)
	case len(unjudged) > 0:
		return verdict(corev1.ConditionFalse, reasonNoProblem,
			fmt.Sprintf("nodesleuth sees no problem, but cannot check %d of %d reasons: %s", len(unjudged), len(covered.reasons), unjudged[0].Failure))
	default:
		return verdict(corev1.ConditionFalse, reasonNoProblem, "nodesleuth sees no problem")
	}
}

// coverage is the reasons that can raise a condition, and those of them that could not be judged.
type coverage struct {
	reasons  []diagnose.Reason
	unjudged []diagnose.Unjudged
}

func coverageOf(name diagnose.Condition, sought []diagnose.Entry, unjudged []diagnose.Unjudged) (c coverage) {
	for _, entry := range sought {
		if entry.Condition == name {
			c.reasons = append(c.reasons, entry.Reason)
		}
	}
	c.unjudged = slices.DeleteFunc(slices.Clone(unjudged), func(u diagnose.Unjudged) bool { return !slices.Contains(c.reasons, u.Reason) })
	return c
}
