package apiserver

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// A connect has hung after shortHang, which is longer than one resent SYN takes. A single hang of longHang is a finding.
	shortHang, longHang = 2 * time.Second, 30 * time.Second
	// A floating IP that moves fails every connect for less than burstLength. If it moves back, that makes two bursts.
	burstLength = 10 * time.Second
	minBursts   = 3
	// A finding ends after connectsQuiet without a failure. A connect that still waits resends its SYN within synPause.
	connectsQuiet, synPause = 45 * time.Second, 70 * time.Second
	// The apiservers are dialled directly within directDialWait of new trouble, and every directDialPause while it lasts.
	directDialWait, directDialPause = 20 * time.Second, 2 * time.Minute
)

// waited returns how long the connect took. It rounds, because a caller's timer begins just before its connect.
func waited(c facts.Connect) time.Duration { return c.Last.Sub(c.Began).Round(100 * time.Millisecond) }

func hasHung(c facts.Connect) bool { return c.Retransmits > 0 && waited(c) >= shortHang }

func isRejected(c facts.Connect) bool {
	return !hasHung(c) && (c.Outcome == facts.DialRefused || c.Outcome == facts.DialNoRoute)
}

// JudgeConnect classifies one connect as the rules do, and returns how long it took.
func JudgeConnect(c facts.Connect) (hung, rejected bool, took time.Duration) {
	return hasHung(c), isRejected(c), waited(c)
}

// connectStats sums up connects to one address.
type connectStats struct {
	// failed is sorted by start. prompt has the connects that were answered at once.
	failed, prompt []facts.Connect
	total          int
}

func hangingOf(connects []facts.Connect) connectStats { return statsOf(connects, hasHung) }

func statsOf(connects []facts.Connect, fails func(facts.Connect) bool) connectStats {
	var t connectStats
	for _, c := range connects {
		t.total += c.Count
		if fails(c) {
			t.failed = append(t.failed, c)
		} else if c.Outcome == facts.DialConnected && c.Retransmits == 0 {
			t.prompt = append(t.prompt, c)
		}
	}
	slices.SortStableFunc(t.failed, func(a, b facts.Connect) int { return a.Began.Compare(b.Began) })
	return t
}

func (t connectStats) isRecent(now time.Time) bool {
	return slices.ContainsFunc(t.failed, func(c facts.Connect) bool {
		return now.Sub(c.Last) <= connectsQuiet || (c.Outcome == 0 && now.Sub(c.Last) <= synPause)
	})
}

// fate is that of the failed connects' packets.
func (t connectStats) fate(v *rule.View) Fate {
	return fateWhere(v, t.failed[0].Began, func(flow facts.Flow) bool {
		return slices.ContainsFunc(t.failed, func(c facts.Connect) bool {
			return !c.Isolated && c.Source == flow.Source && c.Destination == flow.Destination
		})
	})
}

// hasSureCause reports whether the agent has met the same fault itself, so that a few hangs cannot be one short break.
// For a fault that may cut off the kubelet too, it leaves time for its next heartbeat, so that there is only one finding.
func (t connectStats) hasSureCause(v *rule.View, address netip.AddrPort) bool {
	if !t.isRecent(v.Now) {
		return false
	}
	since := t.failed[0].Began
	lasted := slices.MaxFunc(t.failed, func(a, b facts.Connect) int { return a.Last.Compare(b.Last) }).Last.Sub(since)
	_, lost := sampledSince(v, since)
	return (lasted >= lostFor && lost > 0 && hasAddress(v.APIPath.Dials, address)) ||
		(lasted >= heartbeatPeriod+lostFor && t.fate(v).isByRule() && agentsFate(v, address, since).isByRule())
}

// isHarmful reports whether the failures are recent, and more than one short break.
func (t connectStats) isHarmful(now time.Time) bool {
	if !t.isRecent(now) {
		return false
	}
	bursts, burstBegan := 0, time.Time{}
	for _, c := range t.failed {
		// This connect was still failing when its first SYN was resent, one second after it began.
		othersWorked := hasHung(c) && t.worksBetween(burstBegan, c.Began.Add(time.Second))
		if othersWorked || c.Began.Sub(burstBegan) >= burstLength {
			bursts, burstBegan = bursts+1, c.Began
		}
	}
	return bursts >= minBursts || t.longest() >= longHang
}

// goesOnAfter reports whether a failed connect began after that time.
func (t connectStats) goesOnAfter(at time.Time) bool {
	return t.failed[len(t.failed)-1].Began.After(at)
}

func (t connectStats) worksBetween(from, to time.Time) bool {
	return slices.ContainsFunc(t.prompt, func(c facts.Connect) bool { return c.Last.After(from) && c.Began.Before(to) })
}

func (t connectStats) longest() time.Duration {
	return waited(slices.MaxFunc(t.failed, func(a, b facts.Connect) int { return cmp.Compare(waited(a), waited(b)) }))
}

// describe gives `3 of 9 connects to X hung, for up to 7 s. They were made by "curl" (pid 12).`
func (t connectStats) describe(to string) string {
	var who []string
	for _, process := range t.processes() {
		who = append(who, nameProcess(process))
	}
	return fmt.Sprintf("%s %s made by %s.", t.count(to), rule.Plural(t.failures(), "It was", "They were"), rule.List(who))
}

// count is the first sentence of describe.
func (t connectStats) count(to string) string {
	how := "hung, for up to " + rule.NameDuration(t.longest())
	if !hasHung(t.failed[0]) {
		how = rule.Plural(t.failures(), "was", "were") + " rejected"
	}
	return fmt.Sprintf("%d of %d %s to %s %s.", t.failures(), t.total, rule.Plural(t.total, "connect", "connects"), to, how)
}

func (t connectStats) failures() (n int) {
	for _, c := range t.failed {
		n += c.Count
	}
	return n
}

// connectsByAddress groups the connects. It skips those that an outage explains, and those to an endpoint that the host has never reached.
func connectsByAddress(v *rule.View) (addresses []netip.AddrPort, connects map[netip.AddrPort][]facts.Connect) {
	connects = map[netip.AddrPort][]facts.Connect{}
	isExplained := outageExplains(v)
	for _, c := range v.APIPath.Connects {
		if !isExplained(c) {
			connects[c.Destination] = append(connects[c.Destination], c)
		}
	}
	maps.DeleteFunc(connects, func(address netip.AddrPort, _ []facts.Connect) bool {
		isEndpoint := slices.Contains(v.APIServers.Endpoints, address)
		return !hasAddress(v.APIPath.Dials, address) && address != v.APIServers.Service && (!isEndpoint || !lastDial(v, address).Reached)
	})
	return slices.SortedFunc(maps.Keys(connects), netip.AddrPort.Compare), connects
}

func isPods(c facts.Connect) bool { return c.PodDirUID != "" }

// hostIsAffected reports whether the agent's own dials show a fault at the address or behind it.
func hostIsAffected(v *rule.View, address netip.AddrPort, since time.Time) bool {
	dial := lastDial(v, address)
	return (!dial.At.Before(since) && !dial.Outcome.Connects()) ||
		(!slices.Contains(v.APIServers.Endpoints, address) && len(directDialsSince(v, since).failing) > 0)
}

// nodesHanging reports whether the hanging connects are the node's problem. Those of pods count only if the host is
// affected too, since a pod can break its own network.
func nodesHanging(v *rule.View, address netip.AddrPort, connects []facts.Connect) (connectStats, bool) {
	if host := hangingOf(slices.DeleteFunc(slices.Clone(connects), isPods)); host.isHarmful(v.Now) || host.hasSureCause(v, address) {
		return hangingOf(slices.DeleteFunc(slices.Clone(connects), func(c facts.Connect) bool { return c.Began.Before(host.failed[0].Began) })), true
	}
	all := hangingOf(connects)
	return all, all.isHarmful(v.Now) && hostIsAffected(v, address, all.failed[0].Began)
}

func podsOf(v *rule.View, connects []facts.Connect) (pods []*facts.Pod) {
	for _, c := range connects {
		if pod := v.PodByDirUID[c.PodDirUID]; isPods(c) && pod != nil && !slices.Contains(pods, pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *facts.Pod) int { return a.Compare(b.PodRef) })
	return pods
}

// podsConnects makes a rule for the connects that fail only from inside a pod's own network namespace.
func podsConnects(fails func(facts.Connect) bool) func(*rule.View) []rule.Finding {
	return func(v *rule.View) (findings []rule.Finding) {
		addresses, connects := connectsByAddress(v)
		for _, address := range addresses {
			if _, isNodes := nodesHanging(v, address, connects[address]); isNodes {
				continue
			}
			for _, pod := range podsOf(v, statsOf(connects[address], fails).failed) {
				own := statsOf(slices.DeleteFunc(slices.Clone(connects[address]), func(c facts.Connect) bool { return c.PodDirUID != pod.DirUID }), fails)
				since := own.failed[0].Began
				if !own.isHarmful(v.Now) || hostIsAffected(v, address, since) || pod.State == facts.PodLeaving {
					continue
				}
				to := roleOf(v, address) + " " + address.String()
				brief := rule.Brief{Cause: "from inside the pod, " + own.count(to), Verdict: "The node itself connects there."}
				what := own.describe(to) + " " + brief.Verdict
				findings = append(findings, rule.Finding{
					Names: rule.Names{Server: address.String()}, Subject: pod.UID + " " + address.String(), Owner: rule.OwnerWorkload, EventsOnly: true, Since: since, Processes: own.processes(),
					// To be sure, the node must have connected lately, and the pod must have failed after any outage.
					Tentative: lastDial(v, address).At.Before(since.Add(-directDialPause)) || !own.goesOnAfter(v.LastOutage()),
					Summary:   fmt.Sprintf("from inside pod %s, %s", pod, what),
					Brief:     brief,
					Pods:      []rule.AffectedPod{{PodRef: pod.PodRef, Summary: "from inside this pod, " + what, Brief: brief}},
					Next:      "if a NetworkPolicy is at work, allow egress to the apiservers' own addresses (" + listEndpoints + ").", Command: listEndpoints,
					Then: "If there is none, check the CNI on this node.",
				})
			}
		}
		return findings
	}
}

// processes returns the processes that made a failed connect, and only the latest of each name.
func (t connectStats) processes() (processes []facts.Process) {
	for _, c := range slices.Backward(t.failed) {
		if !slices.ContainsFunc(processes, func(p facts.Process) bool { return p.Name == c.Process.Name }) {
			processes = append(processes, c.Process)
		}
	}
	return processes
}

const listEndpoints = "kubectl get endpoints kubernetes --namespace default"
