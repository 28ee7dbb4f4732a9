//go:build root

package journal

import (
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// keepWriting starts a kubelet that stays, as the machine's writer, and returns its input.
func (m *machine) keepWriting() io.Writer {
	m.t.Helper()
	writer := m.as(kubelet.Name, "systemd-cat cat")
	stdin, err := writer.StdinPipe()
	must(m.t, err)
	must(m.t, writer.Start())
	m.t.Cleanup(func() { _, _ = writer.Process.Kill(), writer.Wait() })
	eventually(m.t, "the stream is open", func() bool {
		link, _ := os.Readlink("/proc/" + strconv.Itoa(writer.Process.Pid) + "/fd/2")
		return strings.HasPrefix(link, "socket:")
	})
	m.writer.Store(int64(writer.Process.Pid))
	return stdin
}

func (tl *tail) wantWorking() {
	tl.t.Helper()
	eventually(tl.t, "the probe works", func() bool { return tl.Health().Working })
}

func TestAStoppedJournaldFailsTheProbe(t *testing.T) {
	m, tl := following(t)
	tl.wantWorking()
	must(t, m.journald.Process.Signal(syscall.SIGSTOP))
	fix := "kill -CONT " + strconv.Itoa(m.journald.Process.Pid)
	tl.wantFailure(fix)

	// One that starts now, as a check does, is never healthy first.
	late := m.tail(kubelet, time.Now().Add(-time.Hour))
	eventually(t, "it has an answer", func() bool { return !late.Health().WarmingUp() })
	if health := late.Health(); !strings.Contains(health.Failure, fix) {
		t.Errorf("got %+v", health)
	}

	must(t, m.journald.Process.Signal(syscall.SIGCONT))
	tl.wantWorking()
	m.write(10)
	tl.want(m.written)
}

func TestTheKubeletsStreamShowsAJournaldThatDoesNotRead(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.stop(syscall.SIGTERM)
	m.startAs("unknown.service") // So that its process tells nothing.
	input := m.keepWriting()
	tl := m.tail(kubelet, time.Now().Add(-time.Hour))
	say := func(line string) {
		t.Helper()
		_, err := io.WriteString(input, line+"\n")
		must(t, err)
	}
	say("before")
	tl.want([]string{"before"})
	tl.wantWorking()

	must(t, m.journald.Process.Signal(syscall.SIGSTOP))
	say("meanwhile")
	tl.wantFailure("journald does not read")
	must(t, m.journald.Process.Signal(syscall.SIGCONT))
	tl.want([]string{"before", "meanwhile"})
	tl.wantWorking()

	m.stop(syscall.SIGKILL)
	tl.wantFailure("has closed the kubelet's log stream")
}
