//go:build root

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

func TestTheLabHasNoRouteOut(t *testing.T) {
	n := newWorker(t, bare, "routes")
	for _, h := range []*host.Host{n.cluster.Control, n.Host} {
		routes, err := h.Run(t.Context(), "ip", "route")
		must(t, err)
		if !strings.Contains(routes, "10.77.0.0/24") || strings.Contains(routes, "default") {
			t.Errorf("the routes of %s:\n%s", h.Name, routes)
		}
	}
}

// A cgroup cannot be removed while it has a process. So if no cgroup is left, no process is.
func TestTheLabLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			// The other tests' clusters get the machine first.
			_, err := current()
			must(t, err)
			scratch := t.TempDir()

			demo := exec.CommandContext(t.Context(), agentBinary+"-lab", "demo", "--kubernetes", *version, "--agent", agentBinary, "--manifest", manifest)
			demo.Env = append(os.Environ(), "TMPDIR="+scratch)
			demo.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			demo.Stderr = t.Output()
			stdout, err := demo.StdoutPipe()
			must(t, err)
			must(t, demo.Start())
			// By then the agent's pod runs.
			for lines := bufio.NewScanner(stdout); !strings.Contains(lines.Text(), "second apiserver"); {
				if !lines.Scan() {
					t.Fatalf("the demo ended early: %v", demo.Wait())
				}
			}
			dirs, err := filepath.Glob(scratch + "/*")
			must(t, err)
			traces := func() []string {
				out, _ := exec.Command("find", "/sys/fs/cgroup", scratch, "-name", filepath.Base(dirs[0])+"*", "-prune", "-print").Output()
				return strings.Fields(string(out))
			}
			if len(dirs) != 1 || len(traces()) < 3 {
				t.Fatalf("a running lab has only %v", dirs)
			}

			must(t, syscall.Kill(-demo.Process.Pid, signal)) // To the whole group, as a terminal does.
			if err := demo.Wait(); err == nil {
				t.Error("an interrupted demo reported success")
			}
			must(t, lab.Await(t.Context(), func(context.Context) error {
				if left := traces(); len(left) > 0 {
					return fmt.Errorf("left behind: %v", left)
				}
				return nil
			}))
		})
	}
}
