//go:build root

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func pluginBinary() string { return filepath.Join(filepath.Dir(agentBinary), "kubectl-sleuth") }

// trySleuth runs the built plugin on the control plane's host. With the status 2, the output is the error.
// A busy machine needs longer to reach an agent than the default allows; args can override that.
func (n *node) trySleuth(args ...string) (output string, status int) {
	output, err := n.cluster.Control.Run(n.t.Context(), slices.Concat([]string{pluginBinary(), "--agent-timeout=1m"}, args)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return output, 1
	} else if err != nil {
		return output + err.Error(), 2
	}
	return output, 0
}

// sleuth runs the built plugin as an administrator, logs its output, and requires the exit status.
func (n *node) sleuth(wantStatus int, args ...string) string {
	n.t.Helper()
	output, status := n.trySleuth(args...)
	n.t.Logf("$ kubectl sleuth %s\n%s", strings.Join(args, " "), output)
	if status != wantStatus {
		n.t.Fatalf("the exit status is %d, not %d", status, wantStatus)
	}
	return output
}

// sleuthJSON does not fail the test, so that it can be tried again.
func sleuthJSON[Report any](n *node, args ...string) (report Report, err error) {
	output, _ := n.trySleuth(append(args, "--output=json")...)
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		return report, fmt.Errorf("%w: %s", err, output)
	}
	return report, nil
}
