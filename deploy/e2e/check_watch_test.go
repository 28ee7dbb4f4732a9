//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The host is a network namespace with no kubelet. 192.0.2.9 lies behind a gateway that is not there.
const blackHole = `ip link set lo up; ip link add out type veth peer void; ip address add 198.51.100.2/24 dev out
	ip link set out up; ip link set void up; ip neighbour add 198.51.100.1 lladdr 02:00:00:00:00:01 dev out
	ip route add 192.0.2.9 via 198.51.100.1; exec "$@"`

func TestCheckWatchesConnectsOnAnyHost(t *testing.T) {
	t.Parallel()
	watch := func(wrapper []string, flags ...string) (pid int, output func() string, end func() error) {
		log, err := os.Create(filepath.Join(t.TempDir(), "out"))
		must(t, err)
		cmd := exec.CommandContext(t.Context(), wrapper[0], append(append(wrapper[1:], agentBinary, "check", "--watch", "--apiserver=https://192.0.2.9:6443"), flags...)...)
		cmd.Stdout, cmd.Stderr = log, log
		must(t, errors.Join(cmd.Start(), log.Close()))
		output = func() string { content, _ := os.ReadFile(log.Name()); return string(content) }
		await(t, func(context.Context) error { return mentions(output(), "192.0.2.9:6443") })
		return cmd.Process.Pid, output, func() error { must(t, cmd.Process.Signal(syscall.SIGINT)); return cmd.Wait() }
	}
	pid, text, endText := watch([]string{"unshare", "--net", "sh", "-ec", blackHole, "sh"})
	enter := []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", pid)}
	_, lines, endLines := watch(enter, "--output=json")
	command := func(script string) *exec.Cmd {
		return exec.CommandContext(t.Context(), enter[0], enter[1], "bash", "-c", script)
	}

	const connect = "exec 3<>/dev/tcp/192.0.2.9/6443"
	// The near miss: a connect that is refused at once.
	_, _, endQuiet := watch(enter)
	out, err := command("ip address add 192.0.2.9 dev lo; (" + connect + "); ip address del 192.0.2.9/32 dev lo").CombinedOutput()
	if quiet := endQuiet(); err != nil || quiet != nil || !strings.Contains(string(out), "refused") {
		t.Fatalf("the watch ended with %v, and the connect with %v: %s", quiet, err, out)
	}

	client := command(connect)
	must(t, client.Start())
	prefix := fmt.Sprintf(`"bash" (pid %d) 198.51.100.2:`, client.Process.Pid)
	await(t, func(context.Context) error {
		return mentions(text(), prefix, "-> 192.0.2.9:6443 on out through 198.51.100.1: waiting after ")
	})
	must(t, client.Process.Kill())
	_ = client.Wait() // It was killed.
	await(t, func(context.Context) error {
		return errors.Join(mentions(text(), "timed out after "), mentions(lines(), `"outcome":"timed out"`))
	})

	if got := []int{statusOf(endText()), statusOf(endLines())}; fmt.Sprint(got) != "[1 1]" {
		t.Errorf("the exit statuses are %v", got)
	}
	t.Log(text(), lines())
	must(t, mentions(text(), "HUNG", "ip route get 192.0.2.9"))
	must(t, mentions(lines(), `"gateway":"198.51.100.1"`, `"connects":2,"hung":1,"rejected":1`))
	for line := range strings.Lines(lines()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
	if got := strings.Count(text(), prefix); got != 2 {
		t.Errorf("the hang was reported %d times", got)
	}
}
