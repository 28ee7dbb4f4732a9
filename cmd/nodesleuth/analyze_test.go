package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/analyze"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
)

func analyzeText(in io.Reader, args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(append([]string{"analyze"}, args...))
	root.SetIn(in)
	root.SetOut(&out)
	err := root.Execute()
	return out.String(), err
}

func analyzeJSON(t testing.TB, in io.Reader, args ...string) (report analyze.Report) {
	t.Helper()
	out, err := analyzeText(in, append(args, "--output=json")...)
	if decodeErr := json.Unmarshal([]byte(out), &report); decodeErr != nil || !errors.Is(err, report.Outcome()) {
		t.Fatalf("got %v, and %s", err, out)
	}
	return report
}

func reasonsIn(report analyze.Report) (reasons []diagnose.Reason) {
	for _, f := range report.Findings {
		reasons = append(reasons, f.Reason)
	}
	return reasons
}

// excerpts gives each one's text by its title.
func excerpts(t testing.TB) map[string]string {
	file, err := os.ReadFile("testdata/excerpts.txt")
	if err != nil {
		t.Fatal(err)
	}
	text := regexp.MustCompile(`\$OP\((\w+)\)`).ReplaceAllString(string(file),
		`$$E Operation for "{volumeName:v podName: nodeName:}" failed. No retries permitted until 2024-03-01 10:00:09.1 +0000 UTC m=+9.1 (durationBeforeRetry $1). Error:`)
	text = regexp.MustCompile(`\$([EI])`).ReplaceAllString(text, "${1}0301 10:00:01.000001       7 file.go:12]")
	found := map[string]string{}
	for _, excerpt := range strings.Split(text, "\n== ")[1:] {
		title, lines, _ := strings.Cut(excerpt, "\n")
		found[title] = lines
	}
	return found
}

func TestAnalyzeGivesEachExcerptItsOneCause(t *testing.T) {
	var covered []diagnose.Reason
	header := regexp.MustCompile(`(?m)^[EIW]0301 .*?\] `)
	for title, lines := range excerpts(t) {
		var want []diagnose.Reason
		if reason, _, _ := strings.Cut(title, " "); reason != "none" {
			want = append(want, diagnose.Reason(reason))
		}
		covered = append(covered, want...)
		forms := map[string]string{"as it is": lines, "quoted": "> " + strings.ReplaceAll(lines, "\n", "\r\n> ")}
		if want != nil {
			forms["without headers"] = header.ReplaceAllString(lines, "")
		}
		for form, text := range forms {
			t.Run(title+", "+form, func(t *testing.T) {
				if diff := cmp.Diff(want, reasonsIn(analyzeJSON(t, strings.NewReader(text)))); diff != "" {
					t.Errorf("-want +got:\n%s", diff)
				}
			})
		}
	}
	for _, entry := range diagnose.Catalogue() {
		// A reason that has only its own Patterns tests them itself.
		saved := entry.Saved
		if isTyped := saved.Matches != nil || len(saved.Causes)+len(saved.Kinds)+len(saved.Kernel) > 0; isTyped && !slices.Contains(covered, entry.Reason) {
			t.Errorf("no excerpt gives %s", entry.Reason)
		}
	}
}

func TestAnalyzeDoesNotTakeCephsClientForRBD(t *testing.T) {
	for line, want := range map[string]string{
		"libceph: auth protocol 'cephx' mauth authentication failed: -13": "or mount CephFS, because Ceph rejects the credentials",
		"rbd: image db: image uses unsupported features: 0x38":            "an rbd image cannot be mapped because",
	} {
		if found := analyzeJSON(t, strings.NewReader(line+"\n")).Findings; len(found) != 1 || !strings.Contains(strings.ToLower(found[0].Message), strings.ToLower(want)) {
			t.Errorf("%s: got %+v, want %q", line, found, want)
		}
	}
}

// day is a long log: a line each 10 s for 20 minutes, and the messages that extra gives for that second.
func day(host string, extra func(second int) []string) string {
	var log strings.Builder
	for second := 0; second < 1200; second += 10 {
		at := time.Date(2024, 3, 1, 10, 0, second, 0, time.UTC)
		for _, message := range append(extra(second), `I"SyncLoop (housekeeping)"`) {
			fmt.Fprintf(&log, "%s %s kubelet[7]: %s%s       7 file.go:1] %s\n", at.Format(time.RFC3339), host, message[:1], at.Format("0102 15:04:05.000000"), message[1:])
		}
	}
	return log.String()
}

func during(from, to int, messages ...string) func(int) []string {
	return func(second int) []string {
		if second < from || second > to {
			return nil
		}
		return messages
	}
}

const (
	refusal     = `persistentvolumeclaims \"db\" is forbidden: User \"system:node:n1\" cannot get resource \"persistentvolumeclaims\" in API group \"\" in the namespace \"shop\": no relationship found between node 'n1' and this object`
	denied      = `E"Error processing volume" err="error processing PVC shop/db: failed to fetch PVC from API server: ` + refusal + `" pod="shop/db-0" volumeName="data"`
	failedWatch = `E"Failed to watch" err="failed to list *v1.Secret: ` + refusal + `" reflector="object-\"shop\"/\"key\"" type="*v1.Secret"`
	refused     = `E"Failed to update lease" err="Put \"https://10.0.0.1:6443/apis/coordination.k8s.io/v1/leases/n1\": dial tcp 10.0.0.1:6443: connect: connection refused"`
	timeout     = `E"Error syncing pod, skipping" err="unmounted volumes=[data], unattached volumes=[data]: context deadline exceeded" pod="shop/db-0" podUID="u1"`
	started     = `I"Observed pod startup duration" pod="shop/db-0" podStartSLOduration=1`
)

func TestAnalyzeJudgesALongLogByWhatLasts(t *testing.T) {
	both := func(a, b func(int) []string) func(int) []string {
		return func(second int) []string { return slices.Concat(a(second), b(second)) }
	}
	for name, c := range map[string]struct {
		extra func(int) []string
		want  string
	}{
		"a race":                     {during(100, 100, denied), ""},
		"a race in the last line":    {during(1190, 1190, denied), ""},
		"two races":                  {both(during(100, 100, denied), during(900, 900, denied)), ""},
		"a deleted pod's watch":      {during(100, 1200, failedWatch), ""},
		"a load balancer's restart":  {during(100, 110, refused), ""},
		"lag":                        {during(100, 1200, denied), "NodeAuthorizerLag 10:01:40 10:19:50 110 [shop/db-0] false;"},
		"lag that stops":             {during(100, 200, denied), "NodeAuthorizerLag 10:01:40 10:03:20 11 [shop/db-0] true;"},
		"lag with a recovery":        {both(during(1100, 1170, denied), during(1180, 1180, started)), "NodeAuthorizerLag 10:18:20 10:19:30 8 [shop/db-0] true;"},
		"an outage and its symptom":  {both(during(900, 1200, refused), during(1100, 1100, timeout)), "APIServerConnectionRefused 10:15:00 10:19:50 30 [shop/db-0] false;"},
		"an outage, then a new harm": {both(during(0, 100, refused), during(1100, 1100, timeout)), "VolumeMountTimeout 10:18:20 10:18:20 1 [shop/db-0] false;APIServerConnectionRefused 10:00:00 10:01:40 11 [] true;"},
	} {
		var got string
		for _, f := range analyzeJSON(t, strings.NewReader(day("n1", c.extra))).Findings {
			got += fmt.Sprint(f.Reason, " ", f.Since.Format(time.TimeOnly), " ", f.Last.Format(time.TimeOnly), " ", f.Count, " ", f.Pods, " ", f.Over, ";")
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnalyzeKeepsNodesApart(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.WriteFile("n2.log", []byte(day("n2", during(900, 1200, refused))), 0o600), os.WriteFile("notes", []byte("hello\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	out, err := analyzeText(strings.NewReader(day("n1", during(1100, 1100, timeout))), "-", "n2.log", "notes")
	want := regexp.MustCompile(`(?s)^== Node n2\n\nAPIServerConnectionRefused: .*Safe steps:.*== Node n1\n\nVolumeMountTimeout: .*Pods: shop/db-0.*notes: no line in it is recognised`)
	if !errors.Is(err, render.ErrFindings) || !want.MatchString(out) {
		t.Errorf("got %v: %s", err, out)
	}
}

func TestAnalyzeRefusesWhatItCannotJudge(t *testing.T) {
	for _, c := range []struct{ in, args, want string }{
		{"", "", "the input is empty"},
		{"Dear all,\nmy pod is stuck.\n", "", "no line is recognised"},
		{"Mar  1 10:00:00 n1 sshd[4]: Failed password for root\nMar  1 10:00:01 n1 cron[5]: Error: no such job\n", "", "no line is recognised"},
		{"\x28\xb5\x2f\xfd....", "", "cannot be read as zstd"},
		{"7z\xbc\xaf\x27\x1c....", "", "unpack it first"},
		{"\x89PNG\r\n\x1a\n\x01\x02\x03", "", "it is binary"},
		{`{"apiVersion":"v1","items":[],"kind":"List"}`, "", "no line is recognised"},
		{"{\n \"rows\": [{\"what\": \"E0301 10:00:01.000001 7 a.go:1] Hello\"}]\n}", "", "no line is recognised"},
		{"", "absent.log", "absent.log: "},
		{"", t.TempDir(), "the input is empty"},
		{"", "--zone=Mars", "such as Europe/Berlin"},
		{"", "--year=24", "all four digits"},
	} {
		_, err := analyzeText(strings.NewReader(c.in), strings.Fields(c.args)...)
		if render.ExitStatus(err, "", io.Discard) != 2 || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q %s: got %v, want %q", c.in, c.args, err, c.want)
		}
	}
}

func FuzzAnalyze(f *testing.F) {
	for _, lines := range excerpts(f) {
		f.Add(lines)
	}
	for _, export := range allExports(incident()[:2]) {
		f.Add(export)
	}
	for _, text := range []string{described(stuckPod, "n1"), fillEvents(stuckPod, tableRow, "\n"), fillEvents(stuckPod, "$TYPE\t$REASON ($COUNT)\t$AGE secs ago\t$TEXT", "\n"),
		fillEvents(stuckPod[:2], coreEvent, ""), toYAML(fillEvents(stuckPod[1:2], newEvent, ""))[0], files{"a.log": harmless}.zip(), gzipped(files{"a.log": harmless}.tar())} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, log string) {
		if strings.HasPrefix(log, "LPKSHHRH") {
			return // A journal file is libsystemd's to parse.
		}
		out, err := analyzeText(strings.NewReader(log), "--output=json")
		var report analyze.Report
		if (err == nil || errors.Is(err, render.ErrFindings)) && json.Unmarshal([]byte(out), &report) != nil {
			t.Fatalf("got %s", out)
		}
		if errors.As(err, new(*json.MarshalerError)) {
			t.Fatal(err)
		}
		for _, f := range report.Findings {
			if !slices.ContainsFunc(diagnose.Catalogue(), func(e diagnose.Entry) bool { return e.Reason == f.Reason }) || f.Count < 1 || len(f.Message) < 15 || len(f.SafeSteps) == 0 {
				t.Fatalf("got %+v", f)
			}
		}
	})
}
