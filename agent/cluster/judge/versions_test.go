package judge

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/cluster"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

func TestAReportHasOnlyTheStepsForTheClustersVersion(t *testing.T) {
	for release, want := range map[*version.Version]bool{nil: true, version.MajorMinor(1, 17): true, version.MajorMinor(1, 34): false} {
		report := newReport(cluster.Basis{Version: release}, []api.Finding{newFinding(diagnose.NodeAuthorizerLag, "n1", now, "pods wait.")})
		if steps := report.Findings[0].SafeSteps; len(steps) == 0 || strings.Contains(strings.Join(steps, " "), "1.17") != want {
			t.Errorf("on %v, got %q", release, steps)
		}
	}
}
