//go:build root && long

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/fault"
	"github.com/nodesleuth/nodesleuth/deploy/lab/prometheus"
)

const agentsMetrics = "127.0.0.1:20262"

// The agent has no route to any apiserver, for longer than a wedged one is given.
func TestAnOutagePagesAndLeavesTheAgentAlive(t *testing.T) {
	const reason = "APIServerConnectTimeout"
	n, ctx := newWorker(t, bare, "watched"), t.Context()
	must(t, prometheus.Install(ctx, os.Stdout))
	// Without SYSLOG, the dashboard has a failing probe to show.
	n.spawnAgent(slices.Concat([]string{"setpriv", "--bounding-set=-all,+sys_ptrace,+bpf,+perfmon,+dac_read_search"}, n.agentArgs("watched", "system:masters"))...)
	n.awaitHealthy()
	rules, err := filepath.Abs("../monitoring/alerts.yaml")
	must(t, err)
	server, err := prometheus.Start(ctx, n.Worker, agentsMetrics, rules)
	must(t, err)
	awaitSeries := func(expressions ...string) {
		t.Helper()
		for _, expression := range expressions {
			await(t, func(ctx context.Context) error {
				samples, err := server.Query(ctx, expression)
				if err == nil && len(samples) == 0 {
					return fmt.Errorf("no series for %s", expression)
				}
				return err
			})
		}
	}
	awaitSeries(`max(nodesleuth_findings) == 0`, `nodesleuth_reporting_up == 1`, `node_condition:nodesleuth_problem:max == 0`)

	undo, err := fault.CutOff(ctx, n.Worker)
	must(t, err)
	began := time.Now()
	awaitSeries(`nodesleuth_condition{condition="APIServerProblem", status="true"} == 1`)
	var alert prometheus.Alert
	await(t, func(ctx context.Context) error {
		must(t, n.ProbeLiveness(t.Context(), agentsMetrics))
		alerts, err := alertsOf(ctx, server)
		if len(alerts) != 1 || time.Since(began) < 200*time.Second {
			return errors.Join(err, fmt.Errorf("the alerts are %+v", alerts))
		}
		alert = alerts[0]
		return nil
	})
	t.Logf("after %.0f s: %+v", time.Since(began).Seconds(), alert)
	must(t, mentions(fmt.Sprint(alert), "firing", "NodesleuthNodeProblem", "APIServerProblem on watched", string(reason)+" (owner: network)"))
	awaitSeries(
		`nodesleuth_reporting_up == 0`,
		`nodesleuth_log_lines_total > 0`,
		`process_open_fds and process_resident_memory_bytes and go_goroutines`,
		`nodesleuth_probe_lag_seconds{probe="pods"} > 60`,
		`nodesleuth_probe_lag_seconds{probe="kubeletLog"} < 60`,
		`nodesleuth_api_requests_total{code="none"} > 0`,
		`nodesleuth_apiserver_retransmits_total{address="`+cluster.LoadBalancer+`"} > 0`,
		`nodesleuth_apiserver_connects_total{address="`+cluster.LoadBalancer+`", origin="host", outcome="timeout"} > 0`,
		`nodesleuth_apiserver_connects_total{address="`+cluster.LoadBalancer+`", origin="agent", outcome="timeout"} > 0`,
	)
	awaitSeries(dashboardQueries(t)...)
	awaitSeries(selectorsOfRules(t, server)...)

	must(t, undo(ctx))
	awaitSeries(`nodesleuth_reporting_up == 1`, `absent(ALERTS)`, `nodesleuth_apiserver_connect_duration_seconds_sum > 0`)
}

func alertsOf(ctx context.Context, server prometheus.Server) (alerts []prometheus.Alert, err error) {
	rules, err := server.Rules(ctx)
	for _, rule := range rules {
		alerts = append(alerts, rule.Alerts...)
	}
	return alerts, err
}

// dashboardQueries returns the dashboard's queries, with the variables filled in as Grafana does.
func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	content, err := os.ReadFile("../monitoring/dashboard.json")
	must(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal(content, &dashboard))
	variables := strings.NewReplacer("$node", "watched", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := variables.Replace(target.Expr)
			if strings.Contains(query, "nodesleuth_dropped_total") { // Nothing has been dropped.
				query = strings.Replace(query, "> 0", "== 0", 1)
			}
			queries = append(queries, query)
		}
	}
	if want := strings.Count(string(content), `"expr"`); len(queries) != want || want == 0 {
		t.Fatalf("found %d of the dashboard's %d queries", len(queries), want)
	}
	return queries
}

// selectorsOfRules requires that each rule has run, and returns their selectors for the agent's metrics. The lab has no kube-state-metrics.
func selectorsOfRules(t *testing.T, server prometheus.Server) (selectors []string) {
	t.Helper()
	rules, err := server.Rules(t.Context())
	must(t, err)
	selector := regexp.MustCompile(`(?:^|[ (])((?:nodesleuth_\w+|up\b)(?:\{.*?\})?)`)
	for _, rule := range rules {
		if rule.Health != "ok" {
			t.Errorf("%s is %s: %s", rule.Name, rule.Health, rule.LastError)
		}
		for _, match := range selector.FindAllStringSubmatch(rule.Query, -1) {
			selectors = append(selectors, match[1])
		}
	}
	if len(selectors) == 0 {
		t.Fatalf("no selector is in %+v", rules)
	}
	return selectors
}

// A pipe with no writer stands in for an attribute in sysfs whose read never returns.
func TestAWedgedAgentIsNotAlive(t *testing.T) {
	n := newWorker(t, bare, "wedged")
	run := func(script string) {
		t.Helper()
		_, err := n.Run(context.WithoutCancel(t.Context()), "sh", "-ec", script)
		must(t, err)
	}
	n.spawnAgent(n.agentArgs("wedged", "system:masters")...)
	n.awaitHealthy()
	must(t, n.ProbeLiveness(t.Context(), agentsMetrics))

	run("mount -t tmpfs tmpfs /sys/bus; cd /sys/bus; mkdir -p hung/devices/0; mkfifo hung/devices/0/name; mv hung rbd")
	release := sync.OnceFunc(func() { run("cd /sys/bus; mv rbd hung; : <>hung/devices/0/name") })
	defer release()
	began := time.Now()
	await(t, func(ctx context.Context) error {
		return mentions(fmt.Sprint(n.ProbeLiveness(ctx, agentsMetrics)), "503")
	})
	t.Logf("not alive after %.0f s", time.Since(began).Seconds())

	release()
	await(t, func(ctx context.Context) error { return n.ProbeLiveness(ctx, agentsMetrics) })
}
