// Package prometheus runs Prometheus against an agent in the lab.
package prometheus

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"strconv"

	"github.com/nodesleuth/nodesleuth/deploy/lab/cluster"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
	"github.com/nodesleuth/nodesleuth/deploy/lab/install"
)

const port = 9090

// Install installs Prometheus and promtool, if the machine lacks them.
func Install(ctx context.Context, progress io.Writer) error {
	return install.Debian(ctx, []install.Package{{Name: "prometheus", Program: "promtool", Service: "prometheus"}}, progress)
}

// Server is a Prometheus server on a worker's loopback.
type Server struct{ host *host.Host }

// Start runs Prometheus. It scrapes the agent at one of the worker's addresses every two
// seconds, with the target labels that the rules need, and evaluates a file of rules.
func Start(ctx context.Context, w *cluster.Worker, agent, rulesPath string) (Server, error) {
	p, config := Server{w.Host}, w.Path("prometheus.yaml")
	err := host.WriteFile(config, fmt.Sprintf(`
global: {scrape_interval: 2s}
rule_files: [%q]
scrape_configs:
  - job_name: nodesleuth
    static_configs: [{targets: [%q], labels: {node: %q}}]
`, rulesPath, agent, w.Name))
	if err != nil {
		return p, err
	}
	server, err := w.Spawn("prometheus", "prometheus", "--config.file="+config,
		"--storage.tsdb.path="+w.Path("tsdb"), "--web.listen-address=127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		return p, err
	}
	return p, server.Await(ctx, func(ctx context.Context) error {
		_, err := p.Query(ctx, "up")
		return err
	})
}

// Sample is one series of a query's result.
type Sample struct {
	Labels map[string]string
	Value  float64
}

// Query evaluates an expression that gives an instant vector.
func (p Server) Query(ctx context.Context, expression string) ([]Sample, error) {
	answer, err := host.AskLoopback[struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage // A time, and a number in quotes.
			}
		}
	}](ctx, p.host, port, "/api/v1/query?query="+url.QueryEscape(expression))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", expression, err)
	}
	var samples []Sample
	for _, result := range answer.Data.Result {
		var number string
		if err := json.Unmarshal(result.Value[1], &number); err != nil {
			return nil, err
		}
		value, err := strconv.ParseFloat(number, 64)
		if err != nil {
			return nil, err
		}
		samples = append(samples, Sample{result.Metric, value})
	}
	return samples, nil
}

// Rule is the state of a recording or alerting rule.
type Rule struct {
	Name, Query string
	// Health is "ok" once the rule has been evaluated without an error.
	Health, LastError string
	Alerts            []Alert
}

// Alert is a pending or firing alert.
type Alert struct {
	State               string
	Labels, Annotations map[string]string
}

// Rules returns the rules of all groups.
func (p Server) Rules(ctx context.Context) ([]Rule, error) {
	answer, err := host.AskLoopback[struct {
		Data struct{ Groups []struct{ Rules []Rule } }
	}](ctx, p.host, port, "/api/v1/rules")
	var rules []Rule
	for _, group := range answer.Data.Groups {
		rules = append(rules, group.Rules...)
	}
	return rules, err
}
