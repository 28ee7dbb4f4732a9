package rule

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// ExplainFreeze sets a finding's Next, Command and Processes for a process that is frozen, and returns a predicate about that process.
func ExplainFreeze(f *Finding, process facts.Process, freeze facts.Freeze) (predicate string) {
	switch f.Processes = []facts.Process{process}; {
	case freeze.Signal:
		f.Command = Shell("kill", "-CONT", strconv.Itoa(process.PID))
		f.Next = fmt.Sprintf("resume it (%s), and find out who stopped it.", f.Command)
		return "is frozen: a signal such as SIGSTOP has stopped it."
	case freeze.Tracer.PID != 0:
		f.Next, f.Processes = "detach that debugger.", append(f.Processes, freeze.Tracer)
		return fmt.Sprintf("is frozen: the debugger %q (pid %d) holds it.", freeze.Tracer.Name, freeze.Tracer.PID)
	default:
		thawed := "0"
		if strings.HasSuffix(freeze.CgroupFile, "freezer.state") {
			thawed = "THAWED"
		}
		f.Command = fmt.Sprintf("echo %s >%s", thawed, Shell(freeze.CgroupFile))
		f.Next = fmt.Sprintf("thaw it (%s), and find out what froze it.", f.Command)
		return "is in a frozen cgroup."
	}
}
