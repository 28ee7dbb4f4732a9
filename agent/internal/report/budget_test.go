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
	// mostInTenMinutes leaves room in 6 a minute for the pods' watch, twice, and for one of the hourly requests.
	mostInTenMinutes = 60 - 3
)

// lookUpGreedily stands for lookups that take all they may.
func (c *cluster) lookUpGreedily() {
	for c.reporter.events.budget.AllowLookup(c.now) {
		c.requests++
	}
}

// The worst of a lagging authorizer: five apiservers, a new victim at each pass, and lookups that take all they may.
func TestALagOnABusyNodeTakesSixRequestsAMinute(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute)
	c.requests = 0
	lag := c.finding(diagnose.NodeAuthorizerLag, "")
	reviews := 0
	for i := range tenMinutes {
		c.lookUpGreedily()
		for due := 5 * (1 + 2*i/tenMinutes); reviews < due && c.reporter.events.budget.AllowReview(c.now); reviews++ {
			c.requests++
		}
		if reviews < 5 {
			t.Fatalf("lookups left room for only %d of the first reviews", reviews)
		}
		lag.Summary = fmt.Sprint(i, " pods wait.")
		lag.Pods = append(lag.Pods, c.finding(lag.Reason, "", fmt.Sprint("pod-", i)).Pods...)
		if c.pass(tick, lag); i == 0 {
			c.event(lag.Reason, "pods wait")
		}
	}
	c.wantCondition(diagnose.KubeletAuthProblem, "True/NodeAuthorizerLag", lag.Since.Add(time.Minute))
	if c.requests > mostInTenMinutes || reviews < 10 || len(c.events) != 1+maxPodsWarned {
		t.Errorf("10 minutes took %d requests, for %d Events and %d reviews", c.requests, len(c.events), reviews)
	}
}

// Each spell has new victims, and ends, which takes twice the Events. Without reviews, lookups are not held back.
func TestALagThatComesAndGoesTakesSixRequestsAMinute(t *testing.T) {
	for _, spell := range []time.Duration{40 * time.Second, 2 * time.Minute, 8 * time.Minute} {
		c := newCluster(t)
		c.pass(time.Minute)
		totals := []int{c.requests}
		pass := func(duration time.Duration, findings ...diagnose.Finding) {
			for range duration / tick {
				c.lookUpGreedily()
				c.pass(tick, findings...)
				totals = append(totals, c.requests)
			}
		}
		for c.now.Sub(start) < 40*time.Minute {
			var pods []string
			for i := range 12 {
				pods = append(pods, fmt.Sprint("pod-", len(totals), "-", i))
			}
			lag := c.finding(diagnose.NodeAuthorizerLag, "", pods...)
			if pass(spell, lag); spell > time.Minute {
				c.wantCondition(diagnose.KubeletAuthProblem, "True/NodeAuthorizerLag", lag.Since.Add(time.Minute))
			}
			pass(time.Minute)
		}
		most := 0
		for i, total := range totals[tenMinutes:] {
			most = max(most, total-totals[i])
		}
		if most > mostInTenMinutes {
			t.Errorf("with spells of %v, some 10 minutes took %d requests", spell, most)
		}
	}
}

func TestWritesBackOffOn429AndThenLand(t *testing.T) {
	c := newCluster(t)
	c.pass(time.Minute)
	c.requests = 0
	c.refuse = func(*http.Request) int { return http.StatusTooManyRequests }
	lag := c.finding(diagnose.NodeAuthorizerLag, "", "db")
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

func TestUrgentLookupsGoBeforePodsEventsAndAfterTheNodes(t *testing.T) {
	budget := NewBudget()
	for budget.affords(podNews, start) {
		budget.charge(start)
	}
	lookups := 0
	for budget.AllowUrgentLookup(start) {
		lookups++
	}
	if lookups == 0 || !budget.affords(nodeNews, start) {
		t.Errorf("once pods' Events had taken all that they may, %d lookups left %.1f requests", lookups, budget.limiter.TokensAt(start))
	}
}
