package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const whole = `# Every key.
probes:
  disable: [ebpf, ptrace]
eventsOnly: true
reasons:
  OrphanedPodVolume: {enabled: false}
  MountHung: &patient
    eventAfter: 1m
    conditionAfter: 10m
    afterBoot: 0
  VolumeIOError: *patient
  APIServerSlow: {eventsOnly: yes}
logRules:
  - reason: ImageGCFailing
    pattern: |
      ^"Image garbage collection failed
    owner: control plane
    count: 2
    clearAfter: 10m
    message: the kubelet cannot
      free space
    next: Look at df!
  - {reason: Evicting, pattern: "\bevict\\w+"}
`

var samePattern = cmp.Comparer(func(a, b *regexp.Regexp) bool { return a.String() == b.String() })

func TestEveryKeyHoweverItIsSaved(t *testing.T) {
	patient := diagnose.Override{EventAfter: new(time.Minute), ConditionAfter: new(10 * time.Minute), AfterBoot: new(time.Duration(0))}
	want := Config{Disabled: []facts.ProbeName{facts.EBPFProbe, facts.PtraceProbe}, Tuning: diagnose.Tuning{
		EventsOnly: true,
		Reasons: map[diagnose.Reason]diagnose.Override{
			"OrphanedPodVolume": {Off: true}, "MountHung": patient, "VolumeIOError": patient, "APIServerSlow": {EventsOnly: true},
		},
		LogRules: []diagnose.LogRule{
			{
				Reason: "ImageGCFailing", Pattern: regexp.MustCompile(`^"Image garbage collection failed`), Owner: diagnose.OwnerControlPlane,
				Count: 2, ClearAfter: 10 * time.Minute, Message: "the kubelet cannot free space.", Next: "Look at df!",
			},
			{Reason: "Evicting", Pattern: regexp.MustCompile(`\bevict\w+`), Owner: diagnose.OwnerNode, Count: 1, ClearAfter: 5 * time.Minute},
		},
	}}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain": whole, "CRLF": strings.ReplaceAll(whole, "\n", "\r\n"), "BOM": "\ufeff" + whole, "UTF-16": utf16, "markers": "---\n" + whole + "---\n",
	} {
		got, err := parse("c.yaml", []byte(text))
		if diff := cmp.Diff(want, got, samePattern); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
	if !want.IsOff(facts.MountCallsProbe) || want.IsOff(facts.RBDProbe) {
		t.Error("ptrace must take mountCalls with it, and nothing else")
	}
}

func TestAnEmptyFileGivesTheDefaults(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "{}", "---\n", "probes:\nlogRules:\n", `{"probes": {"disable": []}}`} {
		if got, err := parse("c.yaml", []byte(text)); err != nil || !cmp.Equal(got, Config{}) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	const rule = "logRules:\n- reason: Mine\n"
	for text, want := range map[string]string{
		"\nevents_only: true":                           `2: there is no key "events_only"; did you mean eventsOnly?`,
		"probes:\n  enable: [rbd]":                      `2: there is no key "enable"; use one of: disable`,
		"probes:\n  disable:\n  - rbd\n  - eBPF":        `4: there is no probe "eBPF"; did you mean ebpf?`,
		"probes:\n  disable: rbd":                       "2: give a list here",
		"- eventsOnly":                                  `1: give "key: value" pairs here`,
		"eventsOnly: true\neventsOnly: false":           `2: mapping key "eventsOnly" already defined at line 1`,
		"eventsOnly: maybe":                             "1: write true or false here",
		"eventsOnly:":                                   "1: the value is missing",
		"eventsOnly: true\n---\nprobes:":                "3: a second document",
		"reasons:\n  mounthung: {}":                     "2: there is no reason \"mounthung\"; did you mean MountHung?",
		"reasons:\n  RBDProblem: {}":                    "2: there is no reason \"RBDProblem\"; nodesleuth reasons",
		"reasons:\n  MountHung: off":                    `2: give "key: value" pairs here`,
		"reasons:\n  MountHung:\n    eventAfter: 30":    `3: "30" is not a length of time`,
		"reasons:\n  MountHung: {afterBoot: -1s}":       `2: "-1s" is not a length of time`,
		"reasons:\n  MountHung: {conditionAfter: 1s}":   "2: the condition cannot come before the Event",
		"reasons:\n  OrphanedPodVolume: {afterBoot: 0}": "2: OrphanedPodVolume gives only Events",
		rule:                                                       "2: a log rule needs a reason and a pattern",
		rule + "  pattern: a\n  Count: 2":                          `4: there is no key "Count"; did you mean count?`,
		rule + "  pattern: a\n  count: 1.5":                        `4: "1.5" is not a whole number`,
		rule + "  pattern: a\n  message: #1":                       "4: the value is missing",
		rule + "  pattern: (a":                                     "3: the pattern is not in RE2 syntax: missing closing )",
		rule + "  pattern: a|":                                     "3: the pattern matches empty text",
		rule + "  pattern: [a-z]":                                  "3: give one value here; put it in single quotes",
		rule + "  pattern: a\n  count: 0":                          `4: "0" is not a whole number`,
		rule + "  pattern: a\n  clearAfter: 1h":                    "4: clearAfter must be from 10s to 10m",
		rule + "  pattern: a\n  owner: workload":                   `4: there is no owner "workload"`,
		rule + "  pattern: a\n  next: " + strings.Repeat("x", 301): "4: the text is over 300",
		rule + "  pattern: a\n- {reason: Mine, pattern: b}":        "4: an earlier rule has the reason Mine",
		"logRules:\n- {reason: Resolved, pattern: a}":              "2: Resolved is one of nodesleuth's own",
		"logRules:\n- {reason: my rule, pattern: a}":               `2: "my rule" cannot be a reason`,

		"a: b: c":                                 "1: this is not valid YAML: mapping values",
		"# x\nprobes:\n\tdisable: []\n# y":        "3: this is not valid YAML: indent with spaces",
		rule + "  pattern: \"\\d\"\n  count: 1\n": "3: this is not valid YAML: found unknown escape character; put a pattern in single quotes",
		rule + "  count: 1\n pattern: a\n# y\n":   "4: this is not valid YAML",
		rule + "  pattern: 'a\n  count: 1\n":      "3: this is not valid YAML: found unexpected end of stream",
		rule + "  pattern: 'a\n- pattern: 'b'\n":  "3: this is not valid YAML: a quote is not closed",
		"\n\nprobes: *nothing\n# y\n":             "3: this is not valid YAML: unknown anchor",
		"p\x00r\x00o\x00":                         "1: this is not valid YAML: save the file as UTF-8",
		"\xff\xfe\n\x00\t\x00a\x00\n\x00":         "2: this is not valid YAML: indent with spaces",
		"\n# caf\xe9\nprobes:\n":                  "2: this is not valid YAML: save the file as UTF-8",
	} {
		if _, err := parse("c.yaml", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "c.yaml:"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q:\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestAllMistakesAreReportedAtOnce(t *testing.T) {
	text := "typo: 1\nlogRules:\n"
	for i := range maxLogRules + 1 {
		text += "- {reason: R" + strings.Repeat("x", i) + ", pattern: a}\n"
	}
	_, err := parse("c.yaml", []byte(text))
	if err == nil || !regexp.MustCompile(`^c.yaml:1: .*\nc.yaml:35: there can be at most 32 log rules$`).MatchString(err.Error()) {
		t.Errorf("got %v", err)
	}
}

func TestLoadRefusesWhatIsNoConfig(t *testing.T) {
	dir := t.TempDir()
	large := filepath.Join(dir, "large")
	if err := os.WriteFile(large, make([]byte, maxSize+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{dir: "is a directory", filepath.Join(dir, "none"): "no such file", large: "over 1 MiB"} {
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}

func TestTheManualIsRight(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	if len(examples) == 0 {
		t.Error("it has no example")
	}
	for _, example := range examples {
		if _, err := parse("an example", example[1]); err != nil {
			t.Error(err)
		}
	}
	for _, probe := range facts.OptionalProbes {
		if !strings.Contains(string(page), "| `"+string(probe)+"` |") {
			t.Errorf("it lacks the probe %s", probe)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(whole))
	f.Add([]byte("a: &a [*a]\nreasons: &b {MountHung: *b}"))
	located := regexp.MustCompile(`^c\.yaml:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := parse("c.yaml", text); err != nil && !located.MatchString(err.Error()) {
			t.Errorf("no line in: %v", err)
		}
	})
}
