package savedlog

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf16"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	body   = `"Failed to update lease" err="Put \"https://10.0.0.1:6443/apis/coordination.k8s.io/v1/x\": dial tcp 10.0.0.1:6443: connect: connection refused"`
	line   = "E0301 10:00:01.000000       7 controller.go:195] " + body
	syslog = "Mar  1 10:00:01 n1 kubelet[7]: " + line
)

var (
	logged = time.Date(2024, 3, 1, 10, 0, 1, 0, time.UTC)
	saved  = logged.AddDate(0, 11, 0)
)

func read(t testing.TB, options Options, text string) ([]facts.SavedLog, Summary) {
	t.Helper()
	reader := NewReader(options)
	summary, err := reader.Read(Input{Reader: iotest.HalfReader(strings.NewReader(text)), Name: "log", Saved: saved})
	if err != nil {
		t.Fatal(err)
	}
	return reader.Logs(), summary
}

func wide(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func wrapped(text string, width int) (lines string) {
	for ; len(text) > width; text = text[width:] {
		lines += text[:width] + "\n"
	}
	return lines + text
}

// shapes has one refusal in each shape, by the node that the shape names. journalctl's own are tested on a real journald.
func shapes() map[string]map[string]string {
	quoted, _ := json.Marshal(line + "\n")
	asJSON := `{"ts":1709287201000.0,"caller":"lease/controller.go:195","msg":"Failed to update lease","err":` + strings.SplitN(body, "err=", 2)[1] + "}"
	return map[string]map[string]string{
		"": {
			"klog":               line,
			"JSON":               asJSON,
			"an array":           "[\n  {\n    \"textPayload\": " + string(quoted) + "\n  }\n]",
			"Docker":             `{"log":` + string(quoted) + `,"stream":"stderr","time":"2024-03-01T10:00:01Z"}`,
			"Docker, cut short":  `{"time":"2024-03-01T10:00:01Z","log":` + strings.TrimSuffix(string(quoted), `\n"`),
			"nested, with \\/":   `{"jsonPayload":{"MESSAGE":` + strings.ReplaceAll(string(quoted), "/", `\/`) + "}}",
			"CRI, in parts":      "2024-03-01T10:00:01.0Z stderr P " + line[:90] + "\n2024-03-01T10:00:01.0Z stderr F " + line[90:],
			"k0s":                `time="2024-03-01 10:00:01" level=info msg=` + strconv.Quote(line) + " component=kubelet stream=stderr",
			"grep":               "logs/kubelet.log.1:12:" + line,
			"wrapped at a space": strings.Replace(line, " connect: ", "\nconnect: ", 1),
			"among prose":        "I see this:\n```\n" + line + "\n```\nAny idea?",
			"HTML":               strings.ReplaceAll(line, `"`, "&quot;"),
		},
		"10.0.0.9": {"talosctl": "10.0.0.9: " + asJSON},
		"n1": {
			"syslog":           syslog,
			"rsyslog":          "2024-03-01T11:00:01.000000+01:00 n1 kubelet[7]: " + line,
			"RFC 5424":         "<30>1 2024-03-01T10:00:01Z n1 kubelet 7 - - " + line,
			"BusyBox":          "Mar  1 10:00:01 n1 daemon.err kubelet[7]: " + line,
			"Chinese":          "3月 01 10:00:01 n1 kubelet[7]: " + line,
			"German":           "Mär 01 10:00:01 n1 kubelet[7]: " + line,
			"k0s in a journal": `Mar 01 10:00:01 n1 k0s[3]: time="2024-03-01 10:00:01" level=info msg=` + strconv.Quote(line) + " component=kubelet",
			"grep and syslog":  "/var/log/messages-20240302:" + syslog,
			"BOM and CRLF":     "\ufeff" + syslog + "\r\n",
			"CR":               "-- Reboot --\r" + syslog + "\r",
			"UTF-16":           wide(binary.LittleEndian, "\ufeff"+syslog+"\r\n"),
			"UTF-16 BE":        wide(binary.BigEndian, syslog),
			"UTF-16, wrapped":  wide(binary.LittleEndian, strings.ReplaceAll(wrapped(syslog, 80), "\n", "\r\n")),
			"colour":           strings.Replace(syslog, "E0301", "\x1b[0;1;31m\x1b[KE0301", 1) + "\x1b[0m",
			"wrapped at 80":    wrapped(syslog, 80),
			"wrapped at 132":   wrapped(syslog, 132),
			"run together":     `Mar  1 10:00:01 n1 kubelet[7]: I0301 10:00:01.000000 7 a.go:1] "Hello" ` + syslog + " I0301 10:00:01.000000 7 a.go:1] Bye",
		},
	}
}

func TestEveryShapeGivesTheSameRun(t *testing.T) {
	for node, texts := range shapes() {
		for name, text := range texts {
			logs, _ := read(t, Options{}, text)
			if len(logs) != 1 || logs[0].Node != node || len(logs[0].Runs) != 1 {
				t.Errorf("%s: got %+v", name, logs)
				continue
			}
			run := logs[0].Runs[0]
			if run.Signal.Kind != facts.HeartbeatFailed || run.Signal.Cause != facts.APIRefused || !run.First.Equal(logged) || run.Count != 1 || !strings.HasSuffix(run.Signal.Error, "refused") {
				t.Errorf("%s: got %+v", name, run)
			}
		}
	}
}

func TestYearsAndZones(t *testing.T) {
	const hint = "E0301 10:00:01.000000 7 a.go:1] No retries permitted until 2019-03-01 10:00:03.1 +0800 CST\n"
	for name, c := range map[string]struct {
		options             Options
		text, last, warning string
	}{
		"guessed":    {Options{}, line, "2024-03-01T10:00:01Z", "2024 and UTC are guesses"},
		"given":      {Options{Year: 2020, Zone: time.FixedZone("", 3600)}, line, "2020-03-01T09:00:01Z", ""},
		"in the log": {Options{}, hint + line, "2019-03-01T02:00:01Z", ""},
		"a new year": {Options{Year: 2020}, "I1231 23:59:59.000000 7 a.go:1] Hello\n" + line, "2021-03-01T10:00:01Z", "UTC is a guess"},
		"an Event":   {Options{}, "1h2m  Normal  Pulled  pod/db-0  Done", saved.Add(-62 * time.Minute).Format(time.RFC3339), "only ages"},
	} {
		logs, summary := read(t, c.options, c.text)
		warnings := strings.Join(summary.Warnings, "\n")
		if last := logs[0].Kubelet.Last.Format(time.RFC3339); last != c.last || !strings.Contains(warnings, c.warning) || (c.warning == "") != (warnings == "") {
			t.Errorf("%s: got %s and %q", name, last, warnings)
		}
	}
}

func TestLossesAreReportedAndTheRestIsRead(t *testing.T) {
	var many strings.Builder
	for i := range maxNodes + 1 {
		fmt.Fprintf(&many, "Mar  1 10:00:01 host%d kubelet[7]: I0301 10:00:01.000000 7 a.go:1] Hello\n", i)
	}
	for want, text := range map[string]string{
		"1 line is longer than 256 KiB":     "I0301 10:00:01.000000 7 a.go:1] " + strings.Repeat("x", 3*MaxLine) + "\n" + line,
		"1 line is cut short by a pager":    syslog[:120] + ">\n" + syslog,
		"its JSON is cut short":             `[{"log":` + strconv.Quote(line) + `},{"log":"E03`,
		"a part of its JSON cannot be read": "[\n{\n\"log\": " + strconv.Quote(line[:60]) + "\n},\n...\n{\n\"log\": " + strconv.Quote(line) + "\n}\n]",
		"a part of its YAML cannot be read": "---\ninsertId: a\ntextPayload: 'open\n---\ninsertId: b\ntextPayload: " + strconv.Quote(line),
		"more than 2000 nodes":              syslog + "\n" + many.String(),
	} {
		logs, summary := read(t, Options{}, text)
		if runs := logs[0].Runs; !strings.Contains(strings.Join(summary.Warnings, "\n"), want) || len(runs) == 0 || runs[len(runs)-1].Signal.Cause != facts.APIRefused {
			t.Errorf("%s: got %q and %+v", want, summary.Warnings, runs)
		}
	}
}

func TestEvidenceHasNoCredentials(t *testing.T) {
	logs, _ := read(t, Options{}, `MountVolume.SetUp failed for volume "a" : mount failed: exit status 32`+"\nMounting arguments: -o user=u,password=hunter2 //a/b")
	if got := logs[0].Runs[0].Signal.Error; !strings.HasSuffix(got, "password=REDACTED //a/b") {
		t.Errorf("got %s", got)
	}
}

func TestSurrogatePairsAreDecodedAlsoInJSONThatIsCutShort(t *testing.T) {
	const failure = `MountVolume.SetUp failed for volume \"a\" : bad \ud83d\uDE00 name`
	for _, text := range []string{
		`{"ts":1709287201000.0,"msg":"Failed","err":"` + failure + `"}`,
		`{"ts":1709287201000.0,"msg":"Failed","err":"` + failure,
		`{"log":"` + failure + `\u00`,
		`"message": "` + failure,
	} {
		if logs, _ := read(t, Options{}, text); len(logs) != 1 || len(logs[0].Runs) != 1 || logs[0].Runs[0].Signal.Error != "bad 😀 name" {
			t.Errorf("%s: got %+v", text, logs)
		}
	}
}

func TestALineCutAnywhereGivesNoOtherCause(t *testing.T) {
	for cut := range len(syslog) {
		for _, part := range []string{syslog[:cut], syslog[cut:]} {
			logs, _ := read(t, Options{}, part)
			for _, log := range logs {
				for _, run := range log.Runs {
					if cause := run.Signal.Cause; cause != facts.OtherCause && cause != facts.APIRefused {
						t.Errorf("%s: got the cause %d", part, cause)
					}
				}
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, texts := range shapes() {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Add("__CURSOR=s\n__REALTIME_TIMESTAMP=1709287201000000\nMESSAGE\n\x03\x00\x00\x00\x00\x00\x00\x00a\nb\n\n")
	f.Add("Fri 2024-03-01 10:00:01.000000 UTC [s=1]\n    MESSAGE=" + line + "\n            more\n")
	f.Add("{\n\t\"MESSAGE\" : [\n\t\t69\n\t],\n\t\"_PID\" : \"7\\u0037\\/\"\n}\n")
	f.Add("[Fri Mar  1 10:00:01 2024] nfs: server a not responding [ 1.000000] rbd: rbd0: read result -108")
	f.Fuzz(func(t *testing.T, text string) {
		reader := NewReader(Options{})
		summary, _ := reader.Read(Input{Reader: strings.NewReader(text), Saved: saved})
		var messages int
		for _, log := range reader.Logs() {
			messages += log.Kubelet.Count + log.Runtime.Count + log.Kernel.Count
			for _, run := range log.Runs {
				if run.Count < 1 || run.Last.Before(run.First) || strings.ContainsAny(run.Signal.Error, "\n\x1b") || (run.Signal.Kind == 0) == (run.Kernel.Kind == 0) {
					t.Fatalf("got %+v", run)
				}
			}
		}
		if messages > summary.Recognised {
			t.Fatalf("%d messages, of %d recognised", messages, summary.Recognised)
		}
	})
}
