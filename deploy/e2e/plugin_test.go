//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/state"
	"github.com/nodesleuth/nodesleuth/deploy/lab"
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

// pluginReport has some of the fields of each command's JSON, spelled here as docs/plugin.md gives them.
type pluginReport struct {
	Findings []state.Finding
	Unseen   []string
	Holders  []struct {
		Node    string
		Verdict state.Verdict
		Because []string
	}
	Causes []struct {
		Reason diagnose.Reason
		Nodes  []string
	}
	NotReady []string
}

func wantAllSeen(report pluginReport, err error) error {
	if len(report.Unseen) > 0 {
		return fmt.Errorf("could not see %q", report.Unseen)
	}
	return err
}

func minorOf(t *testing.T, release string) uint {
	t.Helper()
	parsed, err := utilversion.ParseGeneric(release)
	must(t, err)
	return parsed.Minor()
}

func (n *node) awaitVerdict(volume, on string, want state.Verdict, because ...string) {
	n.t.Helper()
	n.awaitVerdictFor(nil, volume, on, want, because...)
}

// awaitVerdictFor fails at once on a "released" that it does not wait for.
func (n *node) awaitVerdictFor(flags []string, volume, on string, want state.Verdict, because ...string) {
	n.t.Helper()
	await(n.t, func(context.Context) error {
		report, err := sleuthJSON[pluginReport](n, append([]string{"volume", volume}, flags...)...)
		for _, holder := range report.Holders {
			if holder.Node != on {
				continue
			}
			if holder.Verdict == state.Released && want != state.Released {
				n.t.Fatalf("%s is wrongly released: %+v", volume, holder)
			}
			if holder.Verdict == want && mentions(strings.Join(holder.Because, " "), because...) == nil {
				n.t.Logf("%s: %+v", volume, holder)
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%s is not %s on %s because of %q: %+v", volume, want, on, because, report.Holders))
	})
}

// It runs on the oldest version, whose APIs and port-forward differ most. The incidents' tests cover the current one.
func TestPluginVerdicts(t *testing.T) {
	cluster := current
	if *alsoOld {
		leaveOutIf(t, lab.Release{Version: oldVersion, Minor: 17}.Runnable())
		cluster = old
	}
	n, ctx := newNode(t, cluster, "verdicts"), t.Context()
	driver := n.startDriver()
	n.startPods(n.Pod("lazy", n.claimFrom(driver, "lazy", lab.ClaimOptions{})), n.BlockPod("raw", n.claimFrom(driver, "raw", lab.ClaimOptions{Block: true})))
	const lazy, raw = "pv-verdicts-lazy", "pv-verdicts-raw"
	n.awaitVerdict(lazy, n.Name, state.InUse, "verdicts/lazy")
	n.awaitVerdict(raw, n.Name, state.InUse, "verdicts/raw")
	must(t, driver.EvictAttacher(ctx, n.Name))
	n.kubectl("create", "poddisruptionbudget", "attacher", "--selector=app=csi-controller", "--max-unavailable=1", "--namespace", n.Name)

	// Both volumes keep a writer, while the kubelet lets go of them and the API forgets that they are in use.
	lazyDisk, err := driver.Disk("vol-verdicts-lazy")
	must(t, err)
	rawDisk, err := driver.Disk("vol-verdicts-raw")
	must(t, err)
	endLazy := n.hold("backup", "staged=$(findmnt --noheadings --output TARGET --source "+lazyDisk.Path+" | grep globalmount); exec 3>$staged/file; umount --lazy $staged; echo row >&3")
	endRaw := n.hold("copier", "exec 3<>"+rawDisk.Path)
	n.deletePods("lazy", "raw")
	for _, pod := range []string{"lazy", "raw"} {
		must(t, n.cluster.AwaitGone(ctx, n.Name, pod))
		n.awaitDetaching("pv-verdicts-" + pod)
	}
	n.awaitVerdict(lazy, n.Name, state.InUse)
	n.awaitVerdict(raw, n.Name, state.InUse, "copier.service")
	must(t, mentions(n.sleuth(1, "volume", lazy), "VolumeDetachStuck: ", "force no detach", "It has a single replica.\n"))

	endLazy()
	endRaw()
	n.awaitVerdict(lazy, n.Name, state.Released)
	// The kubelet of 1.17 leaves this behind, and the agent cannot tell it from a teardown that is under way.
	_, err = n.Run(ctx, "rm", "--force", "--recursive", "--one-file-system", "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/"+raw)
	must(t, err)
	n.awaitVerdict(raw, n.Name, state.Released)
	must(t, wantAllSeen(sleuthJSON[pluginReport](n, "volume")))
	must(t, wantAllSeen(sleuthJSON[pluginReport](n, "nodes")))
	n.releasesOnlyOnFullSight(lazy)
	must(t, mentions(n.sleuth(1, "volume", lazy, "--agent-port=1"), "UNKNOWN", "does not answer on port 1"))

	n.kubectl("delete", "pvc", "lazy", "--namespace", n.Name)
	n.awaitOutput([]string{"volume", lazy}, "Released", "does not destroy the data", "vol-verdicts-lazy", "Verdict on verdicts: RELEASED")
}
