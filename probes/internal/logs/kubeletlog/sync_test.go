package kubeletlog

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// The lines were recorded from kubelets 1.34.3 and 1.17.5.
func TestAFailedSyncKeepsOnlyTheRuntimesWords(t *testing.T) {
	const (
		add     = `failed to setup network for sandbox: plugin type="bridge" failed (add): no IP addresses available`
		del     = `failed to destroy network for sandbox: plugin type="bridge" failed (delete): Unauthorized`
		current = `E0101 10:12:01.423647      64 pod_workers.go:1324] "Error syncing pod, skipping" err="`
		ofPod   = `" pod="shop/db" podUID="u1"`
		old     = `E0101 10:12:39.824232      66 pod_workers.go:191] Error syncing pod u1 ("db_shop(u1)"), skipping: `
	)
	for line, want := range map[string][2]string{
		current + `failed to \"CreatePodSandbox\" for \"db_shop(u1)\" with CreatePodSandboxError: \"Failed to create sandbox for pod \\\"db_shop(u1)\\\": rpc error: code = Unknown desc = ` +
			`failed to setup network for sandbox \\\"ID\\\": plugin type=\\\"bridge\\\" failed (add): no IP addresses available\"` + ofPod: {facts.CreatePodSandbox, add},
		old + `failed to "CreatePodSandbox" for "db_shop(u1)" with CreatePodSandboxError: "CreatePodSandbox for pod \"db_shop(u1)\" failed: rpc error: code = Unknown desc = ` +
			`failed to setup network for sandbox \"ID\": plugin type=\"bridge\" failed (add): no IP addresses available"`: {facts.CreatePodSandbox, add},
		old + `error killing pod: failed to "KillPodSandbox" for "u1" with KillPodSandboxError: "rpc error: code = Unknown desc = ` +
			`failed to destroy network for sandbox \"ID\": plugin type=\"bridge\" failed (delete): Unauthorized"`: {facts.KillPodSandbox, del},
		current + `failed to \"KillPodSandbox\" for \"u1\" with KillPodSandboxError: \"rpc error: code = DeadlineExceeded desc = context deadline exceeded\"` + ofPod: {facts.KillPodSandbox, "context deadline exceeded"},
		old + `failed to "StartContainer" for "app" with CreateContainerConfigError: "configmap \"absent\" not found"`:                                                {facts.StartContainer, `configmap "absent" not found`},
		old + `failed to "StartContainer" for "app" with CrashLoopBackOff: "back-off 10s restarting failed container=app pod=db_shop(u1)"`:                            {},
		current + `unmounted volumes=[data], unattached volumes=[], failed to process volumes=[]: context canceled` + ofPod:                                           {},
	} {
		got, ok := Parse(time.Time{}, strings.ReplaceAll(line, `"ID`, `"`+strings.Repeat("0f", 32)))
		if [2]string{got.Step, got.Error} != want || (ok && (got.Kind != facts.PodSyncFailed || got.Pod != facts.PodRef{Namespace: "shop", Name: "db", UID: "u1"})) {
			t.Errorf("got %+v from %s", got, line)
		}
	}
}

func TestPatterns(t *testing.T) {
	patterns := facts.ErrorPatterns{
		{Name: "Handler", Marker: "no runtime for", Regexp: regexp.MustCompile(`no runtime for "\w+" is configured`)},
		{Name: "Full", Marker: "no space left"},
	}
	const header = "E0102 03:04:05.000000      64 kubelet.go:1] "
	for body, want := range map[string]facts.Signal{
		`"Error syncing pod, skipping" err="failed to \"CreatePodSandbox\" for \"a_b(u)\" with CreatePodSandboxError: \"no runtime for \\\"kata\\\" is configured\"" pod="b/a"`: {
			Kind: facts.PodSyncFailed, Pattern: "Handler",
		},
		`"Failed to write a checkpoint" err="write /var/lib/kubelet/x: no space left on device"`: {Kind: facts.OtherError, Pattern: "Full"},
		`could not write: no space left on device`:                                               {Kind: facts.OtherError, Pattern: "Full"},
		`Failed to apply default image tag "no space left": couldn't parse image name`:           {},
		`"Failed to look" err="there is no runtime for that"`:                                    {},
		`container &Container{Name:app,Command:[echo no space left]} start failed`:               {},
	} {
		store := NewStore()
		store.Patterns = patterns
		store.Add(time.Time{}, header+body)
		var live facts.Signal
		for _, series := range store.Series(time.Time{}) {
			live = series.Signal
		}
		saved, _ := ReadSaved(body, patterns)
		if live.Kind != want.Kind || live.Pattern != want.Pattern || saved.Pattern != want.Pattern {
			t.Errorf("got %+v live and %+v saved, of %s", live, saved.Signal, body)
		}
	}
}
