// Package report writes the agent's Node conditions, and its Events on the Node
// and its pods, within a budget of requests. Package episode decides what they say.
//
// A new agent takes over the conditions and the Events that it finds in the cluster, so that a restart changes
// nothing visible. A Store adds what the last agent had yet to write. Writing an Event twice changes nothing.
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
	"github.com/nodesleuth/nodesleuth/agent/internal/episode"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/signing"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

const (
	requestTimeout = 10 * time.Second
	// afterOutage lets the probes see that an outage is over, before anything is written about it.
	// Up to as much again is added, so that a fleet does not write all at once.
	afterOutage = 15 * time.Second
)

// Reporter writes the conditions and Events. It is not safe for concurrent use.
type Reporter struct {
	log        *zap.Logger
	budget     Budget
	episodes   *episode.Tracker
	conditions conditionWriter
	events     eventWriter
	// store is nil if nothing outlives the process.
	store Store

	// adopted says that the Node has been read once, and cutOff that the last request found no route.
	adopted, cutOff bool
	// Events have a pause of their own, so that conditions are still written while only Events fail.
	conditionsPause, eventsPause pause
	// lastStatus has the conditions of the last Status.
	lastStatus map[diagnose.Condition]corev1.ConditionStatus
	// dropped counts the ended episodes whose Events were given up.
	dropped uint64
}

// New takes a client for the core API group.
func New(client rest.Interface, node facts.Node, budget Budget, log *zap.Logger) *Reporter {
	episodes := episode.NewTracker(node.Booted)
	return &Reporter{
		log: log, budget: budget, episodes: episodes,
		conditions: conditionWriter{client: client, node: node.Name, log: log, episodes: episodes, budget: budget, rewording: retry.Doubling(rewordAfter, maxRewordAfter)},
		events: eventWriter{
			client: client, node: node.Name, log: log, episodes: episodes,
			queue: queue{budget: budget, namespaces: map[string]namespaceState{}}, stored: map[string]stored{},
		},
	}
}

// SignWith has every Event signed, so that the plugin can tell them from a tenant's. It must come before the first Report.
func (r *Reporter) SignWith(key *signing.Key) { r.events.key = key }

// Store keeps episodes across restarts. Its methods must not block.
type Store interface {
	// Restored returns what an earlier agent saved, once it has been read, and only once.
	Restored() []episode.Saved
	// Record takes the episodes after each diagnosis, and again once their Events have been tried.
	Record(episodes *episode.Tracker, diagnosis diagnose.Diagnosis, now time.Time)
}

// KeepIn must come before the first Report.
func (r *Reporter) KeepIn(store Store) { r.store = store }

// Adopt reads the Node's conditions, unless it has done so. It returns an error
// only if a retry cannot help: a wrong node name or a missing permission.
func (r *Reporter) Adopt(ctx context.Context, now time.Time) error {
	if r.adopted || now.Before(r.conditionsPause.until) {
		return nil
	}
	err := r.conditions.adopt(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("there is no Node named %q: set --node-name or NODE_NAME to the name that kubectl get nodes shows", r.conditions.node)
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		return explain("get nodes", err)
	}
	r.adopted = r.noteOutcome(ctx, &r.conditionsPause, "get nodes", err, now)
	return nil
}

// Report brings the cluster up to date with a diagnosis, as far as the request
// budget and the apiserver allow. What is left over goes out on a later call.
// Its errors are those of Adopt.
func (r *Reporter) Report(ctx context.Context, diagnosis diagnose.Diagnosis, now time.Time) error {
	if r.store != nil {
		r.episodes.Restore(r.store.Restored(), r.events.node, now)
	}
	r.update(diagnosis.ForReport(), now)
	if r.store != nil {
		// The agent may be killed while it waits for the apiserver.
		r.store.Record(r.episodes, diagnosis, now)
		defer r.store.Record(r.episodes, diagnosis, now)
	}
	r.conditions.current = false
	if err := r.Adopt(ctx, now); err != nil || !r.adopted || now.Before(r.conditionsPause.until) {
		return err
	}
	if r.cutOff {
		// A patch may have arrived although its response did not, so the Node is read again.
		r.noteOutcome(ctx, &r.conditionsPause, "get nodes", r.conditions.read(ctx), now)
		return nil
	}
	// Events wait after any failure but a 403, which says nothing about the apiserver's health.
	err := r.conditions.sync(ctx, diagnosis, now)
	if (r.noteOutcome(ctx, &r.conditionsPause, "patch nodes/status", err, now) || apierrors.IsForbidden(err)) && !now.Before(r.eventsPause.until) {
		r.events.trusted = r.conditions.trusted
		r.noteOutcome(ctx, &r.eventsPause, "create, get and patch events", r.events.sync(ctx, now), now)
	}
	return nil
}

// update advances the episodes, logs what has changed, and tightens the budget while a finding points at the apiserver.
func (r *Reporter) update(diagnosis diagnose.Diagnosis, now time.Time) {
	changes := r.episodes.Update(diagnosis, now)
	for _, e := range changes.Announced {
		f := e.Finding()
		r.log.Warn("found", zap.String("reason", string(f.Reason)), zap.String("owner", string(f.Owner)), zap.String("message", f.Whole()))
	}
	for _, e := range changes.Ended {
		r.log.Info("ended", zap.String("reason", string(e.Finding().Reason)), zap.String("subject", e.Finding().Subject), zap.Bool("superseded", e.Superseded()))
	}
	if changes.Dropped > 0 {
		r.dropped += uint64(changes.Dropped)
		r.log.Warn("too many Events are waiting to go out, so the oldest are dropped", zap.Int("findings", changes.Dropped))
	}
	if slices.ContainsFunc(r.episodes.Active(), func(e *episode.Episode) bool { return pointsAtAPIServer(e.Finding()) }) {
		r.budget.strain(now)
	}
}

// noteOutcome logs a failure and starts a pause. It reports whether err is nil.
func (r *Reporter) noteOutcome(ctx context.Context, p *pause, verbs string, err error, now time.Time) bool {
	if errors.Is(err, kube.ErrNoRoute) {
		r.cutOff = true // The transport has logged it, and a retry reaches no apiserver.
		return false
	}
	if p.noteOutcome(err, now); err == nil {
		if r.cutOff {
			r.cutOff, p.until = false, now.Add(wait.Jitter(afterOutage, 1))
		}
		return true
	}
	// A 403 ends the outage, so that a missing permission does not hold up the requests that are allowed.
	r.cutOff = r.cutOff && !apierrors.IsForbidden(err)
	if apierrors.IsTooManyRequests(err) {
		r.budget.strain(p.until)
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

// bounded gives a request a deadline, and leaves retries to the Reporter.
func bounded(request *rest.Request) *rest.Request {
	return request.Timeout(requestTimeout).MaxRetries(0)
}
