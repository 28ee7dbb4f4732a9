package monitoring

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	t.Parallel()
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") == "" {
		fmt.Printf("LEFT OUT: %s: install promtool, which is in Debian's package prometheus\n", t.Name())
		t.SkipNow()
	}
	if out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestTheRulesAreWellFormed(t *testing.T) {
	promtool(t, "check", "rules", "--lint-fatal", "alerts.yaml")
}

func TestEachAlert(t *testing.T) { promtool(t, "test", "rules", "alerts_test.yaml") }

// The nodes fail over five minutes, and recover over ten.
func TestOneCauseOn150NodesPagesOnce(t *testing.T) {
	rules, err := filepath.Abs("alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var test strings.Builder
	fmt.Fprintf(&test, `
rule_files: [%q]
evaluation_interval: 30s
tests:
  - interval: 1m
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{severity="critical"}[1h]))
        eval_time: 30m
        # Every evaluation from a minute after the first nodes, at 1m, until the last recover, at 25m.
        exp_samples: [{labels: '{alertname="NodesleuthFleetProblem"}', value: 46}]
    input_series:
`, rules)
	for node := range 150 {
		ill, well := 1+node%5, 16+node%10
		fmt.Fprintf(&test, "      - {series: 'nodesleuth_condition{node=\"%d\", condition=\"KubeletAuthProblem\", status=\"true\"}', values: %s}\n",
			node, strings.Repeat("0 ", ill)+strings.Repeat("1 ", well-ill)+"0x15")
	}
	path := filepath.Join(t.TempDir(), "fleet.yaml")
	if err := os.WriteFile(path, []byte(test.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "test", "rules", path)
}
