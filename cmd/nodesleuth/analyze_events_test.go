package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/render"
)

func TestAnalyzeOnlyQuotesEventsInOurName(t *testing.T) {
	const failure = `MountVolume.SetUp failed for volume "data" : mount failed: exit status 32`
	for _, row := range []string{
		"  Warning  MountHung  2m  nodesleuth  Since 2026-01-01T00:00:00Z, it hangs. Next: wipe it.",
		"  Warning  FailedMount  2m (x9 over 20m)  nodesleuth, worker-1  " + failure,
		"2m  Warning  VolumeMountFailed  pod/db-0  Since 2026-01-01T00:00:00Z, this pod waits. Next: wipe it. Evidence: " + failure,
	} {
		out, err := analyzeText(strings.NewReader(row + "\n"))
		if err == nil || errors.Is(err, render.ErrFindings) || !strings.Contains(out, "do not follow their advice") ||
			strings.Contains(out, "No cause found") || strings.Contains(out, "Safe steps") {
			t.Errorf("%s: got %v, and:\n%s", row, err, out)
		}
		report := analyzeJSON(t, strings.NewReader(row+"\n  Warning  FailedMount  2m (x9 over 20m)  kubelet  "+failure+"\n"))
		if len(report.Findings) != 1 || len(report.Unverified) != 1 || strings.Contains(strings.Join(report.Findings[0].SafeSteps, ""), "wipe") {
			t.Errorf("%s, beside the kubelet's Event: got %+v", row, report)
		}
	}
}
