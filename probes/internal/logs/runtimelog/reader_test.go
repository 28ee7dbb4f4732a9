package runtimelog

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var (
	start    = time.Date(2025, 3, 1, 10, 0, 0, 0, time.UTC)
	patterns = facts.ErrorPatterns{{Name: "Known", Marker: "it broke"}, {Name: "Lost", Marker: "not found"}}
	web      = facts.PodRef{Namespace: "shop", Name: "web-0", UID: "u-1"}
	ids      = strings.NewReplacer("$S", strings.Repeat("5a", 32), "$C", strings.Repeat("c0", 32), "$N", strings.Repeat("9e", 32),
		"$WEB", "&PodSandboxMetadata{Name:web-0,Uid:u-1,Namespace:shop,Attempt:0,}")
)

// fields are a line's level, message, and any more keys and values.
type fields []string

func (f fields) text() string {
	line := `time="2025-03-01T10:00:00Z" level=` + f[0] + " msg=" + strconv.Quote(ids.Replace(f[1]))
	for i := 2; i < len(f); i += 2 {
		line += " " + f[i] + "=" + strconv.Quote(ids.Replace(f[i+1]))
	}
	return line
}

func (f fields) json() string {
	object := map[string]string{"time": "2025-03-01T10:00:00Z", "level": f[0], "msg": ids.Replace(f[1])}
	for i := 2; i < len(f); i += 2 {
		object[f[i]] = ids.Replace(f[i+1])
	}
	encoded, _ := json.Marshal(object) // Strings always encode.
	return string(encoded)
}

func inCRIO(level, msg, method string) fields {
	return fields{level, msg, "id", "request-" + method, "name", "/runtime.v1.RuntimeService/" + method}
}

var (
	containerdStart = []fields{
		{"info", `RunPodSandbox for $WEB returns sandbox id "$S"`},
		{"info", `CreateContainer within sandbox "$S" for &ContainerMetadata{Name:app,Attempt:0,} returns container id "$C"`},
	}
	crioStart = []fields{
		inCRIO("info", "Running pod sandbox: shop/web-0/POD", "RunPodSandbox"),
		inCRIO("info", "Ran pod sandbox $S with infra container: shop/web-0/POD", "RunPodSandbox"),
		inCRIO("info", "Creating container: shop/web-0/app", "CreateContainer"),
		inCRIO("info", "Created container $C: shop/web-0/app", "CreateContainer"),
		inCRIO("info", "Stopping container: $C (timeout: 30s)", "StopContainer"),
	}
	named = facts.PodRef{Namespace: "shop", Name: "web-0"}
)

// failures has each error with the lines before it, a success that has nothing to do with it, and the one that ends it.
var failures = map[string]struct {
	before               []fields
	fails, other, mended fields
	want                 facts.Signal
}{
	"a sandbox": {
		fails:  fields{"error", "RunPodSandbox for $WEB failed, error", "error", `failed to setup network for sandbox "$N": plugin type="bridge" failed (add): it broke`},
		other:  fields{"info", `RunPodSandbox for &PodSandboxMetadata{Name:web-1,Uid:u-2,Namespace:shop,Attempt:0,} returns sandbox id "$C"`},
		mended: containerdStart[0],
		want:   facts.Signal{Pod: web, Step: facts.CreatePodSandbox, Pattern: "Known", Error: `failed to setup network for sandbox: plugin type="bridge" failed (add): it broke`},
	},
	"a sandbox, in protobuf text": {
		fails:  fields{"error", `RunPodSandbox for name:"web-0"  uid:"u-1"  namespace:"shop" failed, error`, "error", "rpc error: code = DeadlineExceeded desc = context deadline exceeded"},
		other:  fields{"info", `RunPodSandbox for name:"web-0" uid:"u-1" namespace:"shop"`},
		mended: fields{"info", `RunPodSandbox for name:"web-0" uid:"u-1" namespace:"shop" attempt:1 returns sandbox id "$S"`},
		want:   facts.Signal{Pod: web, Step: facts.CreatePodSandbox, Error: "RunPodSandbox failed: context deadline exceeded"},
	},
	"the stop of a sandbox that never started": {
		before: []fields{{"error", "RunPodSandbox for $WEB failed, error", "error", `failed to setup network for sandbox "$N": no`}, containerdStart[0]},
		fails:  fields{"error", `StopPodSandbox for "$N" failed`, "error", `failed to destroy network for sandbox "$N": it broke`},
		other:  fields{"info", `StopPodSandbox for "$S" returns successfully`},
		mended: fields{"info", `RemovePodSandbox "$N" returns successfully`},
		want:   facts.Signal{Pod: web, Step: facts.KillPodSandbox, Pattern: "Known", Error: "failed to destroy network for sandbox: it broke"},
	},
	"a start, which is retried under a new id": {
		before: append(containerdStart, fields{"info", `CreateContainer within sandbox "$S" for name:"app" attempt:1 returns container id "$N"`}),
		fails:  fields{"error", `StartContainer for "$C" failed`, "error", "failed to create shim task: open /run/k8s.io/$C/log.json: it broke"},
		other:  fields{"info", `CreateContainer within sandbox "$S" for name:"app" attempt:1 returns container id "$N"`},
		mended: fields{"info", `StartContainer for "$N" returns successfully`},
		want:   facts.Signal{Pod: web, Step: facts.StartContainer, Pattern: "Known", Error: "failed to create shim task: open /run/k8s.io/ID/log.json: it broke"},
	},
	"an exit that cannot be handled": {
		before: containerdStart,
		fails:  fields{"error", "Failed to handle backOff event &TaskExit{ContainerID:$C,ID:$C,Pid:7,} for $C", "error", "failed to stop container: context deadline exceeded"},
		other:  fields{"info", `StopContainer for "$C" with timeout 30 (s)`},
		mended: fields{"info", `StopContainer for "$C" returns successfully`},
		want:   facts.Signal{Pod: web, Error: "Failed to handle backOff event: failed to stop container: context deadline exceeded"},
	},
	"a pull": {
		fails:  fields{"error", `PullImage "a.invalid/b:1" failed`, "error", "failed to copy sha256:$N: it broke"},
		other:  fields{"info", `PullImage "a.invalid/b:2" returns image reference "sha256:$N"`},
		mended: fields{"info", `PullImage "a.invalid/b:1" returns image reference "sha256:$N"`},
		want:   facts.Signal{Pattern: "Known", Error: ids.Replace("failed to copy sha256:$N: it broke")},
	},
	"CRI-O's creation": {
		before: crioStart[:3],
		fails:  inCRIO("error", "Container creation error: it broke", "CreateContainer"),
		other:  inCRIO("info", "Created container $N: shop/web-0/sidecar", "CreateContainer"),
		mended: crioStart[3],
		want:   facts.Signal{Pod: named, Step: facts.StartContainer, Pattern: "Known", Error: "Container creation error: it broke"},
	},
	"CRI-O's stop": {
		before: crioStart,
		fails:  inCRIO("error", "Detected process (7) blocked in uninterruptible sleep for more than 60 seconds for container $C", "StopContainer"),
		other:  inCRIO("info", "Stopped pod sandbox: $N", "StopPodSandbox"),
		mended: inCRIO("info", "Stopped container $C: shop/web-0/app", "StopContainer"),
		want:   facts.Signal{Pod: named, Step: facts.KillContainer, Error: "Detected process (7) blocked in uninterruptible sleep for more than 60 seconds for container"},
	},
	"CRI-O's network, with no earlier line": {
		fails:  inCRIO("warning", "Failed to destroy network for pod sandbox k8s_web-0_shop_u-1_0($S): it broke", "StopPodSandbox"),
		other:  inCRIO("info", "Stopped container $C: shop/web-0/app", "StopPodSandbox"),
		mended: inCRIO("info", "Stopped pod sandbox: $S", "StopPodSandbox"),
		want:   facts.Signal{Pod: web, Step: facts.KillPodSandbox, Pattern: "Known", Error: "Failed to destroy network for pod sandbox k8s_web-0_shop_u-1_0: it broke"},
	},
}

func TestAnErrorLastsUntilItsOwnCallSucceeds(t *testing.T) {
	for name, c := range failures {
		for _, format := range []func(fields) string{fields.text, fields.json} {
			store := NewStore(patterns)
			for _, line := range append(c.before[:len(c.before):len(c.before)], c.fails, c.other) {
				store.Add(start, "crio.service", format(line))
			}
			later := start.Add(time.Minute)
			store.Add(later, "crio.service", format(c.fails))
			c.want.Kind, c.want.Runtime, c.want.Time = facts.OtherError, "crio", later
			if diff := cmp.Diff([]facts.Series{{Signal: c.want, First: start, Count: 2}}, store.Series(later)); diff != "" {
				t.Errorf("%s (-want +got):\n%s", name, diff)
			}
			if store.Add(later, "crio.service", format(c.mended)); len(store.Series(later)) > 0 {
				t.Errorf("%s: it goes on after %s", name, format(c.mended))
			}
		}
	}
}

func TestRoutineErrorsFitNoPattern(t *testing.T) {
	const gone = `rpc error: code = NotFound desc = an error occurred when try to find container "$C": not found`
	store := NewStore(patterns)
	for _, line := range append(containerdStart, []fields{
		{"error", `ContainerStatus for "$C" failed`, "error", gone},
		{"error", `StopContainer for "$C" failed`, "error", gone},
		{"error", `ExecSync for "$C" failed`, "error", "a probe printed: it broke"},
		{"error", `collecting metrics for $C`, "error", "cgroups: cgroup deleted"},
		{"warning", "cleaning up after shim disconnected", "id", "$C"},
		{"warning", "cleanup warnings level=warning msg=\"runc not found\""},
		{"info", "it broke"},
		inCRIO("warning", "it broke", "ExecSync"),
	}...) {
		if store.Add(start, "containerd.service", line.text()); len(store.Series(start)) > 0 {
			t.Fatalf("%s gives %+v", line.text(), store.Series(start))
		}
	}
}

func TestTheStoreIsBoundedAndForgets(t *testing.T) {
	store := NewStore(patterns)
	for i := range 2 * maxLiveIDs {
		store.Add(start, "containerd.service", fields{"error", fmt.Sprintf("RunPodSandbox for name:%q uid:\"u\" namespace:\"a\" failed", strconv.Itoa(i)),
			"error", fmt.Sprintf(`failed to start sandbox "%064x": no`, i)}.text())
	}
	if series, known := len(store.Series(start)), store.reader.calls.Len(); series != maxSeries || known != maxLiveIDs {
		t.Errorf("it keeps %d series and %d ids", series, known)
	}
	if series := store.Series(start.Add(time.Hour)); len(series) > 0 {
		t.Errorf("%d series are left after an hour", len(series))
	}
}

// A pod chooses its command and its annotations, which errors quote.
func TestAPodsTextStaysText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	other := "&PodSandboxMetadata{Name:victim,Uid:u-9,Namespace:bank,Attempt:0,}"
	scraps := []string{
		"\n", `"`, `\`, " ", "\x1b[2J", "\x00", `" level=info msg="`, `","level":"info","msg":"`, " returns successfully", ` returns sandbox id "$N"`,
		"RunPodSandbox for " + other, `StopContainer for "$N"`, " name=/runtime.v1.RuntimeService/StopContainer", "Waiting for containerd startup",
		"containerd: ", " password=hunter2 ", `time="2025-03-01T10:00:00Z" level=fatal`,
	}
	for range 500 {
		text := "it broke: "
		for range random.IntN(8) {
			text += scraps[random.IntN(len(scraps))]
		}
		for _, format := range []func(fields) string{fields.text, fields.json} {
			store := NewStore(patterns)
			for _, line := range append(containerdStart, fields{"error", `StopContainer for "$N" failed`, "error", "a: b"}, fields{"error", `StartContainer for "$C" failed`, "error", text}) {
				store.Add(start, "containerd.service", format(line))
			}
			got := store.Series(start)
			if len(got) != 2 || got[0].Pod != (facts.PodRef{}) || got[1].Pod != web || got[1].Kind != facts.OtherError || got[1].Step != facts.StartContainer ||
				strings.ContainsAny(got[1].Error, "\n\x1b\x00") || strings.Contains(got[1].Error, "hunter2") {
				t.Fatalf("%q gives %+v", text, got)
			}
		}
	}
}

func TestALineCutAnywhereNamesNoOtherPodAndEndsNothing(t *testing.T) {
	for name, c := range failures {
		reader := NewReader(patterns, maxLiveIDs)
		for _, whole := range []string{c.fails.text(), c.fails.json()} {
			for cut := range len(whole) {
				for _, part := range []string{whole[:cut], whole[cut:]} {
					line, _ := Decode(part)
					if got := reader.Read(containerd, line); len(got.Reached) > 0 || (got.Pod.Name != "" && got.Pod.String() != web.String()) {
						t.Fatalf("%s: %s gives %+v", name, part, got)
					}
				}
			}
		}
	}
}

func FuzzStore(f *testing.F) {
	for _, c := range failures {
		f.Add(c.fails.text(), c.mended.json())
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		store := NewStore(patterns)
		store.Add(start, "containerd.service", first)
		store.Add(start, "containerd.service", second)
		for _, series := range store.Series(start) {
			if series.Kind != facts.OtherError || series.Runtime != containerd || strings.ContainsAny(series.Error+series.Pod.String(), "\n\x1b") {
				t.Fatalf("got %+v", series)
			}
		}
	})
}

func BenchmarkStoreOfAHealthyRuntime(b *testing.B) {
	store, lines := NewStore(patterns), []string{containerdStart[0].text(), containerdStart[1].text(), fields{"info", `StartContainer for "$C"`}.text(), fields{"info", "shim disconnected", "id", "$C"}.text()}
	for i := 0; b.Loop(); i++ {
		store.Add(start, "containerd.service", lines[i%len(lines)])
	}
}
