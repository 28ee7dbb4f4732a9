package sandboxes

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestExecsAreTheLaterProcessesWithAParentOutside(t *testing.T) {
	const shim = 5
	h := newHost(t)
	h.write("sys/fs/cgroup/app/cgroup.procs", "13\n10\n11\n12\n")
	h.write("proc/10/mountinfo", "2 1 8:1 /pods/"+uid+"/containers/app/0a /dev/termination-log rw - ext4 /dev/sda1 rw\n")
	for pid, p := range map[int]struct {
		name   string
		parent int
	}{10: {"server", shim}, 11: {"worker", 10}, 12: {"a) b", shim}, 13: {"curl", 12}} {
		h.write(fmt.Sprint("proc/", pid, "/stat"), fmt.Sprintf("%d (%s) S %d%s %d 0\n", pid, p.name, p.parent, strings.Repeat(" 0", 17), pid*100))
	}
	got := NewProgressProbe(h.probe.env).readExecs(tree{root: filepath.Join(h.root, "sys/fs/cgroup")}, []string{"app"}, uid)
	want := []facts.Exec{{Container: "app", Process: facts.Process{PID: 12, Name: "a) b"}, Child: facts.Process{PID: 13, Name: "curl"}, Started: at(12), ContainerStarted: at(10)}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
