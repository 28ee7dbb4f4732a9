package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	// shortHang is past the answer to a first resent SYN, and longHang is a finding by itself.
	shortHang, longHang = 2 * time.Second, 30 * time.Second
	// A floating IP that moves fails every connect, for less than spellLength. There and back again makes two spells.
	spellLength = 10 * time.Second
	minSpells   = 3
	// connectsQuiet ends a finding. A connect that still waits resends its SYN within synPause.
	connectsQuiet, synPause = 45 * time.Second, 70 * time.Second
	// The addresses are dialled within surveyWait of new trouble, and every surveyPause while it lasts.
	surveyWait, surveyPause = 20 * time.Second, 2 * time.Minute
)

// waited allows for a caller whose timer began just before its connect.
func waited(c facts.Connect) time.Duration { return c.Last.Sub(c.Began).Round(100 * time.Millisecond) }

func hasHung(c facts.Connect) bool { return c.Retransmits > 0 && waited(c) >= shortHang }

func isRejected(c facts.Connect) bool {
	return !hasHung(c) && (c.Outcome == facts.DialRefused || c.Outcome == facts.DialNoRoute)
}

// JudgeConnect says of one connect what the rules would: whether it hung or was turned away at once, and how long it took.
func JudgeConnect(c facts.Connect) (hung, rejected bool, took time.Duration) {
	return hasHung(c), isRejected(c), waited(c)
}

// A tally sums up some connects to one address.
type tally struct {
	// failed is in the order of their starts, and prompt were answered at once.
	failed, prompt []facts.Connect
	total          int
}

func hangingOf(connects []facts.Connect) tally { return tallyOf(connects, hasHung) }

func tallyOf(connects []facts.Connect, fails func(facts.Connect) bool) tally {
	var t tally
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

// isHarmful tells a fault that stays from one short break.
func (t tally) isHarmful(now time.Time) bool {
	if !slices.ContainsFunc(t.failed, func(c facts.Connect) bool {
		return now.Sub(c.Last) <= connectsQuiet || (c.Outcome == 0 && now.Sub(c.Last) <= synPause)
	}) {
		return false
	}
	spells, spellBegan := 0, time.Time{}
	for _, c := range t.failed {
		// The path was still failing this one when its first SYN was resent, a second in.
		othersWorked := hasHung(c) && t.worksBetween(spellBegan, c.Began.Add(time.Second))
		if othersWorked || c.Began.Sub(spellBegan) >= spellLength {
			spells, spellBegan = spells+1, c.Began
		}
	}
	return spells >= minSpells || t.longest() >= longHang
}

// goesOnAfter reports whether a connect has failed that began after a time.
func (t tally) goesOnAfter(at time.Time) bool { return t.failed[len(t.failed)-1].Began.After(at) }

func (t tally) worksBetween(from, to time.Time) bool {
	return slices.ContainsFunc(t.prompt, func(c facts.Connect) bool { return c.Last.After(from) && c.Began.Before(to) })
}

func (t tally) longest() time.Duration {
	return waited(slices.MaxFunc(t.failed, func(a, b facts.Connect) int { return cmp.Compare(waited(a), waited(b)) }))
}

// describe gives `3 of 9 connects to X hung, for up to 7 s. They were made by "curl" (pid 12).`
func (t tally) describe(to string) string {
	var failed int
	var who []string
	var named []string
	for _, c := range slices.Backward(t.failed) {
		if failed += c.Count; !slices.Contains(named, c.Process.Name) {
			named, who = append(named, c.Process.Name), append(who, nameProcess(c.Process))
		}
	}
	how := "hung, for up to " + nameDuration(t.longest())
	if !hasHung(t.failed[0]) {
		how = agree(failed, "was", "were") + " rejected"
	}
	return fmt.Sprintf("%d of %d %s to %s %s. %s made by %s.",
		failed, t.total, agree(t.total, "connect", "connects"), to, how, agree(failed, "It was", "They were"), list(who))
}

// connectsByAddress leaves out those that an outage explains, and those to an endpoint that the host has never reached.
func (v *view) connectsByAddress() (addresses []netip.AddrPort, connects map[netip.AddrPort][]facts.Connect) {
	connects = map[netip.AddrPort][]facts.Connect{}
	isExplained := v.outageExplains()
	for _, c := range v.APIPath.Connects {
		if !isExplained(c) {
			connects[c.Destination] = append(connects[c.Destination], c)
		}
	}
	maps.DeleteFunc(connects, func(address netip.AddrPort, _ []facts.Connect) bool {
		isEndpoint := slices.Contains(v.APIServers.Endpoints, address)
		return !hasAddress(v.APIPath.Dials, address) && address != v.APIServers.Service && (!isEndpoint || !v.lastDial(address).Reached)
	})
	return slices.SortedFunc(maps.Keys(connects), netip.AddrPort.Compare), connects
}

func isPods(c facts.Connect) bool { return c.PodDirUID != "" }

// hostSuffers reports whether the agent's own dials show a fault at the address or behind it.
func (v *view) hostSuffers(address netip.AddrPort, since time.Time) bool {
	dial := v.lastDial(address)
	return (!dial.At.Before(since) && !dial.Outcome.Connects()) ||
		(!slices.Contains(v.APIServers.Endpoints, address) && len(v.surveySince(since).failing) > 0)
}

// nodesHanging counts the pods' connects only if the host suffers too: a pod can break its own network.
func (v *view) nodesHanging(address netip.AddrPort, connects []facts.Connect) (tally, bool) {
	if host := hangingOf(slices.DeleteFunc(slices.Clone(connects), isPods)); host.isHarmful(v.now) {
		return hangingOf(slices.DeleteFunc(slices.Clone(connects), func(c facts.Connect) bool { return c.Began.Before(host.failed[0].Began) })), true
	}
	all := hangingOf(connects)
	return all, all.isHarmful(v.now) && v.hostSuffers(address, all.failed[0].Began)
}

func hangingConnects(v *view) (findings []Finding) {
	addresses, connects := v.connectsByAddress()
	for _, address := range addresses {
		hung, ok := v.nodesHanging(address, connects[address])
		if !ok {
			continue
		}
		since, to := hung.failed[0].Began, v.roleOf(address)+" "+address.String()
		f := Finding{Subject: "connects to " + address.String(), Since: since, EventsOnly: true, Summary: hung.describe(to), Next: partialPathAdvice}
		// The first word should name the hop.
		f.Tentative = v.now.Sub(since) < surveyWait && slices.ContainsFunc(v.APIServers.Endpoints, func(endpoint netip.AddrPort) bool {
			return v.lastDial(endpoint).At.Before(since)
		})
		// What ended with an outage is not worth a word of its own afterwards.
		f.Tentative = f.Tentative || !hung.goesOnAfter(v.lastOutage())
		f.Summary += routeSentence(v.lastDial(address).Route)
		if behind := v.surveySince(since); !slices.Contains(v.APIServers.Endpoints, address) && behind.clause() != "" {
			f.Summary += " Each address was tried afresh" + behind.clause() + "."
			f.Next = behind.connectAdvice(f.Next)
		}
		for _, pod := range v.podsOf(hung.failed) {
			f.Pods = append(f.Pods, AffectedPod{PodRef: pod.PodRef, Summary: "this pod's connects to " + to + " hang, as do others from its node. The pod is not at fault."})
		}
		findings = append(findings, f)
	}
	return findings
}

func (v *view) podsOf(connects []facts.Connect) (pods []*facts.Pod) {
	for _, c := range connects {
		if pod := v.podByDirUID[c.PodDirUID]; isPods(c) && pod != nil && !slices.Contains(pods, pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *facts.Pod) int { return comparePods(a.PodRef, b.PodRef) })
	return pods
}

// podsConnects makes a rule for the connects that fail only from inside a pod's own network namespace.
func podsConnects(fails func(facts.Connect) bool) func(*view) []Finding {
	return func(v *view) (findings []Finding) {
		addresses, connects := v.connectsByAddress()
		for _, address := range addresses {
			if _, isNodes := v.nodesHanging(address, connects[address]); isNodes {
				continue
			}
			for _, pod := range v.podsOf(tallyOf(connects[address], fails).failed) {
				own := tallyOf(slices.DeleteFunc(slices.Clone(connects[address]), func(c facts.Connect) bool { return c.PodDirUID != pod.DirUID }), fails)
				since := own.failed[0].Began
				if !own.isHarmful(v.now) || v.hostSuffers(address, since) || pod.Stage == facts.PodLeaving {
					continue
				}
				what := own.describe(v.roleOf(address)+" "+address.String()) + " The node itself connects there."
				findings = append(findings, Finding{
					Subject: pod.UID + " " + address.String(), Owner: OwnerWorkload, EventsOnly: true, Since: since,
					// The node has yet to be seen to connect, or the pod to fail since an outage.
					Tentative: v.lastDial(address).At.Before(since.Add(-surveyPause)) || !own.goesOnAfter(v.lastOutage()),
					Summary:   fmt.Sprintf("from inside pod %s, %s", pod, what),
					Pods:      []AffectedPod{{PodRef: pod.PodRef, Summary: "from inside this pod, " + what}},
					Next:      "a NetworkPolicy may be at work: allow egress to the apiservers' own addresses (kubectl get endpoints kubernetes). If there is none, check the CNI on this node.",
				})
			}
		}
		return findings
	}
}
