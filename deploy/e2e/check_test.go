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

// check runs nodesleuth check on the worker, with no credentials, until it gives this reason first, with all the parts.
func (n *node) check(reason diagnose.Reason, parts ...string) {
	n.t.Helper()
	n.checkWith(nil, reason, parts...)
}

// checkWithAPI is check for the reasons that only the API can show.
func (n *node) checkWithAPI(reason diagnose.Reason, parts ...string) {
	n.t.Helper()
	kubeconfig, err := n.cluster.Kubeconfig("check-"+n.Name, "system:masters")
	must(n.t, err)
	n.checkWith([]string{"--kubeconfig", kubeconfig}, reason, parts...)
}

func (n *node) checkWith(flags []string, reason diagnose.Reason, parts ...string) {
	n.t.Helper()
	await(n.t, func(ctx context.Context) error {
		out, err := n.Run(ctx, append([]string{agentBinary, "check", "--output=json"}, flags...)...)
		var seen api.Node
		if statusOf(err) != 1 || json.Unmarshal([]byte(out), &seen) != nil || len(seen.Findings) == 0 || seen.Findings[0].Reason != reason {
			return errors.Join(err, fmt.Errorf("check does not give %s first, with exit status 1: %s", reason, out))
		}
		first := seen.Findings[0]
		err = mentions(strings.Join(slices.Concat([]string{first.Message}, first.Pods, first.Evidence, first.SafeSteps), "\n"), parts...)
		if err == nil {
			n.t.Logf("check: %s: %s", reason, first.Message)
		}
		return err
	})
}

// statusOf gives -1 for a command that did not run.
func statusOf(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		return -1
	}
	return 0
}

// wantCleanChecks runs check on a healthy worker: on the host, in the agent's pod, and without root.
func (n *node) wantCleanChecks(volumeParts ...string) {
	n.t.Helper()
	want := func(status int, run func(context.Context) (string, error), parts ...string) {
		n.t.Helper()
		await(n.t, func(ctx context.Context) error {
			out, err := run(ctx)
			if statusOf(err) != status {
				return errors.Join(err, fmt.Errorf("want exit status %d: %s", status, out))
			}
			n.t.Log(out)
			must(n.t, mentions(out, parts...))
			return nil
		})
	}
	want(0, func(ctx context.Context) (string, error) { return n.Run(ctx, agentBinary, "check") },
		append(volumeParts, "No problem found on "+n.Name, "Not checked", "VolumeNotAttached", "--kubeconfig")...)
	agent, err := n.AwaitAgent(n.t.Context())
	must(n.t, err)
	want(0, func(ctx context.Context) (string, error) {
		return n.cluster.Kubectl(ctx, "exec", "--namespace=nodesleuth", agent.Name, "--", "/usr/local/bin/nodesleuth", "check")
	}, append(volumeParts, "No problem found on "+n.Name+".")...)
	want(2, func(ctx context.Context) (string, error) {
		// Only root may enter the directory that it was built in.
		return n.Run(ctx, "sh", "-c", `exec setpriv --reuid=1234 --clear-groups /proc/self/fd/3 check 3<"$0"`, agentBinary)
	}, "Cannot tell whether", "run it as root")
}
