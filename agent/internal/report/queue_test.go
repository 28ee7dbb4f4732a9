package report

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// A noise gives the findings of a pass, by its number.
type noise func(pass int) []diagnose.Finding

// noises each keep the namespace loud busy.
func noises(c *cluster) map[string]noise {
	flood, attacher, lag := c.typos("loud", 0, 200), c.finding("VolumeNotAttached", "disk.csi"), c.lagOf()
	with := func(f diagnose.Finding, pods []diagnose.AffectedPod) []diagnose.Finding {
		f.Pods = pods
		return []diagnose.Finding{f}
	}
	return map[string]noise{
		"a flood":               func(int) []diagnose.Finding { return flood },
		"new pods at each pass": func(pass int) []diagnose.Finding { return c.typos("loud", 5*pass, 50) },
		"a steady trickle":      func(pass int) []diagnose.Finding { return c.typos("loud", pass, 2) },
		"a shared cause":        func(pass int) []diagnose.Finding { return with(attacher, podsIn("loud", 5*pass, 100)) },
		"a lag":                 func(pass int) []diagnose.Finding { return with(lag, podsIn("loud", pass, 30)) },
		"a trickle in a lag":    func(pass int) []diagnose.Finding { return with(lag, podsIn("loud", pass, 2)) },
		"three floods and a lag": func(int) []diagnose.Finding {
			return slices.Concat(with(lag, nil), flood[:50], c.typos("second", 0, 50), c.typos("third", 0, 50))
		},
		"a flapping cause": func(pass int) []diagnose.Finding {
			if pass%5 > 1 {
				return nil
			}
			return with(c.finding("FilesystemReadOnly", "sda"), podsIn("loud", pass/5*20, 20))
		},
		"a flapping path to the apiserver": func(pass int) []diagnose.Finding {
			if pass%8 > 4 {
				return nil
			}
			f := c.finding("APIServerConnectTimeout", "lb")
			f.Since = f.Since.Add(-time.Minute)
			return with(f, podsIn("loud", pass/8*20, 20))
		},
	}
}

// A rule takes up to 20 of the 30 s, so the Event must go out in the pass that announces it.
func TestAQuietNamespaceAndANewCauseAreReportedAtOnce(t *testing.T) {
	for name := range noises(newCluster(t)) {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.pass(tick)
			noise := noises(c)[name]
			for pass := range tenMinutes {
				findings := noise(pass)
				if pass%37 != 20 {
					c.pass(tick, findings...)
					continue
				}
				pod := podsIn(fmt.Sprint("quiet", pass), 0, 1)
				latest := c.finding("MountStale", fmt.Sprint("volume-", pass, "."))
				switch {
				case pass%2 == 0:
					latest = c.typos(pod[0].Namespace, 0, 1)[0]
				case len(findings) == 1: // It is the last of the loud namespace's finding.
					latest, findings = findings[0], nil
					latest.Pods = append(latest.Pods, pod...)
				default:
					latest.Pods = pod
				}
				c.pass(tick, append(findings, latest)...)
				if c.wantWarned(latest.Reason, pod...); latest.Reason == "MountStale" {
					c.event(latest.Reason, latest.Subject)
				}
			}
		})
	}
}

func TestTheFirstWarningOfACauseNeverWaits(t *testing.T) {
	c := newCluster(t)
	findings := []diagnose.Finding{c.lagOf()}
	for i := range 2 * strainedLimits.burst {
		findings = append(findings, c.finding("MountHung", fmt.Sprint("volume-", i, ".")))
		c.pass(tick, findings...)
		c.event("MountHung", findings[i+1].Subject)
	}
}

func TestEveryPodBehindADeadAttacherIsWarnedAndThenResolved(t *testing.T) {
	for name, test := range map[string]struct {
		before func(*cluster)
		flood  int
	}{
		"on a quiet node":                  {},
		"beside its own namespace's flood": {flood: 50},
		"after a lag that spent its budget": {before: func(c *cluster) {
			lag := c.lagOf()
			lag.Pods = podsIn("shop", 100, 50)
			c.pass(5*time.Minute, lag)
		}},
		"after a flapping fault": {before: func(c *cluster) {
			for range 30 {
				c.pass(2*tick, c.finding("FilesystemReadOnly", "sda", "a", "b", "c", "d", "e"))
				c.pass(3 * tick)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			if c.pass(tick); test.before != nil {
				test.before(c)
			}
			others := c.typos("shop", 100, test.flood)
			c.pass(32*time.Second, others...) // The rule's own time.
			attacher := c.finding("VolumeNotAttached", "disk.csi")
			attacher.Pods = podsIn("shop", 0, 30)
			c.pass(3*tick, append(others, attacher)...)
			c.wantWarned(attacher.Reason, attacher.Pods...)
			c.pass(clearAfter+2*tick, others...)
			c.wantWarned(reasonResolved, attacher.Pods...)
		})
	}
}

func TestBusyNamespacesAlternateUntilEveryPodIsWarned(t *testing.T) {
	c := newCluster(t)
	c.pass(tick)
	findings := slices.Concat(c.typos("a", 0, 50), c.typos("b", 0, 40))
	c.pass(5*time.Minute, findings...)
	warned := map[string]int{}
	for _, event := range c.events {
		warned[event.Namespace]++
	}
	if warned["a"] < 20 || warned["a"]-warned["b"] > 1 || warned["b"]-warned["a"] > 1 {
		t.Errorf("got %v", warned)
	}
	c.pass(90*time.Minute, findings...)
	for _, f := range findings {
		c.wantWarned(f.Reason, f.Pods...)
		if age := c.now.Sub(c.eventOn(f.Pods[0].Name, f.Reason).LastTimestamp.Time); age >= eventLifetime {
			t.Fatalf("the Warning on %s is %v old, and has expired", f.Pods[0].Name, age)
		}
	}
}

func TestOneNamespacesErrorsHoldUpNoOther(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		c := newCluster(t)
		c.pass(tick)
		c.refuse = func(r *http.Request) int {
			if strings.Contains(r.URL.Path, "/loud/") {
				return status
			}
			return 0
		}
		flood := c.typos("loud", 0, 50)
		if c.pass(5*time.Minute, flood...); c.requests > 25 {
			t.Errorf("%d requests met %d", c.requests, status)
		}
		for i := range 5 {
			quiet := c.typos(fmt.Sprint("quiet", i), 0, 1)[0]
			flood = append(flood, quiet)
			c.pass(tick, flood...)
			c.wantWarned(quiet.Reason, quiet.Pods...)
		}
	}
}

func TestAFloodThatEndsDropsNoOtherNamespacesResolved(t *testing.T) {
	c := newCluster(t)
	quiet := c.typos("quiet", 0, 1)
	c.pass(time.Minute, append(quiet, c.typos("loud", 0, 2*maxEnded)...)...)
	c.pass(time.Minute)
	c.wantWarned(reasonResolved, quiet[0].Pods...)
}

func TestAFindingWithAnUnknownOwnerPutsNothingOnTheNode(t *testing.T) {
	c := newCluster(t)
	f := c.finding("VolumeMountFailed", "uid-db", "db")
	f.Owner = diagnose.OwnerUnknown
	c.pass(5*time.Minute, f)
	c.wantCondition(diagnose.VolumeMountProblem, healthy, start)
	c.pass(time.Minute)
	c.wantEvents("db VolumeMountFailed x1", "db Resolved x1")
}
