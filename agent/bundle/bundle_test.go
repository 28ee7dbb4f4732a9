package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lookAt replays one of the golden scenes, after change has had its snapshot.
func lookAt(t *testing.T, name string, change func(*facts.Snapshot)) *Look {
	t.Helper()
	content, err := os.ReadFile("../../deploy/golden/testdata/" + name + "/snapshot.json")
	must(t, err)
	var recorded facts.Scene
	must(t, json.Unmarshal(content, &recorded))
	if change != nil {
		change(recorded.Snapshot)
	}
	return &Look{Pass: api.NewPass(diagnose.Rulebook{}, recorded.Snapshot, recorded.Time), IsRoot: true}
}

func written(t *testing.T, c Contents) ([]byte, *Bundle) {
	t.Helper()
	archive, _, err := Write(c)
	must(t, err)
	b, err := Read(bytes.NewReader(archive))
	must(t, err)
	return archive, b
}

func replayOf(archive []byte) (api.Replay, error) {
	b, err := Read(bytes.NewReader(archive))
	if err != nil {
		return api.Replay{}, err
	}
	return b.Replay()
}

// edited packs a bundle again with one replacement in a member.
func edited(t *testing.T, b *Bundle, name, old, replacement string) []byte {
	t.Helper()
	if !bytes.Contains(b.members[name], []byte(old)) {
		t.Fatalf("%s lacks %s", name, old)
	}
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	for _, member := range append([]string{manifestName}, b.Manifest.Members...) {
		content := b.members[member]
		if member == name {
			content = bytes.Replace(content, []byte(old), []byte(replacement), 1)
		}
		must(t, files.WriteHeader(&tar.Header{Name: member, Size: int64(len(content))}))
		_, err := files.Write(content)
		must(t, err)
	}
	must(t, files.Close())
	must(t, zipped.Close())
	return archive.Bytes()
}

func reasonsOf(findings []api.Finding) (reasons []diagnose.Reason) {
	for _, f := range findings {
		reasons = append(reasons, f.Reason)
	}
	return reasons
}

// These bundles were made in the lab, and must never change.
func TestEachStoredBundleReplaysToItsFindings(t *testing.T) {
	stored := map[string][]diagnose.Reason{
		"version-1-agent.tar.gz":      {"ContainerStartFailed", "ContainerStartFailed", "ContainerStartFailed", "VolumeMountFailed", "VolumeMountFailed", "PodStuck"},
		"version-1-configured.tar.gz": {"VolumeMountFailed", "BadOption"},
	}
	if _, ok := stored[fmt.Sprintf("version-%d-agent.tar.gz", Version)]; !ok {
		t.Errorf("add a bundle of version %d; the cluster tests' flag -samples makes one", Version)
	}
	for name, want := range stored {
		archive, err := os.ReadFile("testdata/" + name)
		must(t, err)
		replay, err := replayOf(archive)
		must(t, err)
		if got := reasonsOf(replay.Findings); !slices.Equal(got, want) || len(replay.Warnings) > 0 || len(replay.History.Findings) == 0 {
			t.Errorf("%s: got %v, the warnings %q and %d past findings", name, got, replay.Warnings, len(replay.History.Findings))
		}
	}
}

// fill puts text in every string that v can hold.
func fill(v reflect.Value, text string) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case kind == reflect.String:
		v.SetString(text)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), text)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), text)
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), text)
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key, text)
		fill(value, text)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	}
}

func TestEveryTextOfTheFactsIsRedactedInACopy(t *testing.T) {
	var snapshot facts.Snapshot
	fill(reflect.ValueOf(&snapshot).Elem(), "//me:zq7xv@files/share -o password=zq7xv \x1b[2J")
	snapshot.Cluster, snapshot.Saved = nil, nil
	// A command must stay fit to paste, so it is not redacted. The API allows no such text in the names that go into one.
	snapshot.Pods.Items[0].Namespace, snapshot.Pods.Items[0].Name = "shop", "db"
	before, err := json.Marshal(snapshot)
	must(t, err)
	_, b := written(t, Contents{Look: &Look{Pass: api.NewPass(diagnose.Rulebook{}, &snapshot, time.Unix(1e9, 0))}})
	for name, content := range b.members {
		if i := max(bytes.Index(content, []byte("zq7xv")), bytes.IndexByte(content, 0x1b), bytes.Index(content, []byte(`\u001b`))); i >= 0 {
			t.Errorf("%s leaks: %s", name, content[max(0, i-100):i+5])
		}
	}
	if got, want := bytes.Count(b.members[factsName], []byte("REDACTED")), bytes.Count(before, []byte("zq7xv")); got < want || want < 400 {
		t.Errorf("%d of %d are redacted", got, want)
	}
	if after, _ := json.Marshal(snapshot); !bytes.Equal(before, after) {
		t.Error("the agent's own snapshot has changed")
	}
}

func TestNeitherTheArgumentsNorTheOutputOfAHookOrAProbeAreKept(t *testing.T) {
	for text, want := range map[string]string{
		`Exec lifecycle hook ([join sesame]) for Container "a" in Pod "b" failed - error: command 'join sesame' exited with 1: sesame, message: "sesame"`: "Exec lifecycle hook ... exited with 1",
		`Http lifecycle hook (/sesame) for Container "a" failed - error: dial tcp: connection refused`:                                                    "Http lifecycle hook ... connection refused",
		`PreStop hook failed: PreStopHook failed: command 'leave sesame' exited with 137`:                                                                 "PreStopHook failed ... exited with 137",
		`Readiness probe failed: sesame`:                                    "Readiness probe failed",
		`container &Container{Name:a,Args:[sesame],} start failed in pod b`: "&Container{",
	} {
		look := lookAt(t, "mount-stale", func(s *facts.Snapshot) {
			s.Log.Series = []facts.Series{{Signal: facts.Signal{Error: text}}}
			s.Pods.Items[0].Next = facts.Container{Reason: "PostStartHookError", Message: "sesame"}
			s.Pods.Items[0].Later = []facts.Container{{Reason: text, Message: "PostStart Hook Failed"}}
		})
		look.Pass.Evident[0].Evidence = text
		history := api.HistoryReport{Findings: []api.PastFinding{{Finding: api.Finding{Evidence: []string{text}}}}, Events: []api.PastEvent{{Message: text}}, Unverified: []string{text}}
		_, b := written(t, Contents{Look: look, History: &history})
		for name, content := range b.members {
			if bytes.Contains(content, []byte("sesame")) {
				t.Errorf("%s leaks from %s", name, text)
			}
		}
		if got := string(b.members[logName]); !strings.Contains(got, "| "+want+"\n") || withoutPodText(want) != want || history.Events[0].Message != text {
			t.Errorf("want %q in %s", want, got)
		}
	}
	for _, text := range []string{"modprobe failed: exit status 1", "error running prestart hook #0: exit status 1", "command 'mount' exited with 32: no such share"} {
		if got := withoutPodText(text); got != text {
			t.Errorf("got %q for %q", got, text)
		}
	}
}

func TestWhatOnlyEarlierSnapshotsShowedIsReplayed(t *testing.T) {
	backdated, unsure := lookAt(t, "mount-stale", nil), lookAt(t, "mount-stale", nil)
	backdated.Pass.Evident[0].Since = time.Unix(1e9, 0)
	unsure.Pass.Evident, unsure.IsRoot = nil, false
	for _, look := range []*Look{backdated, unsure} {
		archive, _ := written(t, Contents{Look: look})
		replay, err := replayOf(archive)
		must(t, err)
		if diff := cmp.Diff(look.Pass.Check(look.IsRoot), replay.Check); diff != "" {
			t.Errorf("(-live +replayed):\n%s", diff)
		}
	}
}

func TestAFloodIsCutToFitAndKeepsTheCause(t *testing.T) {
	look := lookAt(t, "mount-failed", func(s *facts.Snapshot) {
		for i := range 9000 {
			noise := facts.Series{Count: 1, First: s.Log.Series[0].Time, Signal: facts.Signal{Kind: facts.OtherError, Time: s.Log.Series[0].Time, Error: strings.Repeat("noise ", 60)}}
			noise.Pod = facts.PodRef{Namespace: "noisy", Name: fmt.Sprint("pod-", i)}
			s.Log.Series = append(s.Log.Series, noise)
		}
	})
	history := api.NewHistoryReport(api.HistoryQuery{}, "n1", look.Pass.Time)
	history.Findings = []api.PastFinding{{Finding: api.Finding{Reason: "MountHung", Owner: diagnose.OwnerStorage}}}
	for range 2000 {
		history.Findings = append(history.Findings, api.PastFinding{
			Finding: api.Finding{Reason: "PodStuck", Owner: diagnose.OwnerWorkload, Message: strings.Repeat("noise ", 250)}, LastSeen: look.Pass.Time,
		})
	}
	_, b := written(t, Contents{Look: look, History: &history})
	replay, err := b.Replay()
	must(t, err)
	want := []string{"older findings of history.json", "older lines of log.txt", "9000 logged errors of facts.json"}
	if !slices.EqualFunc(b.Manifest.LeftOut, want, strings.Contains) {
		t.Errorf("got %q, want %q", b.Manifest.LeftOut, want)
	}
	if got := reasonsOf(replay.Findings); !slices.Equal(got, []diagnose.Reason{"VolumeMountFailed", "VolumeMountFailed"}) || len(replay.Warnings) > 0 || replay.History.Findings[0].Reason != "MountHung" {
		t.Errorf("got %v, %q and first %s", got, replay.Warnings, replay.History.Findings[0].Reason)
	}
}

func TestFactsThatCannotFitLeaveTheFindings(t *testing.T) {
	_, b := written(t, Contents{Look: lookAt(t, "mount-stale", func(s *facts.Snapshot) {
		s.Pods.Awaited = slices.Repeat([]string{strings.Repeat("a", 1<<10)}, maxFacts>>10)
	})})
	replay, err := b.Replay()
	if err != nil || len(replay.Findings) != 1 || len(replay.Warnings) != 1 || !slices.Equal(b.Manifest.LeftOut, []string{"All of facts.json, for the size limit."}) {
		t.Errorf("got %+v, %v", replay, err)
	}
}

func TestABundleThatCannotBeTrustedIsRefused(t *testing.T) {
	archive, b := written(t, Contents{Look: lookAt(t, "mount-stale", nil)})
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	must(t, err)
	plain, err := io.ReadAll(unzipped)
	must(t, err)
	for want, archive := range map[string][]byte{
		"of version 2, and this nodesleuth reads none past 1": edited(t, b, manifestName, `"version": 1`, `"version": 2`),
		"has no version":            edited(t, b, manifestName, `"version": 1,`, ""),
		"more than 12 MiB":          edited(t, b, factsName, "{", "{"+strings.Repeat(" ", MaxSize)),
		"facts.json: invalid":       edited(t, b, factsName, "{", "{{"),
		"the rules cannot read":     edited(t, b, factsName, string(b.members[factsName]), "{}"),
		"has been cut short":        archive[:len(archive)-4],
		"facts.json is missing":     plain[:bytes.LastIndex(plain, []byte(factsName+"\x00"))],
		"which is the limit for a ": append(slices.Clone(plain), make([]byte, MaxSize)...),
	} {
		if _, isBundle := Recognise(bytes.NewReader(archive)); !isBundle {
			t.Errorf("%s: it is not recognised", want)
		}
		if _, err := replayOf(archive); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	intact, err := replayOf(plain)
	must(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		at, flipped := random.IntN(len(archive)), slices.Clone(archive)
		flipped[at] ^= 1 << random.IntN(8)
		if _, err := replayOf(archive[:at]); err == nil {
			t.Fatalf("it is read though cut at %d", at)
		}
		if got, err := replayOf(flipped); err == nil && !cmp.Equal(got, intact) {
			t.Fatalf("a bit flipped at %d changes the answer", at)
		}
	}
}

func TestABundleThatIsReadOtherwiseIsNoAllClear(t *testing.T) {
	_, b := written(t, Contents{Look: lookAt(t, "mount-stale", nil)})
	replay, err := replayOf(edited(t, b, factsName, `"Remotes":`, `"Shares":`))
	if err != nil || len(replay.Findings) > 0 || !replay.Blind || len(replay.Warnings) != 2 || !slices.Equal(reasonsOf(replay.Recorded), []diagnose.Reason{"MountStale"}) {
		t.Errorf("got %+v, %v", replay, err)
	}
}

func TestRecognisingLosesNothingOfALog(t *testing.T) {
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err := writer.Write(bytes.Repeat([]byte("a line\n"), 1<<16))
	must(t, err)
	must(t, writer.Close())
	for _, log := range []string{"", "x", "\x1f\x8b", manifestName + " is mentioned\n", strings.Repeat("a line\n", 1<<16), zipped.String()} {
		whole, isBundle := Recognise(strings.NewReader(log))
		if again, _ := io.ReadAll(whole); isBundle || string(again) != log {
			t.Errorf("%.40q: got %t, and %d of %d bytes", log, isBundle, len(again), len(log))
		}
	}
}
