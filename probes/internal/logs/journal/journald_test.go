//go:build root

package journal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/journal/reader"
)

// machine is a mount namespace with a real journald, and a /run and /var/log of its own.
type machine struct {
	t        *testing.T
	root     string
	holder   *exec.Cmd
	journald *exec.Cmd
	written  []string
	// writer is the pid of a kubelet that stays, or 0.
	writer atomic.Int64
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// newMachine starts journald, which writes to /run until flush.
func newMachine(t *testing.T) *machine {
	t.Helper()
	m := &machine{t: t}
	// journald leaves /run after a flush only if that is a tmpfs.
	m.holder = exec.Command("unshare", "--mount", "sh", "-ec", `
		mount -t tmpfs tmpfs /run; mount --bind "$0" /var/log
		mkdir -p /run/systemd/journald.conf.d
		printf '%s\n' '[Journal]' Storage=persistent Audit= ReadKMsg=no RateLimitBurst=0 >/run/systemd/journald.conf.d/test.conf
		touch /run/journal-test-ready
		exec cat`, t.TempDir())
	stdin, err := m.holder.StdinPipe()
	must(t, err)
	must(t, m.holder.Start())
	m.root = fmt.Sprintf("/proc/%d/root", m.holder.Process.Pid)
	t.Cleanup(func() {
		m.stop(syscall.SIGKILL)
		must(t, stdin.Close())
		must(t, m.holder.Wait())
	})
	eventually(t, "the namespace is set up", func() bool { return exists(filepath.Join(m.root, "run/journal-test-ready")) })
	m.start()
	return m
}

func (m *machine) command(args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--mount", "--target", strconv.Itoa(m.holder.Process.Pid)}, args...)...)
}

func (m *machine) run(stdin string, args ...string) {
	m.t.Helper()
	cmd := m.command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("%v: %v: %s", args, err, out)
	}
}

func (m *machine) journalctl(args ...string) {
	m.t.Helper()
	m.run("", append([]string{"journalctl"}, args...)...)
}

func (m *machine) start() {
	m.t.Helper()
	m.startAs(reader.JournaldUnit)
}

func (m *machine) startAs(unit string) {
	m.t.Helper()
	m.journald = m.as(unit, "/lib/systemd/systemd-journald")
	must(m.t, m.journald.Start())
	eventually(m.t, "journald answers", func() bool { return m.command("journalctl", "--sync").Run() == nil })
}

func (m *machine) stop(signal syscall.Signal) {
	if m.journald != nil {
		must(m.t, m.journald.Process.Signal(signal))
		_ = m.journald.Wait()
		m.journald = nil
	}
}

// as prepares a command in a unit. journald takes the unit from /proc/PID/cgroup of the process that writes, which must still be alive.
func (m *machine) as(unit, command string) *exec.Cmd {
	return m.command("sh", "-ec", `
		printf '1:name=systemd:/system.slice/%s\n0::/system.slice/%s\n' "$0" "$0" >/run/cgroup.$$
		mount --bind /run/cgroup.$$ /proc/$$/cgroup
		exec `+command, unit)
}

// log writes lines as a unit, and waits until they are stored.
func (m *machine) log(unit string, lines ...string) {
	m.t.Helper()
	writer := m.as(unit, "systemd-cat cat")
	stdin, err := writer.StdinPipe()
	must(m.t, err)
	must(m.t, writer.Start())
	defer func() { must(m.t, errors.Join(stdin.Close(), writer.Wait())) }()

	_, err = io.WriteString(stdin, strings.Join(lines, "\n")+"\n")
	must(m.t, err)
	eventually(m.t, "journald has stored the lines", func() bool {
		last, _ := m.command("journalctl", "--quiet", "--output=cat", "--lines=1", "_SYSTEMD_UNIT="+unit).Output()
		return string(last) == lines[len(lines)-1]+"\n"
	})
}

// write logs n new, numbered lines as the kubelet.
func (m *machine) write(n int) {
	m.t.Helper()
	from := len(m.written)
	for i := range n {
		m.written = append(m.written, fmt.Sprintf("line %06d.", from+i))
	}
	m.log("kubelet.service", m.written[from:]...)
}

// persistent is the path of the active file in /var/log.
func (m *machine) persistent() string {
	m.t.Helper()
	files, err := filepath.Glob(filepath.Join(m.root, "var/log/journal/*", reader.ActiveFile))
	if err != nil || len(files) != 1 {
		m.t.Fatalf("the active files are %v: %v", files, err)
	}
	return files[0]
}
