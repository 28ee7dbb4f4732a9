package savedlog

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	runSandbox  = "RunPodSandbox for &PodSandboxMetadata{Name:web-0,Uid:u-1,Namespace:shop,Attempt:0,}"
	runtimeLine = `time="2024-03-01T11:00:01+01:00" level=error msg="` + runSandbox + ` failed, error" error="failed to start sandbox: \"pause\" has gone astray"`
)

var astray = Options{Patterns: facts.ErrorPatterns{{Name: "Astray", Marker: "gone astray"}}}

func TestEveryShapeOfARuntimesLineGivesTheSameRun(t *testing.T) {
	asJSON := `{"error":"failed to start sandbox: \"pause\" has gone astray","level":"error","msg":"` + runSandbox + ` failed, error","time":"2024-03-01T10:00:01Z"}`
	quoted, _ := json.Marshal(runtimeLine)
	const prefix = "Mar  1 10:00:01 n1 containerd[5]: "
	for node, texts := range map[string]map[string]string{
		"": {
			"bare":               runtimeLine,
			"JSON":               asJSON,
			"no host":            "Mar 01 10:00:01 containerd[5]: " + runtimeLine,
			"grep":               "containerd.log:12:" + runtimeLine,
			"mail":               "> " + runtimeLine + "\n> What now?",
			"wrapped at a space": strings.Replace(runtimeLine, "gone astray", "gone\nastray", 1),
			"wrapped at a field": strings.Replace(runtimeLine, " error=", "\nerror=", 1),
			"k0s":                `time="2024-03-01 10:00:01" level=info msg=` + strconv.Quote(runtimeLine) + " component=containerd stream=stderr",
		},
		"10.0.0.9": {"talosctl": "10.0.0.9: " + asJSON},
		"n1": {
			"syslog":         prefix + runtimeLine,
			"syslog, JSON":   prefix + asJSON,
			"no time":        prefix + strings.SplitN(runtimeLine, " ", 2)[1],
			"a wrapper":      "Mar  1 10:00:01 n1 env[5]: " + runtimeLine,
			"journal JSON":   `{"_HOSTNAME":"n1","SYSLOG_IDENTIFIER":"containerd","MESSAGE":` + string(quoted) + "}",
			"export":         "__CURSOR=s\n_HOSTNAME=n1\nSYSLOG_IDENTIFIER=containerd\nMESSAGE=" + runtimeLine + "\n\n",
			"wrapped at 80":  wrapped(prefix+runtimeLine, 80),
			"wrapped at 132": wrapped(prefix+runtimeLine, 132),
			"run together":   prefix + `time="2024-03-01T10:00:01Z" level=info msg=hello ` + prefix + runtimeLine,
		},
	} {
		for name, text := range texts {
			logs, _ := read(t, astray, text)
			if len(logs) != 1 || logs[0].Node != node || len(logs[0].Runs) != 1 || logs[0].Kubelet.Count != 0 {
				t.Errorf("%s: got %+v", name, logs)
				continue
			}
			run := logs[0].Runs[0]
			if s := run.Signal; s.Kind != facts.OtherError || s.Pattern != "Astray" || s.Runtime != "containerd" || s.Pod.String() != "shop/web-0" ||
				s.Error != `failed to start sandbox: "pause" has gone astray` || !run.First.Equal(logged) || run.Count != 1 {
				t.Errorf("%s: got %+v", name, run)
			}
		}
	}
}

func TestAnotherProgramsLogrusIsNotRecognised(t *testing.T) {
	for _, text := range []string{
		`time="2024-03-01T10:00:01Z" level=error msg="sync failed" application=shop`,
		`Mar  1 10:00:01 n1 backup[5]: time="2024-03-01T10:00:01Z" level=error msg="a file has gone astray"`,
		`{"level":"warn","ts":"2024-03-01T10:00:01Z","msg":"a peer has gone astray"}`,
	} {
		if logs, summary := read(t, astray, text); len(logs) > 0 || summary.Recognised > 0 {
			t.Errorf("%s: got %+v", text, logs)
		}
	}
}

func TestARuntimesSuccessEndsItsOwnRunAndTheKubelets(t *testing.T) {
	logs, _ := read(t, astray, runtimeLine+"\n"+
		`E0301 11:00:01.000000 7 a.go:1] "CreatePodSandbox for pod failed" err="rpc error: code = Unknown desc = no" pod="shop/web-0"`+"\n"+
		`E0301 11:00:02.000000 7 a.go:1] "Failed to create pod sandbox" err="rpc error: code = Unknown desc = no" pod="shop/web-0"`+"\n"+
		`I0301 11:00:03.000000 7 a.go:1] "Hello"`+"\n"+
		`time="2024-03-01T11:00:09+01:00" level=info msg="`+runSandbox+` returns sandbox id \"1\""`)
	if len(logs[0].Runs) != 2 {
		t.Fatalf("got %+v", logs)
	}
	for _, run := range logs[0].Runs {
		if !run.Ended || run.EndedAt.Sub(logged).Seconds() != 8 {
			t.Errorf("got %+v", run)
		}
	}
}

func TestARuntimesLineDoesNotEndTheKubeletsMessage(t *testing.T) {
	const prefix = "Mar  1 10:00:01 n1 kubelet[7]: "
	logs, _ := read(t, Options{}, prefix+`E0301 10:00:01.000000 7 a.go:1] MountVolume.SetUp failed for volume "a" : mount failed: exit status 32`+"\n"+
		`Mar  1 10:00:01 n1 containerd[5]: time="2024-03-01T10:00:01Z" level=info msg=hello`+"\n"+prefix+"Output: no such share")
	if runs := logs[0].Runs; len(runs) != 1 || !strings.HasSuffix(runs[0].Signal.Error, "no such share") || logs[0].Runtime.Count != 1 {
		t.Errorf("got %+v", logs)
	}
}
