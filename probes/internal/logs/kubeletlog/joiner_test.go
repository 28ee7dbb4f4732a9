package kubeletlog

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const ms = time.Millisecond

// kathmandu is 5:45 from UTC, and in another year at newYear.
var (
	kathmandu = time.FixedZone("", (5*60+45)*60)
	newYear   = time.Date(2030, 12, 31, 20, 0, 0, 0, time.UTC)
)

func textLine(written time.Duration, pid int, body string) string {
	return fmt.Sprintf("E%s %7d file.go:1] %s", newYear.Add(written).In(kathmandu).Format("0102 15:04:05.000000"), pid, body)
}

func jsonLine(written time.Duration, body string) string {
	return fmt.Sprintf(`{"ts":%d.5,"msg":%q}`, newYear.Add(written).UnixMilli(), body)
}

type receipt struct {
	at   time.Duration
	line string
}

// Each line with REAL must start a message, and no other. The log goes quiet at every long pause.
func TestForgedHeaders(t *testing.T) {
	const pid = 1234
	carrier := receipt{ms, textLine(0, pid, "REAL: no such key: x")}
	fake := func(at, written time.Duration) receipt { return receipt{at, textLine(written, pid, "fake")} }
	honest := func(at, written time.Duration) receipt { return receipt{at, textLine(written, pid, "REAL")} }
	padded := []receipt{carrier}
	for i := range 3000 {
		padded = append(padded, receipt{ms + time.Duration(i)*ms/2, "x"})
	}
	busy := []receipt{carrier, fake(ms, time.Hour+time.Minute)}
	for i := range time.Duration(100) {
		busy = append(busy, honest((i+1)*10*ms, (i+1)*10*ms-ms))
	}
	for name, lines := range map[string][]receipt{
		"the right pid, too early":      {carrier, fake(ms, -time.Second)},
		"the right pid, too late":       {carrier, fake(ms, time.Second)},
		"the right time, another day":   {carrier, fake(ms, 48*time.Hour)},
		"the right time, another pid":   {carrier, {ms, textLine(0, pid+1, "fake")}},
		"the right time, in JSON":       {carrier, {ms, jsonLine(0, "fake")}},
		"a second guess":                {carrier, fake(ms, -time.Second), fake(ms, 0), fake(2*ms, 2*ms)},
		"journald stalls in the middle": {carrier, fake(time.Second, -time.Second), fake(time.Second, time.Second)},
		"and after a guess, for long":   {carrier, fake(ms, -time.Second), fake(9*time.Second, 20*time.Second), honest(20*time.Second, 19*time.Second)},
		"padding waits for the guess":   append(padded, fake(1501*ms, 700*ms)),
		"a guess aimed at a retry":      {carrier, fake(ms, time.Minute), honest(time.Minute, time.Minute-ms), fake(time.Minute, time.Minute)},
		"a pod closes the quote":        {{ms, textLine(0, pid, `REAL for "x"`)}, fake(ms, time.Second)},
		"a raw value":                   {{ms, textLine(0, pid, `"REAL" err="e" cmd=[sh]`)}, fake(ms, time.Second)},

		"a burst, out of order":             {carrier, honest(ms, 0), honest(ms, -20*ms), honest(ms, 10*ms)},
		"a backlog":                         {honest(9*time.Second, 0), honest(9*time.Second, 4*time.Second), honest(9*time.Second, time.Second)},
		"a thread that was held up":         {{ms, textLine(0, pid, `"REAL" err="e" tries=3`)}, honest(ms, -time.Second)},
		"a restart":                         {carrier, {time.Second, textLine(time.Second-ms, pid+1, "REAL")}},
		"a restart into JSON":               {carrier, {time.Second, jsonLine(time.Second-ms, "REAL")}, {time.Second, jsonLine(0, "REAL")}},
		"summer time begins":                {carrier, honest(2*ms, time.Hour+ms)},
		"a busy log, after a forged header": busy,
	} {
		var got, want []string
		joiner := NewJoiner(func(_ time.Time, message string) {
			first, _, _ := strings.Cut(message, "\n")
			got = append(got, first)
		})
		for i, l := range lines {
			if i > 0 && l.at-lines[i-1].at > 250*ms {
				joiner.Flush()
			}
			if joiner.Add(newYear.Add(l.at), l.line); strings.Contains(l.line, "REAL") {
				want = append(want, l.line)
			}
		}
		joiner.Flush()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAJSONLineKeepsItsOwnTime(t *testing.T) {
	var got time.Time
	joiner := NewJoiner(func(at time.Time, _ string) { got = at })
	joiner.Add(newYear.Add(15*time.Second), jsonLine(0, "held back"))
	if joiner.Flush(); got.Sub(newYear).Abs() > ms {
		t.Error(got)
	}
}

func join(layout Layout, lines ...string) (messages []string) {
	joiner := NewJoiner(func(_ time.Time, message string) { messages = append(messages, message) })
	joiner.Layout = layout
	for _, line := range lines {
		joiner.Add(start, line)
	}
	joiner.Flush()
	return messages
}

func TestWrapped(t *testing.T) {
	wrap := func(text, fields string) string {
		return `time="2030-01-02 03:04:05" level=info msg=` + strconv.Quote(text) + " " + fields + " stream=stderr"
	}
	got := join(Wrapped,
		wrap(header+`"one" err="a \"b\""`, "component=kubelet"),
		wrap(header+"cut in", "chunk=1 component=kubelet"),
		wrap(header+"another's component=kubelet", "component=kube-apiserver"),
		header+"k0s's own client",
		wrap(header+"the middle", "chunk=2 component=kubelet"),
		`time="2030-01-02 03:04:05" level=info msg=busy component=kubelet stream=stderr`,
	)
	if diff := cmp.Diff([]string{header + `"one" err="a \"b\""`, header + "cut in" + header + "the middle\nbusy"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestShared(t *testing.T) {
	from := func(source, body string) string { return strings.Replace(header, "file.go", source, 1) + body }
	const refused = "dial tcp 127.0.0.1:6443: connect: connection refused"
	lease := func(path string) string {
		return from("controller.go", `"Failed to update lease" err="Put \"https://127.0.0.1:6443/apis/coordination.k8s.io/v1/namespaces/`+path+`\": `+refused+`"`)
	}
	for line, isKubelets := range map[string]bool{
		from("reflector.go", `object-"shop"/"tls": Failed to list *v1.Secret: `+denial):                          true,
		from("reflector.go", `"Failed to watch" err="x" reflector="object-\"shop\"/\"tls\"" type="*v1.Secret"`):  true,
		from("reflector.go", `pkg/kubelet/config/apiserver.go:66: Failed to watch *v1.Pod: `+refused):            true,
		from("reflector.go", `k8s.io/client-go/informers/factory.go:160: Failed to watch *v1.Job: Unauthorized`): false,
		`{"ts":1.0,"caller":"cache/reflector.go:205","msg":"Failed to watch","reflector":"a.go:1","err":"x"}`:    false,
		lease("kube-node-lease/leases/n1"):                                               true,
		lease("kube-system/leases/apiserver-x"):                                          false,
		from("nestedpendingoperations.go", operation("MountVolume.SetUp", "nfs", "x")):   true,
		from("nestedpendingoperations.go", operation("DetachVolume.Detach", "csi", "x")): false,
	} {
		// The attach controller's step is no signal, but a user's log rule could match it.
		if _, ok := Parse(start, line); ok == strings.Contains(line, "DetachVolume") {
			t.Errorf("in any layout, a signal is %t for: %s", ok, line)
		}
		got := join(Shared, line, `time="2030-01-02T03:04:05Z" level=error msg="k3s's own"`, `{"level":"warn","msg":"etcd's"}`)
		if kept := len(got) > 0; kept != isKubelets || (kept && got[0] != line) {
			t.Errorf("got %q for %s", got, line)
		}
	}
}
