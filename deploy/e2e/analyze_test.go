//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// analyze feeds the kubelet's journal to nodesleuth analyze, until that gives the reason first
// and its message, pods, evidence or steps have the parts. The kubelet may log later than the agent reports.
func (n *node) analyze(reason diagnose.Reason, parts ...string) {
	n.t.Helper()
	var journal string
	run := func(ctx context.Context, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, agentBinary, append([]string{"analyze"}, args...)...)
		var stderr strings.Builder
		cmd.Stdin, cmd.Stderr = strings.NewReader(journal), &stderr
		out, err := cmd.Output()
		if cmd.ProcessState.ExitCode() != 1 {
			return nil, errors.Join(err, fmt.Errorf("analyze did not exit with 1: %s%s", out, &stderr))
		}
		return out, nil
	}
	await(n.t, func(ctx context.Context) (err error) {
		if journal, err = n.Run(ctx, "journalctl", "--unit=kubelet", "--all"); err != nil {
			return err
		}
		out, err := run(ctx, "--output=json")
		if err != nil {
			return err
		}
		var page struct{ Findings []api.Finding }
		if err := json.Unmarshal(out, &page); err != nil || len(page.Findings) == 0 || page.Findings[0].Reason != reason {
			return errors.Join(err, fmt.Errorf("analyze does not give %s first: %s", reason, out))
		}
		f := page.Findings[0]
		return mentions(strings.Join(slices.Concat([]string{f.Message}, f.Pods, f.Evidence, f.SafeSteps), "\n"), parts...)
	})
	text, err := run(n.t.Context())
	must(n.t, err)
	must(n.t, mentions(string(text), string(reason)+": "))
	n.t.Logf("nodesleuth analyze:\n%s", text)
}
