// Package report tells the cluster what was diagnosed: as Node conditions, and
// as Events on the Node and its pods.
//
// The cluster is the only store. A new agent takes over the conditions and the
// Events that it finds there, so that a restart changes nothing visible.
package report

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	requestTimeout = 10 * time.Second
	minBackoff     = 2 * time.Second
	maxBackoff     = 15 * time.Second
	// maxThrottled takes maxBackoff's place after a 429, which asks for less load.
	maxThrottled = 30 * time.Second
	// afterOutage lets the probes see that an outage is over, before anything is said of it.
	// Up to as much again is added, so that a fleet does not tell its story all at once.
	afterOutage = 15 * time.Second
)

// Reporter is the agent's one writer. It is not safe for concurrent use.
type Reporter struct {
	log        *zap.Logger
	budget     Budget
	ledger     ledger
	conditions conditions
	events     events

	adopted      bool
	registration registration
	// cutOff says that the last request found no route.
	cutOff bool
	// One pause is for the conditions. The other lets them go on while only Events fail.
	conditionsPause, eventsPause backoff
	// verdicts are those of the last Status.
	verdicts map[diagnose.Condition]corev1.ConditionStatus
}

// New takes a client for the core API group.
func New(client rest.Interface, node facts.Node, budget Budget, log *zap.Logger) *Reporter {
	return &Reporter{
		log:        log,
		budget:     budget,
		ledger:     ledger{booted: node.Booted, log: log, streaks: map[cause]streak{}},
		conditions: conditions{client: client, node: node.Name, budget: budget, log: log},
		events:     events{client: client, node: node.Name, log: log, queue: queue{budget: budget, turns: map[string]turn{}}, stored: map[string]stored{}},
	}
}

// SignWith has every Event signed, so that the plugin can tell them from a tenant's. It must come before the first Report.
func (r *Reporter) SignWith(key *signing.Key) { r.events.key = key }

// Adopt reads the Node's conditions, unless it has done so. It returns an error
// only for what waiting will not cure: a wrong node name or a missing permission.
func (r *Reporter) Adopt(ctx context.Context, now time.Time) error {
	if r.adopted || r.conditionsPause.isOn(now) {
		return nil
	}
	err := r.conditions.adopt(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("there is no Node named %q: set --node-name or NODE_NAME to the name that kubectl get nodes shows", r.conditions.node)
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		return explain("get nodes", err)
	}
	r.adopted = r.note(ctx, &r.conditionsPause, "get nodes", err, now)
	return nil
}

// Report brings the cluster up to date with a diagnosis, as far as the request
// budget and the apiserver allow. What is left over goes out on a later call.
// Its errors are those of Adopt.
func (r *Reporter) Report(ctx context.Context, diagnosis diagnose.Diagnosis, now time.Time) error {
	r.ledger.update(diagnosis, now)
	if slices.ContainsFunc(r.ledger.episodes, func(e *episode) bool { return e.announced && !e.ended && pointsAtAPIServer(e.finding) }) {
		r.budget.strain(now)
	}
	err := r.Adopt(ctx, now)
	r.ledger.escalate(r.conditions.foundTrue, now)
	if err != nil || !r.adopted {
		return err
	}

	if r.cutOff && !r.conditionsPause.isOn(now) {
		// A patch may have arrived though its answer did not.
		r.note(ctx, &r.conditionsPause, "get nodes", r.conditions.read(ctx), now)
	}
	if r.cutOff || r.conditionsPause.isOn(now) {
		return nil
	}
	said := map[diagnose.Reason]string{}
	for _, condition := range r.conditions.published {
		said[diagnose.Reason(condition.Reason)] = condition.Message
	}
	cleared, err := r.conditions.sync(ctx, &r.ledger, diagnosis, now)
	// Only a refusal says nothing about the apiserver's health.
	if !r.note(ctx, &r.conditionsPause, "patch nodes/status", err, now) && !apierrors.IsForbidden(err) {
		return nil
	}
	for _, reason := range cleared {
		r.ledger.endPredecessors(reason, said[reason], now)
	}
	if !r.eventsPause.isOn(now) {
		r.events.trusted = r.conditions.trusted
		r.note(ctx, &r.eventsPause, "create, get and patch events", r.events.sync(ctx, &r.ledger, now), now)
	}
	return nil
}

// Backdate returns the findings with the start times that their Events tell, which may be an earlier agent's.
func (r *Reporter) Backdate(findings []diagnose.Finding) []diagnose.Finding {
	findings = slices.Clone(findings)
	for i, finding := range findings {
		if j := r.ledger.indexOf(finding); j >= 0 && r.ledger.episodes[j].announced {
			findings[i].Since = r.ledger.episodes[j].since
		}
	}
	return findings
}

// note logs a failure and starts a pause. It reports whether err is nil.
func (r *Reporter) note(ctx context.Context, pause *backoff, verbs string, err error, now time.Time) bool {
	if errors.Is(err, kube.ErrNoRoute) {
		r.cutOff = true // The transport has logged it, and to try again costs nothing.
		return false
	}
	if err == nil {
		*pause = backoff{}
		if r.cutOff {
			r.cutOff, pause.until = false, now.Add(wait.Jitter(afterOutage, 1))
		}
		return true
	}
	// What waiting will not cure must not hold up the requests that are allowed.
	r.cutOff = r.cutOff && !apierrors.IsForbidden(err)
	if pause.extend(err, now); apierrors.IsTooManyRequests(err) {
		r.budget.strain(pause.until)
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		r.log.Error("cannot report, and will try again", zap.Error(explain(verbs, err)))
	}
	return false
}

func explain(verbs string, err error) error {
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the agent must be allowed to %s; apply the RBAC in deploy/nodesleuth.yaml: %w", verbs, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the apiserver rejects the agent's credentials; check its service account or --kubeconfig: %w", err)
	default:
		return fmt.Errorf("%s: %w", verbs, err)
	}
}

// backoff is jittered, so that a fleet does not return to an apiserver all at once.
type backoff struct {
	delay time.Duration
	until time.Time
}

func (b *backoff) isOn(now time.Time) bool { return now.Before(b.until) }

func (b *backoff) extend(err error, now time.Time) {
	longest := maxBackoff
	if apierrors.IsTooManyRequests(err) {
		longest = maxThrottled
	}
	b.delay = min(max(2*b.delay, minBackoff), longest)
	asked, _ := apierrors.SuggestsClientDelay(err)
	b.until = now.Add(wait.Jitter(max(b.delay, time.Duration(asked)*time.Second), 0.5))
}

// bounded gives a request a deadline, and leaves retries to the Reporter.
func bounded(request *rest.Request) *rest.Request {
	return request.Timeout(requestTimeout).MaxRetries(0)
}
