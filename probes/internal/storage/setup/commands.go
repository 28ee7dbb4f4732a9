package setup

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/internal/tcp"
	"github.com/nodesleuth/nodesleuth/probes/internal/threads"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// longRun is longer than a command takes to fail with an error of its own.
const longRun = 30 * time.Second

// withEnded adds the commands that ran for long and have ended, as when a driver kills them at the kubelet's deadline.
func (p *Probe) withEnded(commands []facts.SetupCommand, now time.Time) []facts.SetupCommand {
	for _, before := range p.commands {
		if before.Ended.IsZero() && slices.ContainsFunc(commands, func(c facts.SetupCommand) bool { return c.PID == before.PID }) {
			continue
		}
		if before.Ended = cmp.Or(before.Ended, p.observed); before.Ended.Sub(before.Started) >= longRun && now.Sub(before.Ended) <= facts.MountFailed.MaxQuiet() {
			commands = append(commands, before)
		}
	}
	p.commands, p.observed = commands, now
	return commands
}

// running searches the process table.
func (p *Probe) running(kubelet int, now time.Time) (commands []facts.SetupCommand, tools []facts.DiskTool) {
	booted, err := probe.BootTime(p.env.ProcDir())
	if err != nil {
		return nil, nil
	}
	peers := map[string]tcp.Peers{}
	for _, process := range threads.Processes(p.env.ProcDir()) {
		// mount stays as the parent of its helper, so the helper adds nothing.
		name := sysfs.Text(string(process), "comm")
		isTool := name == "fsck" || name == "blkid" || strings.HasPrefix(name, "mkfs.")
		if (name != "mount" && name != "iscsiadm" && !isTool) || !isPrivileged(process) {
			continue
		}
		stat, alive := p.guard.Stat(process)
		started := booted.Add(time.Duration(stat.Start) * threads.Tick)
		if !alive || now.Sub(started) < slowAfter {
			continue
		}
		pid, _ := strconv.Atoi(path.Base(string(process)))
		args := strings.Split(p.guard.Text(process, "cmdline"), "\x00")[1:]
		if isTool {
			if i := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "/dev/") }); i >= 0 && stat.Parent == kubelet {
				tools = append(tools, facts.DiskTool{Process: facts.Process{PID: pid, Name: quote.Clean(name)}, Device: quote.Clean(args[i]), Started: started})
			}
			continue
		}
		parse := parseMount
		if name == "iscsiadm" {
			parse = parseLogin
		}
		command, ok := parse(args)
		if !ok {
			continue
		}
		command.PID, command.Name, command.Started = pid, name, started
		namespace := process.Link("ns/net")
		if _, read := peers[namespace]; !read || namespace == "" {
			peers[namespace] = tcp.Unanswered(process)
		}
		command.Unanswered = peers[namespace].Serve(command.Source)
		commands = append(commands, command)
	}
	return commands, tools
}

// isPrivileged reports whether a process could mount on the host. A tenant can give a process of its own any name and arguments.
func isPrivileged(process procdir.Dir) bool {
	capabilities, _ := strconv.ParseUint(procdir.Field(process.Text("status"), "CapEff"), 16, 64)
	return capabilities&(1<<unix.CAP_SYS_ADMIN) != 0 && slices.Equal(strings.Fields(process.Text("uid_map")), []string{"0", "0", "4294967295"})
}

var (
	podVolume     = regexp.MustCompile(`/pods/([^/]+)/volumes/[^/]+/([^/]+)(?:/mount)?/?$`)
	stagingVolume = regexp.MustCompile(`/([^/]+)/globalmount(?:/[^/]*)?$`)
)

// parseMount reports false unless the arguments mount a share on one of the kubelet's directories.
func parseMount(args []string) (command facts.SetupCommand, ok bool) {
	var fsType string
	var operands []string
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-t" && i+1 < len(args):
			i++
			fsType = args[i]
		case arg == "-o":
			i++
		case arg != "" && arg[0] != '-':
			operands = append(operands, arg)
		}
	}
	if len(operands) != 2 {
		return command, false
	}
	if m := podVolume.FindStringSubmatch(operands[1]); m != nil {
		command.PodDirUID, command.Volume = quote.Clean(m[1]), quote.Clean(m[2])
	} else if m := stagingVolume.FindStringSubmatch(operands[1]); m != nil {
		command.Volume = quote.Clean(m[1])
	}
	command.Source = facts.ShareOf(fsType, quote.Clean(operands[0]))
	return command, command.Volume != "" && command.Source.Protocol.IsShare()
}

// parseLogin reports false unless the arguments ask a portal for its targets, or log in to one.
func parseLogin(args []string) (command facts.SetupCommand, ok bool) {
	command.Source.Protocol = facts.ISCSI
	at := func(i int) string {
		if i < len(args) {
			return args[i]
		}
		return ""
	}
	for i, arg := range args {
		switch arg {
		case "-l", "--login", "-D", "--discover", "discovery":
			ok = true
		case "-T", "--targetname":
			command.Source.Target = quote.Clean(at(i + 1))
		case "-p", "--portal":
			portal := at(i + 1)
			// iscsiadm cuts this argument at the colon, in place.
			if port, err := strconv.ParseUint(at(i+2), 10, 16); err == nil {
				portal = strings.TrimSuffix(facts.Portal(portal), "3260") + strconv.Itoa(int(port))
			}
			command.Source.Portals = []string{quote.Clean(facts.Portal(portal))}
		}
	}
	return command, ok && (command.Source.Target != "" || command.Source.Portals != nil)
}
