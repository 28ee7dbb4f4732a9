package resources

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var nodeLimitReached = rule.Entry{
	Reason:         limitReason,
	Condition:      rule.NodeResourceProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     rule.PlainDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         stages,
	Hides:          rule.Symptoms{At: rule.OnNode},
	Meaning: "Pods wait, or the kubelet or the runtime fails, because one of the kernel's limits is reached: on pids, inotify instances or watches, " +
		"open files, mounts or cgroups. The message gives the limit, its value and its largest user. " +
		"The kernel's error often misleads: `no space left on device` can mean watches, mounts or cgroups, and `too many open files` can mean inotify instances. " +
		"A pod's own limit raises nothing. If inotify is only nearly used up, and the pods that wait are of one namespace, only they get Events.",
	ClearedBy: "The use falls or the limit rises, and the pods that waited have been tried again. That can take 2 minutes, or 5 for a container.",
	Steps: []rule.Step{
		{ID: "raise-limit", Text: "Raise the limit that the message names. It takes effect at once, and is lost at a reboot unless the node's configuration has it too."},
		{ID: "find-leak", AfterNext: true, Text: "See whether the largest user keeps growing. A leak will use up any value."},
		{ID: "limit-pods", Text: "For pids, set the kubelet's `podPidsLimit`, so that one pod cannot take them all."},
		{ID: "stop-user", Risk: rule.RiskDisruption, Text: "Restarting the largest user frees its share, and interrupts its work."},
	},
	Patterns: wordingPatterns,
	Needs:    []rule.Need{rule.Need(facts.ResourcesProbe), rule.NeedLog, rule.NeedPods, rule.NeedMounts},
	Rule:     findLimitReached,
	Saved: rule.Saved{
		Patterns: rule.SavedMarkers(facts.ErrorPattern{Variant: keyQuota}, "session key: disk quota exceeded"),
		Summary:  "one of the kernel's limits is reached",
		Read:     readLimitError,
		Explains: rule.FollowsNodeFault,
	},
}

const (
	// errno is what comes between a call's last word and its error.
	errno = `["']?(?: failed| caused)?:? "?`
	// ownOutput matches the errors that a pod's own process or limit gives.
	ownOutput = `lifecycle hook|(?:Start|Stop) ?[Hh]ook|OCI runtime exec|exec failed|executable file not found`

	// keyQuota is the variant for a limit that only saved logs are read for. runc makes a keyring for each container.
	keyQuota = "keys"

	tooManyFiles = "oo many open files"
	tryAgain     = "esource temporarily unavailable"
	mkdirCgroup  = `(?:mkdir|create directory|create(?: the)? cgroup) \W?/sys/fs/cgroup\S*` + errno
)

// limitWordings are in order of precedence.
var limitWordings = []struct {
	kind           facts.LimitKind
	marker, before string
}{
	{facts.InotifyWatchLimit, noSpace, `(?:inotify_add_watch \S+|\b(?:inotify|fsnotify|[Ww]atch(?:er|ing)?)\b(?: [^:]*)?)` + errno + `[Nn]`},
	{facts.InotifyWatchLimit, "inotify watch limit reached", ``},
	{facts.CgroupLimit, noSpace, mkdirCgroup + `[Nn]`},
	{facts.CgroupLimit, "annot allocate memory", mkdirCgroup + `[Cc]`},
	{facts.CgroupLimit, tryAgain, mkdirCgroup + `[Rr]`},
	// runc and containerd give the mount's source, target and flags between the two.
	{facts.MountLimit, noSpace, `(?:mount\(2\) system call|move_mount\(\)|\berror mounting .*|rootfs_linux\.go:\d+: mounting .*|failed to (?:bind )?mount (?:[^:]*|rootfs component.*)|overlay mount to \S+|\bmount: \S+)` + errno + `[Nn]`},
	{facts.InotifyInstanceLimit, tooManyFiles, `\b(?:inotify(?:_init1?)?|fsnotify|[Ww]atcher|[Ww]atch)\b(?: [^:]*)?` + errno + `[Tt]`},
	{facts.DescriptorLimit, tooManyFiles, ``},
	{facts.PIDLimit, tryAgain, `(?:fork/exec \S+|\bv?fork(?:: retry)?|pthread_create|\bclone3?|unable to spawn stage-\d|can't fork)` + errno + `[Rr]`},
	{facts.PIDLimit, "failed to create new OS thread", ``},
}

func limitPatterns() (patterns facts.ErrorPatterns) {
	// A path's own error is about its filesystem, even while something is being mounted.
	unless := regexp.MustCompile(ownOutput + `|\b(?:write|open|mkdir|mknod|symlink) /(?:[^s]|s[^y])\S*: [Nn]` + noSpace)
	for _, w := range limitWordings {
		patterns = append(patterns, facts.ErrorPattern{Marker: w.marker, Regexp: regexp.MustCompile(w.before + w.marker), Unless: unless})
	}
	return patterns
}

var (
	wordingPatterns = limitPatterns()
	// otherDescriptor matches an error that cannot be about an inotify instance.
	otherDescriptor = regexp.MustCompile(`(?:/\S+|socket|accept4?|pipe2?)` + errno + `[Tt]` + tooManyFiles + `|` + tooManyFiles + ` in system`)
	// helperDied matches what is left when a shim, runc or a CNI plugin ends at its start.
	helperDied = regexp.MustCompile(`ttrpc: closed|from pipe(?::| caused) "?EOF|init-p: (?:connection reset by peer|broken pipe)|` +
		`runc did not terminate successfully|start failed: .*exit status 2|netplugin failed`)
)

// wordedLimit returns the kind of limit that an error's words point to, or 0.
func wordedLimit(text string) facts.LimitKind {
	for i := range wordingPatterns {
		if _, fits := wordingPatterns[i : i+1].Match(text); fits {
			return limitWordings[i].kind
		}
	}
	return 0
}

// suspectLimits returns the kinds of limit that can give an error.
func suspectLimits(text string) []facts.LimitKind {
	if text == "" {
		return nil
	}
	switch kind := wordedLimit(text); {
	case kind == facts.InotifyInstanceLimit, kind == facts.DescriptorLimit && !otherDescriptor.MatchString(text):
		return []facts.LimitKind{facts.InotifyInstanceLimit, facts.DescriptorLimit}
	case kind != 0:
		return []facts.LimitKind{kind}
	case isOfDisk(text) && !failedPath.MatchString(text):
		return []facts.LimitKind{facts.InotifyWatchLimit, facts.MountLimit}
	case helperDied.MatchString(text):
		return []facts.LimitKind{facts.PIDLimit}
	}
	return nil
}

func findLimitReached(v *rule.View) (findings []rule.Finding) {
	if len(v.Resources.Limits) == 0 {
		return nil
	}
	diskIsShort := slices.ContainsFunc(v.Resources.Disks, func(disk facts.NodeDisk) bool { return !disk.Since.IsZero() })
	failed := slices.DeleteFunc(failures(v), func(e failure) bool { return diskIsShort && isOfDisk(e.text) })
	limits := slices.Clone(v.Resources.Limits)
	// Of the limits that can give one error, that with the least room is the likeliest to bind.
	slices.SortStableFunc(limits, func(a, b facts.Limit) int {
		return cmp.Or(currentFirst(a.Shortage, b.Shortage), cmp.Compare(a.Max-min(a.Used, a.Max), b.Max-min(b.Used, b.Max)))
	})
	for _, limit := range limits {
		explained := take(&failed, func(e failure) bool { return slices.Contains(suspectLimits(e.text), limit.Kind) })
		cause := fmt.Sprintf("limit on %s is reached: %s.", limitNouns[limit.Kind], nameLimit(limit))
		text := wording{cause: "the node's " + cause, detail: describeTop(v, limit, true), podCause: "its node's " + cause, podDetail: describeTop(v, limit, false)}
		if f, ok := findingOf(limit.Shortage, text, explained); ok {
			f.Subject = cmp.Or(limit.Sysctl, limit.File, limit.Process.Name, "memory cgroups")
			f.Next, f.Command = howToRaise(limit)
			if mayBeEchoed(v, limit, f) {
				f.Owner = rule.OwnerUnknown
			}
			if f.Processes = []facts.Process{limit.Process}; hasTop(limit) {
				f.Processes = append(f.Processes, limit.Top.Process)
			}
			findings = append(findings, f)
		}
	}
	return findings
}

// mayBeEchoed reports whether one tenant's text may be all that there is to the finding.
// A healthy node can stay just under its limits on inotify for months, and a pod can get any words into an error.
func mayBeEchoed(v *rule.View, limit facts.Limit, f rule.Finding) bool {
	hasRoom := limit.Used < limit.Max && (limit.Kind == facts.InotifyInstanceLimit || limit.Kind == facts.InotifyWatchLimit)
	return hasRoom && !v.Runtime.KubeletStopped && len(f.Pods) > 0 &&
		!slices.ContainsFunc(f.Pods, func(pod rule.AffectedPod) bool { return pod.Namespace != f.Pods[0].Namespace })
}

var limitNouns = map[facts.LimitKind]string{
	facts.PIDLimit: "processes and threads", facts.InotifyInstanceLimit: "inotify instances", facts.InotifyWatchLimit: "inotify watches",
	facts.DescriptorLimit: "open files", facts.MountLimit: "mounts", facts.CgroupLimit: "cgroups",
}

func nameLimit(limit facts.Limit) string {
	switch {
	case limit.Process.PID != 0:
		return fmt.Sprintf("%q (pid %d) may have %d", limit.Process.Name, limit.Process.PID, limit.Max)
	case limit.Sysctl == "" && limit.File == "":
		return fmt.Sprintf("the kernel has room for %d memory cgroups", limit.Max)
	default:
		return fmt.Sprintf("%s is %d", cmp.Or(limit.Sysctl, limit.File), limit.Max)
	}
}

// hasTop reports whether the largest user has enough to be worth blaming.
func hasTop(limit facts.Limit) bool { return limit.Top.Used > 0 && limit.Top.Used*5 >= limit.Used }

// describeTop gives the share in tenths, so that the text is steady. It names a pod only if withPods is true.
func describeTop(v *rule.View, limit facts.Limit, withPods bool) string {
	top := limit.Top
	if !hasTop(limit) {
		return "No single user was found to have much of it."
	}
	share := fmt.Sprintf("About %d%%", min(100, (top.Used*10+limit.Used/2)/max(1, limit.Used)*10))
	pod := v.PodByDirUID[top.PodDirUID]
	switch {
	case top.Process.PID != 0:
		who := rule.DescribeProcess(v, facts.Holder{Process: top.Process, PodDirUID: top.PodDirUID, Unit: top.Unit}, withPods)
		if limit.Kind == facts.PIDLimit {
			who = "the cgroup of " + who
		}
		return share + " are used by " + who + "."
	case top.PodDirUID != "" && !withPods:
		return share + " are those of one pod."
	case pod != nil:
		return share + " are those of pod " + pod.String() + "."
	case top.Path == "socket", top.Path == "pipe":
		return share + " are " + top.Path + "s."
	case top.Path == "anon_inode":
		return share + " are event descriptors."
	default:
		return share + " are under " + cmp.Or(top.Path, top.Unit, "the pod with UID "+top.PodDirUID) + "."
	}
}

// maxPIDMax is the most that kernel.pid_max can be.
const maxPIDMax = 1 << 22

func howToRaise(limit facts.Limit) (next, command string) {
	raised, unit := max(2*limit.Max, 2*limit.Used, 1024), path.Base(path.Dir(limit.File))
	switch {
	case limit.Process.PID != 0:
		command = fmt.Sprintf("prlimit --pid %d --nofile=%d", limit.Process.PID, raised)
		return "on the node, raise it (" + command + "), and set LimitNOFILE in its unit.", command
	case limit.Sysctl == "kernel.pid_max" && limit.Max >= maxPIDMax, limit.Sysctl == "" && limit.File == "":
		return "this limit cannot be raised, so find what leaks them, and drain and reboot the node if they stay.", ""
	case limit.Sysctl == "kernel.pid_max":
		command = fmt.Sprintf("sysctl -w kernel.pid_max=%d", min(raised, maxPIDMax))
	case limit.Sysctl != "":
		command = fmt.Sprintf("sysctl -w %s=%d", limit.Sysctl, raised)
	case limit.Kind == facts.PIDLimit && strings.HasSuffix(unit, ".service"):
		command = rule.Shell("systemctl", "set-property", unit, "TasksMax=infinity")
	case limit.Kind == facts.PIDLimit && strings.Contains(unit, "kubepods"):
		// The kubelet sets this limit itself, from kernel.pid_max and the pids that it reserves.
		command = "ps -e -o nlwp,pid,stat,comm --sort=-nlwp | head"
		if pid := limit.Top.Process.PID; hasTop(limit) && pid != 0 {
			command = fmt.Sprintf("ps -o nlwp,pid,stat,comm -p %d --ppid %[1]d", pid)
		}
		return "look for a leak (" + command + "), and set podPidsLimit.", command
	default:
		command = fmt.Sprintf("echo %d >%s", raised, rule.Shell(limit.File))
	}
	return "on the node, raise it (" + command + ").", command
}

// loggedLimits say what to check for each kind, where only the error's words are known.
var loggedLimits = map[facts.LimitKind]struct{ note, next string }{
	facts.PIDLimit:             {"", "compare the threads (ps -eL | wc -l) with kernel.pid_max, the TasksMax of the kubelet and the runtime, and the kubelet's podPidsLimit."},
	facts.InotifyInstanceLimit: {"It is seldom the limit on open files.", "raise the sysctl fs.inotify.max_user_instances."},
	facts.InotifyWatchLimit:    {"The error does not mean a full disk.", "raise the sysctl fs.inotify.max_user_watches."},
	facts.DescriptorLimit:      {"", "compare the descriptors of the kubelet and the runtime (ls /proc/PID/fd | wc -l) with their LimitNOFILE, and read the sysctl fs.file-nr."},
	facts.MountLimit:           {"The error does not mean a full disk.", "compare the mounts (wc -l /proc/1/mountinfo) with the sysctl fs.mount-max, and see which directory has most."},
	facts.CgroupLimit:          {"The error does not mean a full disk, or a lack of memory.", "count the memory cgroups (cat /proc/cgroups), of which there can be 65535, and check cgroup.max.descendants."},
}

func readLimitError(e *rule.LoggedError) {
	e.Target = ""
	if e.Signal.Variant == keyQuota {
		e.Subject, e.Summary, e.Next = keyQuota, "a limit on keys is reached", "on the node, compare /proc/key-users with the sysctls in kernel.keys, and raise those."
		return
	}
	kind := wordedLimit(e.Signal.Error)
	if kind == 0 { // The error was too long to keep whole.
		return
	}
	e.Subject, e.Summary = limitNouns[kind], "a limit on "+limitNouns[kind]+" is reached"
	e.Note, e.Next = loggedLimits[kind].note, "on the node, "+loggedLimits[kind].next
	switch ofDriver := e.Signal.Kind == facts.MountFailed || e.Signal.Kind == facts.UnmountFailed; {
	case kind == facts.PIDLimit && strings.Contains(e.Signal.Error, "container process"):
		e.Subject, e.Owner, e.Note = "a pod's "+e.Subject, rule.OwnerUnknown, "It may be the pod's own limit."
	case (kind == facts.PIDLimit || kind == facts.DescriptorLimit) && ofDriver && strings.Contains(e.Signal.Error, "rpc error: "):
		e.Subject, e.Owner, e.Note = "a driver's "+e.Subject, rule.OwnerUnknown, "It may be the CSI driver's own limit."
	}
}
