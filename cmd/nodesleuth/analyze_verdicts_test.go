package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

var expandWords = strings.NewReplacer(
	"$KUBELET", "$KUBELET",
	"$K", "E0301 10:00:01.000001       7 file.go:12]",
	"$ID", strings.Repeat("0123456789abcdef", 4),
	"$U", "11111111-2222-3333-4444-555555555555",
	"$RPC", "rpc error: code = Unknown desc =",
	"$MD", `MountVolume.MountDevice failed for volume "pvc-1" : rpc error: code = Internal desc =`,
	"$AT", `AttachVolume.Attach failed for volume "pvc-1" : rpc error: code = Internal desc =`,
	"$SB", "Failed to create pod sandbox: rpc error: code = Unknown desc =",
).Replace

func linesOf(text string) io.Reader { return strings.NewReader(expandWords(text) + "\n") }

func TestAnalyzeKnowsEachWording(t *testing.T) {
	for _, name := range []string{"wordings.txt", "node_wordings.txt"} {
		t.Run(name, func(t *testing.T) { wantEachWording(t, "testdata/"+name) })
	}
}

func wantEachWording(t *testing.T, path string) {
	t.Helper()
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, excerpt := range strings.Split(string(file), "\n== ")[1:] {
		want, lines, _ := strings.Cut(excerpt, "\n")
		report := analyzeJSON(t, linesOf(lines))
		if got := reasonsIn(report); want == "none" && report.Outcome() != nil {
			t.Errorf("got %v and %v, of:\n%s", got, report.Outcome(), lines)
		} else if want != "none" && !slices.Equal(got, []diagnose.Reason{diagnose.Reason(want)}) {
			t.Errorf("got %v, want %s, of:\n%s", got, want, lines)
		}
	}
}

func TestAnalyzeSaysPossiblyUntilAnErrorHasLasted(t *testing.T) {
	for age, want := range map[string]bool{"3s": true, "3s (x9 over 4m)": false} {
		const failure = "  kubelet  $MD the array is in maintenance"
		found := analyzeJSON(t, linesOf("Warning  FailedMount  "+age+failure)).Findings
		if len(found) != 1 || found[0].Possibly != want || strings.HasPrefix(found[0].Message, "possibly, ") != want {
			t.Errorf("%s: got %+v", age, found)
		}
	}
}

func TestAnalyzeGivesNoVagueFindingBesideItsCause(t *testing.T) {
	const timeout = `$K "Error syncing pod, skipping" err="unmounted volumes=[data], unattached volumes=[data]: context deadline exceeded" pod="shop/db-0" podUID="u1"`
	const denied = "mount failed: exit status 32 Output: mount.nfs: access denied by server while mounting files.lan:/db"
	const operation = `$K MountVolume.SetUp failed for volume "pv-1" (UniqueName: "kubernetes.io/nfs/pv-1") pod "NAME" (UID: "u2") : ` + denied
	for name, c := range map[string]struct {
		lines string
		want  []diagnose.Reason
	}{
		"a cause that names no pod": {`$K MountVolume.SetUp failed for volume "pv-1" : ` + denied + "\n" + timeout, []diagnose.Reason{"MountAccessDenied"}},
		"the mounter's own line":    {"$K Mount failed: exit status 32\n" + strings.Replace(operation, "NAME", "db-0", 1), []diagnose.Reason{"MountAccessDenied"}},
		"another pod's cause":       {strings.Replace(operation, "NAME", "web-0", 1) + "\n" + timeout, []diagnose.Reason{"MountAccessDenied", "VolumeMountTimeout"}},
	} {
		out, _ := analyzeText(linesOf(c.lines))
		if got := reasonsIn(analyzeJSON(t, linesOf(c.lines))); !slices.Equal(got, c.want) || strings.Contains(strings.ToLower(out), "no cause") {
			t.Errorf("%s: got %v:\n%s", name, got, out)
		}
	}
}

func TestAnalyzeGivesStepsThatFitTheVolume(t *testing.T) {
	failure := func(step, plugin, text string) string {
		return `$K ` + step + ` failed for volume "v" (UniqueName: "kubernetes.io/` + plugin + `") pod "db-0" (UID: "u1") : ` + text
	}
	for _, c := range []struct {
		lines     string
		has, lack []string
	}{
		{failure("MountVolume.SetUp", "csi/ebs.csi.aws.com^vol-1", "exit status 1"), []string{"CSI driver ebs.csi.aws.com", "Deleting the claim"}, nil},
		{failure("MountVolume.SetUp", "nfs/v", "exit status 1"), []string{"Deleting the claim"}, []string{"CSI"}},
		{failure("MountVolume.SetUp", "configmap/v", "the path is not valid"), nil, []string{"CSI", "claim", "Removing directories"}},
		{`Warning  FailedMount  3s  kubelet  MountVolume.SetUp failed for volume "v" : hostPath type check failed: /srv is not a directory`, nil, []string{"CSI", "claim"}},
		{failure("UnmountVolume.TearDown", "secret/v", "device or resource busy"), nil, []string{"two writers", "still has the volume"}},
		{failure("MountVolume.SetUp", "nfs/v", "stale NFS file handle"), []string{"exports"}, []string{"FUSE"}},
		{failure("MountVolume.SetUp", "csi/s3^v", "transport endpoint is not connected"), []string{"FUSE"}, []string{"exports"}},
		{"$MD mount error(13): Permission denied", []string{"Secret"}, []string{"NFS", "exports"}},
		{"Unable to attach or mount volumes: unmounted volumes=[kube-api-access-x], unattached volumes=[]: timed out waiting for the condition", []string{"token"}, []string{"ttachment", "CSI", "state D"}},
		{"[ 900.000001] INFO: task jbd2/sdb-8:40 blocked for more than 120 seconds.", nil, []string{"Restarting the FUSE daemon", "`df`"}},
	} {
		found := analyzeJSON(t, linesOf(c.lines)).Findings
		if len(found) != 1 {
			t.Fatalf("got %+v, of %s", found, c.lines)
		}
		steps := strings.Join(slices.Concat(found[0].SafeSteps, found[0].RiskySteps), "\n")
		for _, part := range slices.Concat(c.has, c.lack) {
			if strings.Contains(steps, part) != slices.Contains(c.has, part) {
				t.Errorf("%s: %q is wrong in:\n%s", c.lines, part, steps)
			}
		}
	}
}

// wantDoubt requires the status 2, and the error in the text and in the JSON.
func wantDoubt(t *testing.T, lines, example string, count int) {
	t.Helper()
	out, err := analyzeText(linesOf(lines))
	if err == nil || errors.Is(err, render.ErrFindings) || strings.Contains(out, "No cause found") || !strings.Contains(out, "Cannot tell") || !strings.Contains(out, example) {
		t.Errorf("got %v:\n%s", err, out)
	}
	if top := analyzeJSON(t, linesOf(lines)).Unexplained; len(top) == 0 || !strings.Contains(top[0].Example, example) || top[0].Count != count || !top[0].MayHarm {
		t.Errorf("want %q %d times, got %+v", example, count, top)
	}
}

func TestAnalyzeCannotTellOfAKnownMessageWithAnUnknownError(t *testing.T) {
	wantDoubt(t, day("n1", during(100, 390, `E"Failed to update lease" err="the lease is haunted"`)), "the lease is haunted", 30)
	wantDoubt(t, `$K factory.go:135: Failed to list *v1.Service: Get https://10.0.0.1:6443/api/v1/serv`, "https://10.0.0.1:6443", 1) // A pager has cut it.
	wantDoubt(t, "[ 900.000001] unregister_netdevice: waiting for lo to become free. Usage count = 1", "unregister_netdevice", 1)
}

func TestAnalyzeShowsACrashLoopWithoutBlamingTheNode(t *testing.T) {
	const crash = `E"Error syncing pod, skipping" err="failed to \"StartContainer\" for \"app\" with CrashLoopBackOff: \"back-off 5m0s restarting failed container=app\"" pod="shop/a"`
	out, err := analyzeText(strings.NewReader(day("n1", during(0, 1200, crash))))
	if err != nil || strings.Contains(out, "No cause found") || !strings.Contains(out, "(120 times) back-off 5m0s restarting") {
		t.Errorf("got %v:\n%s", err, out)
	}
}

// 1.17 stops a container once more after it has removed it.
func TestAnalyzeDoesNotAddUpTheRacesOfDifferentPods(t *testing.T) {
	const race = `failed to "KillContainer" for "app" with KillContainerError: "rpc error: code = NotFound desc = an error occurred when try to find container: not found"`
	for pods, want := range map[int][]diagnose.Reason{1: {"RuntimeStateStale"}, 1000: nil} {
		log := day("n1", func(second int) []string {
			return []string{fmt.Sprintf(`EFailed killing the pod "web-%d": %s`, second/10%pods, race), "EkillPodWithSyncResult failed: " + race}
		})
		if got := reasonsIn(analyzeJSON(t, strings.NewReader(log))); !slices.Equal(got, want) {
			t.Errorf("%d pods: got %v", pods, got)
		}
	}
}

func TestAnalyzeGivesNoAllClearForAnErrorThatItCannotPlace(t *testing.T) {
	const noNode = ` "Eviction manager: failed to get summary stats" err="failed to get node info: node \"n1\" not found"`
	for name, lines := range map[string]string{
		"a harmless word in a name":    `$K Cannot set the quota of pod "metrics-server-0_kube-system($U)": the disk has none`,
		"an operation that was cut":    `$K Operation for "{volumeName:kubernetes.io/csi/disk.csi^vol-1}" failed. No retries permitted until 2024-03-01 10:02:03 +0000 UTC (durationBeforeRetry 2m2s). Err`,
		"a plugin's own line":          "Mar 01 10:00:01 n1 kubelet[7]: some-cni: unable to free the pod's address",
		"an unknown storage error":     "[   90.000001] somefs: I/O error on the log device",
		"a node that is not known":     "$K" + noNode,
		"a node that is silent":        "Conditions:\n  Ready  Unknown  NodeStatusUnknown  Kubelet stopped posting node status.\nEvents:\n  Normal  Starting  3d  kubelet  Starting kubelet.",
		"a container's status":         `$K "ContainerStatus from runtime service failed" err="$RPC the store is damaged"`,
		"a start with a harmless word": `Mar 01 10:00:01 n1 containerd[5]: time="2024-03-01T10:00:01Z" level=error msg="StartContainer for \"$ID\" failed" error="the container's cgroup is not found"`,
		"an exit of some program":      "F0301 10:00:01.000001       7 server.go:12] the coil is cold",
		"stale state in a pod's words": "$K The script says that its sandbox container is not running",
	} {
		if report := analyzeJSON(t, linesOf(lines)); len(report.Findings) > 0 || len(report.Unexplained) == 0 || !report.Unexplained[0].MayHarm {
			t.Errorf("%s: got %+v", name, report)
		}
	}
}
