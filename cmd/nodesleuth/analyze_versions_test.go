package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

func TestOnlyALogThatMayBeOf117GetsItsAdvice(t *testing.T) {
	const (
		refusal = `error processing PVC shop/db: failed to fetch PVC from API server: persistentvolumeclaims "db" is forbidden: User "system:node:n1" cannot get ` +
			`resource "persistentvolumeclaims" in API group "" in the namespace "shop": no relationship found between node 'n1' and this object`
		header = "E0301 10:0%d:01.000001       7 desired_state_of_world_populator.go:302] %s\n"
	)
	for message, want := range map[string]bool{
		`Error processing volume "data" for pod "db-0_shop(0c4b1d2e-0000-4000-8000-000000000001)": ` + refusal: true,
		fmt.Sprintf(`"Error processing volume" err=%q pod="shop/db-0" volumeName="data"`, refusal):             false,
	} {
		var log strings.Builder
		for minute := range 3 {
			fmt.Fprintf(&log, header, minute, message)
		}
		report := analyzeJSON(t, strings.NewReader(log.String()))
		if !slices.Equal(reasonsIn(report), []diagnose.Reason{"NodeAuthorizerLag"}) {
			t.Fatalf("got %v for %s", reasonsIn(report), message)
		}
		if steps := report.Findings[0].SafeSteps; strings.Contains(strings.Join(steps, " "), "1.17") != want {
			t.Errorf("got %q for %s", steps, message)
		}
	}
}
