//go:build root && scale

package scale

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

var (
	agents  = flag.Int("agents", 150, "the number of nodes, each with an agent")
	pods    = flag.Int("pods", 20000, "the number of running pods on them all")
	window  = flag.Duration("window", goalPeriod, "how long the rest and the incident each last; a shorter one proves less")
	version = flag.String("kubernetes", install.DefaultVersion, "the Kubernetes version, 1.29 or later")
)

const (
	// The goals are for each agent, in any goalPeriod.
	goalPeriod                 = 10 * time.Minute
	mostAtRest, mostInIncident = 10, 60

	// These count from a node's first refusal. The Event needs a refused review or, at worst, the third refusal,
	// 24 s later. Each limit leaves room for a poll of the log, a pass and a busy machine.
	eventBy, conditionAfter, conditionBy = 40 * time.Second, time.Minute, 75 * time.Second
	// resolvedBy counts from the condition's end.
	resolvedBy = time.Minute
	// afterThrottle covers the longest pause of a watch or a write, and then a watch's catching up and a pass.
	afterThrottle = 75 * time.Second
	// mostThrottled is for the mean agent in a minute, when its watches, writes and lookups are all at their longest pauses.
	mostThrottled = 8
)

// The steps share one cluster, which takes minutes to fill. Any can be chosen with -run.
func TestAFleet(t *testing.T) {
	c := newFleet(t)
	c.startAllAtOnce(t)
	t.Run("rest", c.rest)
	t.Run("incident", c.lagEverywhere)
	t.Run("restart", c.restartAPIServers)
	t.Run("429", c.throttleAnIncident)

	all := c.requestsSince(t, time.Time{})
	for _, r := range all {
		if r.kind() == "list pods" && !strings.Contains(r.RequestURI, "resourceVersion=0") {
			t.Fatalf("not from the cache: %s", r.RequestURI)
		}
		for _, condition := range r.RequestObject.Status.Conditions {
			if condition.Status != corev1.ConditionFalse && condition.Reason != "NodeAuthorizerLag" {
				t.Fatalf("a false alarm on %s: %+v", r.node(), condition)
			}
		}
	}
	if t.Failed() {
		t.Logf("the first agent logged:\n%s", c.nodes[0].agent.Output())
	}
}

func (c *fleet) startAllAtOnce(t *testing.T) {
	t.Helper()
	var before [cluster.FleetSize]float64
	for server := range before {
		before[server] = c.podsReadFromEtcd(t, server)
	}
	began := time.Now()
	c.startAgents(t)
	c.awaitAll(t, corev1.ConditionFalse, diagnose.Conditions()...)
	took, made := time.Since(began), c.requestsSince(t, began)
	made.log(t, "starting", took)
	// How many are refused, and how often an agent checks a slow route, is up to the machine.
	needed := made.where(func(r request) bool {
		return r.succeeded() && r.kind() != "get /version" && !strings.HasSuffix(r.RequestURI, "?timeout=8s")
	})
	if worst := needed.worstAgent(took); worst > 12 {
		t.Errorf("an agent took %d requests to start", worst)
	}
	for server := range before {
		if read := c.podsReadFromEtcd(t, server) - before[server]; read > 0 {
			t.Errorf("apiserver %d read %.0f pods from etcd", server, read)
		}
	}
}

func (c *fleet) rest(t *testing.T) {
	began := time.Now()
	time.Sleep(*window)
	made := c.requestsSince(t, began).before(began.Add(*window))
	made.log(t, "at rest", *window)
	if worst := made.worstAgent(goalPeriod); worst > mostAtRest {
		t.Errorf("an agent made %d requests", worst)
	}
	heartbeats := made.where(func(r request) bool { return r.succeeded() && r.kind() == "patch nodes" })
	if senders := len(heartbeats.groupedBy(request.node)); *window >= goalPeriod && senders != *agents {
		t.Errorf("only %d agents sent a heartbeat", senders)
	}
}

func (c *fleet) lagEverywhere(t *testing.T) {
	undo, err := c.LagLast()
	must(t, err)
	t.Cleanup(func() { must(t, undo(context.Background())) }) // Even after a failure, the next step needs it.
	began := time.Now()
	incident := c.beginIncident(t, "lag")
	time.Sleep(*window)
	c.awaitAll(t, corev1.ConditionTrue, diagnose.KubeletAuthProblem)
	must(t, undo(t.Context()))
	onsets := incident.end(t)
	c.awaitAll(t, corev1.ConditionFalse, diagnose.KubeletAuthProblem)
	must(t, lab.Await(t.Context(), func(context.Context) error {
		if resolved := len(c.requestsSince(t, began).where(resolvesLag).groupedBy(request.node)); resolved != *agents {
			return fmt.Errorf("%d Nodes have their Resolved", resolved)
		}
		return nil
	}))

	made := c.requestsSince(t, began)
	made.before(began.Add(*window)).log(t, "in the incident", *window)
	made.log(t, "with its end", time.Since(began))
	worst := made.worstAgent(goalPeriod)
	if t.Logf("the worst agent made %d requests in its worst %v", worst, goalPeriod); worst > mostInIncident {
		t.Errorf("that is over %d", mostInIncident)
	}

	onset := func(node string) time.Time { return onsets[node] }
	c.wantFromEach(t, made, "the Node's Event", onset, 0, eventBy, warnsOfLag)
	c.wantFromEach(t, made, "the condition", onset, conditionAfter-time.Second, conditionBy, raisesLag)
	byNode := made.groupedBy(request.node)
	cleared := func(node string) time.Time {
		patches := byNode[node].where(func(r request) bool { return r.succeeded() && r.kind() == "patch nodes" })
		last := 0
		for i, r := range patches {
			if raisesLag(r) {
				last = i
			}
		}
		return patches[last+1].Answered
	}
	c.wantFromEach(t, made, "counted from the condition's end, the Resolved", cleared, 0, resolvedBy, resolvesLag)
	laggard := c.Address(cluster.FleetSize-1) + " does not yet know"
	for node, own := range byNode {
		if !slices.ContainsFunc(own, func(r request) bool {
			return slices.ContainsFunc(r.RequestObject.Status.Conditions, func(c corev1.NodeCondition) bool { return strings.Contains(c.Message, laggard) })
		}) {
			t.Errorf("%s never said %q", node, laggard)
		}
		// Once a Node's Events about the lag name the apiserver, all later ones must, including the Resolved one.
		nodeEvents := own.where(func(r request) bool { return warnsOfLag(r) || resolvesLag(r) })
		names := func(r request) bool { return strings.Contains(r.RequestObject.Message, laggard) }
		if first := slices.IndexFunc(nodeEvents, names); first < 0 || len(nodeEvents.where(names)) != len(nodeEvents)-first || !resolvesLag(nodeEvents[len(nodeEvents)-1]) {
			t.Errorf("the Events of %s lose the apiserver's name, or go on after the Resolved: %+v", node, nodeEvents)
		}
		if repeats := own.where(func(r request) bool {
			return r.ObjectRef.Resource == "events" && r.ResponseStatus.Code == http.StatusConflict
		}); len(repeats) > 0 {
			t.Errorf("%s tried %d times to create an Event that it had written", node, len(repeats))
		}
	}
}

const lagReason = "NodeAuthorizerLag"

func raisesLag(r request) bool { return r.sets(diagnose.KubeletAuthProblem, corev1.ConditionTrue) }

// The slow attachments put Events on the Node too.
func warnsOfLag(r request) bool { return isNodeEvent(r, lagReason) }

func resolvesLag(r request) bool {
	return isNodeEvent(r, "Resolved") && strings.HasPrefix(r.RequestObject.Message, lagReason)
}

func isNodeEvent(r request, reason string) bool {
	return r.succeeded() && r.RequestObject.InvolvedObject.Kind == "Node" && r.RequestObject.Reason == reason
}

// wantFromEach requires that each agent's first request to match was answered between earliest and latest after its node's start.
func (c *fleet) wantFromEach(t *testing.T, made requests, what string, start func(node string) time.Time, earliest, latest time.Duration, matches func(request) bool) {
	t.Helper()
	byNode := made.where(matches).groupedBy(request.node)
	var delays []time.Duration
	for _, n := range c.nodes {
		if len(byNode[n.name]) == 0 {
			t.Errorf("%s never came from %s", what, n.name)
			return
		}
		delays = append(delays, byNode[n.name][0].Answered.Sub(start(n.name)).Round(100*time.Millisecond))
	}
	slices.Sort(delays)
	first, last := delays[0], delays[len(delays)-1]
	if t.Logf("%s came after %v to %v, with a median of %v", what, first, last, delays[len(delays)/2]); first < earliest || last > latest {
		t.Errorf("that is not within %v to %v", earliest, latest)
	}
}

func watchesPods(r request) bool { return r.kind() == "watch pods" && r.succeeded() }

// restartAPIServers has the whole fleet return to the first apiservers that listen, while their caches are cold.
func (c *fleet) restartAPIServers(t *testing.T) {
	stored := c.countPods(t)
	c.KillAPIServers()
	began := time.Now()
	must(t, c.StartAPIServers(t.Context()))
	t.Logf("all apiservers were ready after %v", time.Since(began).Round(time.Second))
	must(t, lab.Await(t.Context(), func(context.Context) error {
		if back := len(c.requestsSince(t, began).where(watchesPods).groupedBy(request.node)); back != *agents {
			return fmt.Errorf("%d agents watch their pods again", back)
		}
		return nil
	}))
	time.Sleep(time.Minute) // For a list after a watch that was too old, and for what waits out an outage.

	took, made := time.Since(began), c.requestsSince(t, began)
	identified := made.where(func(r request) bool { return r.node() != "" })
	identified.log(t, "after a restart", took)
	if worst := identified.worstAgent(took); worst > mostInIncident/2 {
		t.Errorf("an agent made %d requests", worst)
	}
	// An apiserver that has just started knows no token, so its log names no agent. A search for a route asks each one once.
	unidentified := len(made) - len(identified)
	if t.Logf("%d more requests were of agents that an apiserver did not know yet", unidentified); unidentified > *agents*cluster.FleetSize {
		t.Error("that is more than one from each agent to each apiserver")
	}
	var read []float64
	for server := range cluster.FleetSize {
		read = append(read, c.podsReadFromEtcd(t, server))
	}
	// An apiserver reads them all for its cache, and up to once more if its own informer is quicker than that.
	// Each has several agents, and each list of theirs from etcd would read them all again.
	if t.Logf("of %d pods, the apiservers read %.0f from etcd", stored, read); slices.Max(read) >= float64(3*stored) {
		t.Error("some read more than for themselves")
	}
}

// throttleAnIncident refuses first the agents' writes and lookups, and then their watches too.
func (c *fleet) throttleAnIncident(t *testing.T) {
	const writesOnly, settling, steady = 90 * time.Second, 90 * time.Second, 2 * time.Minute
	began := time.Now()
	c.startAgents(t) // The budgets are full at this point, so they cannot be what slows the agents down.
	must(t, lab.Await(t.Context(), func(context.Context) error {
		patches := c.requestsSince(t, began).where(func(r request) bool { return r.sets(diagnose.KubeletAuthProblem, corev1.ConditionFalse) })
		if started := len(patches.groupedBy(request.node)); started != *agents {
			return fmt.Errorf("%d agents have started", started)
		}
		return nil
	}))

	endThrottle := c.throttle(t)
	began = time.Now()
	incident := c.beginIncident(t, "throttled")
	time.Sleep(writesOnly)
	must(t, c.RestartBalancer(t.Context()))
	time.Sleep(settling + steady)
	ended := time.Now()
	endThrottle()
	c.awaitAll(t, corev1.ConditionTrue, diagnose.KubeletAuthProblem)
	incident.end(t)

	made := c.requestsSince(t, began)
	during := made.before(ended)
	during.log(t, "under 429", ended.Sub(began))
	refused := during.where(func(r request) bool { return r.ResponseStatus.Code == http.StatusTooManyRequests })
	for _, kind := range []string{"patch nodes", "create events", "watch pods", "watch endpoints", "get persistentvolumeclaims", "create subjectaccessreviews"} {
		if met := len(refused.groupedBy(request.kind)[kind].groupedBy(request.node)); met < *agents/2 {
			t.Errorf("only %d agents had a 429 for %s", met, kind)
		}
	}
	last := c.requestsSince(t, ended.Add(-steady)).before(ended)
	if last.log(t, "in the last of that", steady); len(last) > *agents*mostThrottled*int(steady/time.Minute) {
		t.Error("the fleet has not backed off")
	}
	c.wantFromEach(t, made, "counted from the end of the 429s, the condition", func(string) time.Time { return ended }, -ended.Sub(began), afterThrottle, raisesLag)
}
