package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Every node would pay for them in memory.
func TestTheAgentHasNoneOfThePluginsTypes(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../nodesleuth").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"k8s.io/api/apps/v1", "k8s.io/api/batch/v1", "k8s.io/api/policy/v1", "github.com/nodesleuth/nodesleuth/agent/cluster"} {
		if slices.Contains(strings.Fields(string(out)), name) {
			t.Errorf("nodesleuth imports %s", name)
		}
	}
}
