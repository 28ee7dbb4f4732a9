package judge

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/state"
	"github.com/nodesleuth/nodesleuth/cmd/internal/gather"
)

func TestAReportHasOnlyTheStepsForTheClustersVersion(t *testing.T) {
	for cluster, want := range map[*version.Version]bool{nil: true, version.MajorMinor(1, 17): true, version.MajorMinor(1, 34): false} {
		report := newReport(gather.Basis{Version: cluster}, []state.Finding{newFinding(diagnose.NodeAuthorizerLag, "n1", now, "pods wait.")})
		if steps := report.Findings[0].SafeSteps; len(steps) == 0 || strings.Contains(strings.Join(steps, " "), "1.17") != want {
			t.Errorf("on %v, got %q", cluster, steps)
		}
	}
}
