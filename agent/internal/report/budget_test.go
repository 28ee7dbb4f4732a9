package report

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

const (
	tenMinutes = int(10 * time.Minute / tick)
	// mostInTenMinutes leaves room in 6 a minute for the watches, 3, the checks of the pods' watch, 4, and lookups, 6.
	mostInTenMinutes = 60 - 3 - 4 - 6
)

// tally counts the requests of each pass, with the reviews of five apiservers.
type tally struct {
	*cluster
	totals  []int
	reviews int
}

// lag asks for reviews at the probe's greatest pace, of two a minute.
func (c *tally) lag(finding diagnose.Finding, others ...diagnose.Finding) {
	for due := 5 * (1 + 4*len(c.totals)/tenMinutes); c.reviews < due && c.reporter.budget.AllowReview(c.now); c.reviews++ {
		c.requests++
	}
	c.step(append(others, finding)...)
}

func (c *tally) step(findings ...diagnose.Finding) {
	c.pass(tick, findings...)
	c.totals = append(c.totals, c.requests)
}

func (c *tally) wantWithinTheLimit() {
	c.t.Helper()
	most := c.totals[tenMinutes-1]
	for i, total := range c.totals[tenMinutes:] {
		most = max(most, total-c.totals[i])
	}
	if c.t.Logf("the worst 10 minutes took %d requests", most); most > mostInTenMinutes {
		c.t.Errorf("that is over %d", mostInTenMinutes)
	}
}

func newTally(t *testing.T) *tally {
	t.Helper()
	c := newCluster(t)
	c.pass(time.Minute)
	c.requests = 0
	return &tally{cluster: c}
}

// namespacesOfVictims give the namespace of each pod by its number.
var namespacesOfVictims = map[string]func(int) string{
	"one namespace":        func(int) string { return "shop" },
	"a namespace for each": func(i int) string { return fmt.Sprint("client-", i) },
}

// The worst of a lagging authorizer: five apiservers, a new victim at each pass, and a tenant's flood beside it.
func TestALagOnABusyNodeTakesSixRequestsAMinute(t *testing.T) {
	for name, namespace := range namespacesOfVictims {
		t.Run(name, func(t *testing.T) {
			c := newTally(t)
			lag, flood := c.lagOf(), c.typos("loud", 0, 50)
			for i := range 2 * tenMinutes {
				lag.Summary = fmt.Sprint(i, " pods wait.")
				lag.Pods = append(lag.Pods, podsIn(namespace(i), i, 1)...)
				if c.lag(lag, flood...); i == 0 {
					c.event(lag.Reason, "pods wait")
				}
			}
			c.wantCondition(diagnose.KubeletAuthProblem, "True/NodeAuthorizerLag", lag.Since.Add(time.Minute))
			if c.wantWithinTheLimit(); c.reviews < 20 || len(c.events) < 12 {
				t.Errorf("only %d reviews and %d Events", c.reviews, len(c.events))
			}
		})
	}
}

// Each episode has new victims, and ends, which takes twice the Events.
func TestALagThatComesAndGoesTakesSixRequestsAMinute(t *testing.T) {
	for name, namespace := range namespacesOfVictims {
		for _, times := range [][2]time.Duration{{40 * time.Second, time.Minute}, {64 * time.Second, 12 * time.Second}, {2 * time.Minute, time.Minute}, {8 * time.Minute, time.Minute}} {
			lasts, gap := times[0], times[1]
			t.Run(fmt.Sprint(name, ", ", lasts), func(t *testing.T) {
				c := newTally(t)
				for c.now.Sub(start) < 40*time.Minute {
					lag := c.lagOf()
					for i := range 12 {
						lag.Pods = append(lag.Pods, podsIn(namespace(len(c.totals)+i), len(c.totals)+i, 1)...)
					}
					for range lasts / tick {
						c.lag(lag)
					}
					if lasts > time.Minute {
						c.wantCondition(diagnose.KubeletAuthProblem, "True/NodeAuthorizerLag", lag.Since.Add(time.Minute))
					}
					for range gap / tick {
						c.step()
					}
				}
				c.wantWithinTheLimit()
			})
		}
	}
}

func TestA429TightensTheLimitForEveryCause(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute)
	attacher := c.finding("VolumeNotAttached", "disk.csi")
	attacher.Pods = podsIn("shop", 0, 100)
	c.refuse = func(*http.Request) int { return http.StatusTooManyRequests }
	c.pass(tick, attacher)
	c.refuse, c.requests = nil, 0
	if c.pass(strainMemory, attacher); c.requests > strainedLimits.burst {
		t.Errorf("%d requests followed a 429", c.requests)
	}
	c.pass(time.Minute, attacher)
	c.wantWarned(attacher.Reason, attacher.Pods...)
}

func TestWritesBackOffOn429AndThenLand(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute)
	c.requests = 0
	c.refuse = func(*http.Request) int { return http.StatusTooManyRequests }
	lag := c.finding("NodeAuthorizerLag", "", "db")
	if c.pass(10*time.Minute, lag); c.requests > 28 {
		t.Errorf("%d requests in 10 minutes of 429", c.requests)
	}
	c.refuse = nil
	c.pass(maxThrottled*3/2+tick, lag)
	if got := c.condition(diagnose.KubeletAuthProblem); got.Status != corev1.ConditionTrue {
		t.Errorf("afterwards, got %+v", got)
	}
	c.wantEvents("n1 NodeAuthorizerLag x1", "db NodeAuthorizerLag x1")
}
