package kubelet

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/probes/internal/cgroup"
)

// program is a kind of executable that has a kubelet in it. On a host with several, the first wins.
type program int

const (
	standalone program = iota
	kubelite
	k3s
)

// candidate is a process that runs a kubelet.
type candidate struct {
	procfs.Proc
	program program
	args    []string
}

// programs is by process name. Under --log, k3s runs itself again as /proc/self/exe.
var programs = map[string]program{
	"kubelet": standalone, "hyperkube": standalone, "kubelite": kubelite,
	"k3s": k3s, "k3s-agent": k3s, "k3s-server": k3s, "exe": k3s,
}

// scan reads only comm until it has a candidate: reading the command line of a
// process that is stuck on a hung mount can block.
func (f *Finder) scan() (candidate, bool) {
	processes, _ := f.proc.AllProcs() // The directory was checked in NewFinder.
	var found []candidate
	for _, process := range processes {
		comm, _ := process.Comm()
		kind, known := programs[comm]
		if !known || !f.isHostProcess(process) {
			continue
		}
		if args, err := process.CmdLine(); err == nil && runsKubelet(comm, args) {
			found = append(found, candidate{process, kind, args})
		}
	}
	if len(found) == 0 {
		return candidate{}, false
	}
	return slices.MinFunc(found, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.program, b.program), cmp.Compare(a.PID, b.PID)) }), true
}

// isHostProcess rules out users' processes and pods', which can have any name. Some pods run a real kubelet, or all of k3s.
func (f *Finder) isHostProcess(process procfs.Proc) bool {
	if status, err := process.NewStatus(); err != nil || status.UIDs[1] != 0 || len(status.NSpids) > 1 {
		return false
	}
	// The whole node may itself be a pod of another cluster.
	return f.podOf(process.PID) == f.podOf(1)
}

func (f *Finder) podOf(pid int) string {
	for _, group := range f.cgroupsOf(pid) {
		if uid, _ := cgroup.Place(group.Path); uid != "" {
			return uid
		}
	}
	return ""
}

func (f *Finder) cgroupsOf(pid int) []procfs.Cgroup {
	process, err := f.proc.Proc(pid)
	if err != nil {
		return nil
	}
	groups, _ := process.Cgroups() // It may have just ended.
	return groups
}

// runsKubelet rules out the program's other uses, and a script that is named after it.
func runsKubelet(comm string, args []string) bool {
	// k3s hides its flags behind a title, such as "/usr/local/bin/k3s agent".
	words := strings.Fields(strings.Join(args, " "))
	if len(words) < 2 || slices.ContainsFunc(words, func(word string) bool { return word == "--version" || word == "--help" }) {
		return false
	}
	switch name := filepath.Base(words[0]); {
	case programs[comm] == k3s:
		return strings.HasPrefix(name, "k3s") && (words[1] == "agent" || words[1] == "server")
	case comm == "hyperkube":
		return name == "kubelet" || words[1] == "kubelet"
	default:
		return !slices.Contains([]string{"sh", "bash", "dash", "ash"}, name)
	}
}
