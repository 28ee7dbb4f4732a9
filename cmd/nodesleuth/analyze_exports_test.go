package main

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/nodesleuth/nodesleuth/agent/analyze"
)

type logLine struct {
	at         time.Time
	host, text string
}

// incident has two nodes. On one a mount keeps failing, with its cause in a line of its own. On the other a refusal ends.
func incident() (lines []logLine) {
	for second := 0; second < 1200; second += 10 {
		at := time.Date(2024, 3, 1, 10, 0, second, 0, time.UTC)
		add := func(host string, messages ...string) {
			for _, m := range append(messages, `I"SyncLoop (housekeeping)" note="“a”, b; 😀"`) {
				lines = append(lines, logLine{at, host, fmt.Sprintf("%s%s       7 file.go:1] %s", m[:1], at.Format("0102 15:04:05.000000"), m[1:])})
			}
		}
		add("node-1", slices.Concat(during(100, 300, denied)(second), during(310, 310, started)(second))...)
		if second >= 600 {
			lines = append(lines, logLine{at, "node-2", at.Format("E0102 15:04:05.000000") + `       7 file.go:1] MountVolume.SetUp failed for volume "data" : mount failed: exit status 32`},
				logLine{at, "node-2", "Mounting command: mount"}, logLine{at, "node-2", "Output: mount.nfs: access denied by server while mounting nas:/😀"})
		}
		add("node-2")
	}
	return lines
}

// outline is what must not depend on the input's form.
func outline(report analyze.Report) string {
	text := fmt.Sprint(slices.Sorted(slices.Values(report.Nodes)))
	for _, f := range report.Findings {
		text += fmt.Sprint("\n", f.Node, " ", f.Reason, " ", f.Pods, " ", f.Since.Format(time.DateTime), " to ", f.Last.Format(time.TimeOnly), " x", f.Count, " over=", f.Over)
	}
	return text
}

const incidentOutline = "[node-1 node-2]\nnode-2 MountAccessDenied [] 2024-03-01 10:10:00 to 10:19:50 x60 over=false" +
	"\nnode-1 NodeAuthorizerLag [shop/db-0] 2024-03-01 10:01:40 to 10:05:00 x21 over=true"

// js is JSON as Python writes it, with a surrogate pair for the emoji.
func js(text string) string {
	quoted, _ := json.Marshal(text)
	return strings.ReplaceAll(string(quoted), "😀", `\ud83d\ude00`)
}

// fill replaces $MESSAGE and the like in a template, for each line.
func fill(lines []logLine, template, separator string) string {
	filled := make([]string, len(lines))
	for i, l := range lines {
		filled[i] = strings.NewReplacer("$MESSAGE", js(l.text), "$TEXT", l.text, "$HOST", l.host, "$MS", fmt.Sprint(l.at.UnixMilli()), "$NS", fmt.Sprint(l.at.UnixNano()),
			"$ISO", l.at.Format(time.RFC3339), "$LOCAL", l.at.Format("2006-01-02 15:04:05.000"), "$KIBANA", l.at.Format("Jan 2, 2006 @ 15:04:05.000"),
			"$SHIPPED", js(`{"hostname":"`+l.host+`","systemd_unit":"kubelet.service","message":`+js(l.text)+`}`),
			"$RECORD", `{"hostname":"`+l.host+`","message":`+js(l.text)+`}`).Replace(template)
	}
	return strings.Join(filled, separator)
}

func onHost(lines []logLine, host string) []logLine {
	return slices.DeleteFunc(slices.Clone(lines), func(l logLine) bool { return l.host != host })
}

const cloudLoggingEntry = `{"insertId":"a","jsonPayload":{"MESSAGE":$MESSAGE,"SYSLOG_IDENTIFIER":"kubelet","_HOSTNAME":"$HOST","_PID":"7"},"logName":"projects/p/logs/kubelet",` +
	`"receiveTimestamp":"2030-01-01T00:00:00Z","resource":{"labels":{"node_name":"$HOST"},"type":"k8s_node"},"timestamp":"$ISO"}`

func jsonExports(lines []logLine) map[string]string {
	list := func(template string) string { return "[" + fill(lines, template, ",") + "]" }
	stream := func(host string) string {
		return `{"stream":{"node":"` + host + `","unit":"kubelet.service"},"values":[` + fill(onHost(lines, host), `["$NS",$MESSAGE]`, ",") + `]}`
	}
	return map[string]string{
		"filter-log-events": `{"events":` + list(`{"logStreamName":"$HOST-dataplane.systemd.kubelet.service","timestamp":$MS,"message":$MESSAGE,"ingestionTime":1,"eventId":"1"}`) + `,"searchedLogStreams":[]}`,
		"get-log-events":    `{"events":` + list(`{"timestamp":$MS,"message":$SHIPPED,"ingestionTime":1}`) + `,"nextForwardToken":"f/1"}`,
		"get-query-results": `{"results":` + list(`[{"field":"@timestamp","value":"$LOCAL"},{"field":"@logStream","value":"$HOST"},{"field":"@message","value":$MESSAGE},{"field":"@ptr","value":"x"}]`) + `,"status":"Complete"}`,
		"Logs Insights":     list(`{"@timestamp":"$LOCAL","@message":$RECORD}`),
		"query_range":       `{"status":"success","data":{"resultType":"streams","result":[` + stream("node-1") + "," + stream("node-2") + `],"stats":{}}}`,
		"Explore":           list(`{"line":$MESSAGE,"timestamp":"$NS","date":"$ISO","fields":{"node_name":"$HOST"}}`),
		"gcloud":            list(cloudLoggingEntry),
		"gcloud, as text":   list(`{"labels":{"compute.googleapis.com/resource_name":"$HOST"},"textPayload":$MESSAGE,"timestamp":"$ISO"}`),
		"hits":              `{"took":1,"hits":{"total":{"value":9},"hits":` + list(`{"_index":"logs","_source":{"@timestamp":"$ISO","agent":{"name":"beat-1"},"host":{"name":"$HOST"},"message":$MESSAGE},"sort":[$MS]}`) + `}}`,
		"hits with fields":  `{"hits":{"hits":` + list(`{"fields":{"@timestamp":["$ISO"],"host.name":["$HOST"],"message":[$MESSAGE]}}`) + `}}`,
	}
}

func lineExports(lines []logLine) map[string]string {
	return map[string]string{
		"S3":            fill(lines, "$ISO $RECORD", "\n"),
		"logcli":        "Common labels: {unit=\"kubelet.service\"}\n" + fill(lines, `$ISO {job="journal", node="$HOST"}   $TEXT`, "\n"),
		"logcli jsonl":  fill(lines, `{"labels":{"node":"$HOST"},"line":$MESSAGE,"timestamp":"$ISO"}`, "\n"),
		"Explore's txt": "Line limit: 1000\nTotal bytes processed: \"1 MB\"\n\n\n" + fill(lines, "$MS\t$ISO\t$RECORD", "\n"),
		"NDJSON":        fill(lines, `{"index":{}}`+"\n"+`{"@timestamp":"$ISO","log":$MESSAGE,"kubernetes":{"host":"$HOST"}}`, "\n"),
		"run-on JSON":   fill(lines, `{"@timestamp":"$ISO","host":"$HOST","message":$MESSAGE}`, ""),
		"journalctl":    fill(lines, "$ISO $HOST kubelet[7]: $TEXT", "\n"),
		"gcloud's YAML": "---\n" + strings.Join(toYAML(strings.Split(fill(lines, cloudLoggingEntry, "\n"), "\n")...), "---\n"),
	}
}

func toYAML(documents ...string) []string {
	for i, document := range documents {
		converted, err := yaml.JSONToYAML([]byte(strings.ReplaceAll(document, `\ud83d\ude00`, "😀")))
		if err != nil {
			panic(err)
		}
		documents[i] = string(converted)
	}
	return documents
}

func csvExports(lines []logLine, separator rune) map[string]string {
	table := func(header, template string) string {
		var text strings.Builder
		w := csv.NewWriter(&text)
		w.Comma = separator
		for _, row := range strings.Split(header+"\n"+fill(lines, template, "\n"), "\n") {
			_ = w.Write(strings.Split(row, "|")) // A Builder does not fail.
		}
		w.Flush()
		return text.String()
	}
	return map[string]string{
		"CloudWatch":       table("timestamp|message", "$MS|$RECORD"),
		"Logs Insights":    table("@timestamp|@message|@logStream|@log", "$LOCAL|$TEXT|kubelet.service-$HOST|1:/eks"),
		"Explore":          table("Date|labels|Time|Line|tsNs|id", `$ISO|{"node":"$HOST"}|$LOCAL|$TEXT|$NS|a`),
		"Cloud Logging":    table("insertId|jsonPayload.MESSAGE|resource.labels.node_name|resource.type|textPayload|timestamp", "a|$TEXT|$HOST|k8s_node||$ISO"),
		"Kibana":           table("@timestamp|_id|host.name|message", "$KIBANA|-|$HOST|$TEXT"),
		"Kibana's _source": table("Time|_source", "$KIBANA|$RECORD"),
		"no header":        strings.TrimPrefix(table("x", "$MS|$RECORD"), "x\n"),
		"rounded times":    table("timestamp|message", "1.70929E+12|$RECORD"),
	}
}

func indented(document string) string {
	text, err := json.MarshalIndent(json.RawMessage(document), "", "    ")
	if err != nil {
		panic(err)
	}
	return string(text)
}

// asSaved gives a text as it is, and as Windows saves it.
func asSaved(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf) // The text is valid.
	return map[string]string{"": text, ", with a BOM and CRLF": "\ufeff" + crlf, ", with CR": strings.ReplaceAll(text, "\n", "\r"), ", in UTF-16": wide, ", below a command": "$ export-logs --since 1h\n" + text + "\n$ \n"}
}

func allExports(lines []logLine) map[string]string {
	exports := lineExports(lines)
	for name, text := range jsonExports(lines) {
		exports[name+", on one line"], exports[name+", indented"] = text, indented(text)
	}
	for _, separator := range ",;\t" {
		for name, text := range csvExports(lines, separator) {
			if separator == ';' {
				text = "sep=;\n" + text
			}
			exports[fmt.Sprintf("%s, with %q", name, separator)] = text
		}
	}
	return exports
}

func TestEveryExportGivesTheSameFindings(t *testing.T) {
	newestFirst := incident()
	slices.Reverse(newestFirst)
	for order, lines := range map[string][]logLine{"oldest first": incident(), "newest first": newestFirst} {
		for name, export := range allExports(lines) {
			for form, text := range asSaved(export) {
				t.Run(name+", "+order+form, func(t *testing.T) {
					report := analyzeJSON(t, strings.NewReader(text), "--year=2024", "--zone=UTC")
					if got := outline(report); got != incidentOutline || len(report.Warnings) > 0 {
						t.Fatalf("got %s\n%q", got, report.Warnings)
					}
					if cause, end := report.Findings[0].Evidence[0], report.Findings[1].Message; !strings.HasSuffix(cause, "nas:/😀") || !strings.Contains(end, "recovery at 2024-03-01T10:05:10Z") {
						t.Errorf("got %s, and %s", cause, end)
					}
				})
			}
		}
	}
}

func TestALongExportThatStartsWithItsNewestLineShowsTheRecovery(t *testing.T) {
	lines := incident()
	i := slices.IndexFunc(lines, func(l logLine) bool { return strings.Contains(l.text, "startup duration") })
	filler := logLine{lines[i].at, "node-1", "I0301 10:05:10.000000 7 a.go:1] " + strings.Repeat("x", 100<<10)}
	lines = slices.Insert(lines, i, slices.Repeat([]logLine{filler}, 100)...)
	slices.Reverse(lines)
	t.Setenv("TMPDIR", t.TempDir())
	report := analyzeJSON(t, strings.NewReader("["+fill(lines, cloudLoggingEntry, ",")+"]"))
	if got := outline(report); got != incidentOutline || !strings.Contains(report.Findings[1].Message, "recovery at") {
		t.Errorf("got %s: %+v", got, report)
	}
}

func TestAnExportOfParsedJSONLines(t *testing.T) {
	const fields = `"caller":"a.go:1","err":"MountVolume.SetUp failed for volume \"data\" : secret \"key\" not found","msg":"Failed","pod":{"name":"db-0","namespace":"shop"},"ts":1709287201000.5`
	report := analyzeJSON(t, strings.NewReader(`[{"jsonPayload":{`+fields+`},"resource":{"labels":{"node_name":"n1"}}}]`))
	if got, want := outline(report), "[n1]\nn1 VolumeSourceMissing [shop/db-0] 2024-03-01 10:00:01 to 10:00:01 x1 over=false"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestAPodsLinesInAnExportAreNotTheKubelets(t *testing.T) {
	lines := onHost(incident(), "node-1")
	text := fill(lines[:3], `{"time":"$ISO","host":"$HOST","message":$MESSAGE}`, "\n") + "\n" +
		fill(lines, `{"time":"$ISO","log":$MESSAGE,"kubernetes":{"host":"node-9","container_name":"csi-attacher"}}`, "\n")
	if got := outline(analyzeJSON(t, strings.NewReader(text))); got != "[node-1]" {
		t.Errorf("got %s", got)
	}
}

func TestNoNodeIsMadeUp(t *testing.T) {
	const failure = `MountVolume.SetUp failed for volume "data" : mount failed: exit status 32`
	for _, text := range []string{
		"  Warning  FailedSync  2m (x21 over 6m)  kubelet, error determining status: rpc error: code = Unknown desc = Error: No such container: a",
		"I restarted the kubelet, which did not help.\n  Warning  FailedMount  2m  kubelet  " + failure,
		"Node: any\n  Warning  FailedMount  2m  kubelet  " + failure,
		"2m  Warning  FailedScheduling  pod/a   default-scheduler, default-scheduler-cp-1   0/3 nodes are available: 3 node(s) had volume node affinity conflict.  5m  3  a.17b",
		"2024-03-01T10:00:01Z E0301 10:00:01.000000 7 a.go:1] " + failure + "\n2024-03-01T10:00:01Z Mounting command: mount\n2024-03-01T10:00:02Z rpc error: " + failure,
		`{"events":[{"logStreamName":"kubelet-logs-1","timestamp":1709287201000,"message":` + js(failure) + `}]}`,
		`E0301 10:00:01.000000 7 a.go:1] Bind the role to system:node:name-of-the-node first`,
	} {
		if out, _ := analyzeText(strings.NewReader(text), "--output=json"); !strings.Contains(out, `"nodes": []`) {
			t.Errorf("%s: got %s", text, out)
		}
	}
}

// An export that is cut anywhere, or has a byte changed, must not crash, and one that is cut must not be called clear.
func TestADamagedExportIsNeverClear(t *testing.T) {
	random, lines := rand.New(rand.NewPCG(1, 2)), incident()
	for name, text := range jsonExports(lines[:12]) {
		for _, text := range []string{text, indented(text)} {
			for range 20 {
				at := 1 + random.IntN(len(text)-1)
				if out, err := analyzeText(strings.NewReader(text[:at])); err == nil {
					t.Fatalf("%s, cut to %s: got %s", name, text[:at], out)
				}
			}
		}
	}
	for name, text := range allExports(lines[:30]) {
		for range 10 {
			changed := []byte(text)
			changed[random.IntN(len(changed))] = "\"{}[],\n\\:-\x00"[random.IntN(11)]
			out, _ := analyzeText(strings.NewReader(string(changed)), "--output=json")
			if out != "" && !json.Valid([]byte(out)) {
				t.Fatalf("%s: got %s", name, out)
			}
		}
	}
}

// BenchmarkExports reads 100 MB of each form. Those that run on have it in one line, or in the longest lines that are not cut.
func BenchmarkExports(b *testing.B) {
	lines := incident()
	const own = `{"ts":$MS,"caller":"a.go:1","msg":"Hello"}`
	for name, part := range map[string]string{
		"array":         fill(lines, cloudLoggingEntry+",", ""),
		"CSV":           csvExports(lines, ',')["Kibana"],
		"YAML":          lineExports(lines)["gcloud's YAML"],
		"run-on":        fill(lines, own, ""),
		"run-on, lines": strings.Repeat(fill(lines, own, ""), 10) + "\n",
	} {
		b.Run(name, func(b *testing.B) {
			repeats := 1e8 / len(part)
			b.SetBytes(int64(repeats * len(part)))
			for b.Loop() {
				parts := []io.Reader{strings.NewReader(map[bool]string{true: "["}[name == "array"])}
				for range repeats {
					parts = append(parts, strings.NewReader(part))
				}
				parts = append(parts, strings.NewReader(map[bool]string{true: "{}]"}[name == "array"]))
				if report := analyzeJSON(b, io.MultiReader(parts...)); report.Recognised < repeats*len(lines)/2 {
					b.Fatal("recognised " + strconv.Itoa(report.Recognised))
				}
			}
		})
	}
}
