package lifecycle

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var sandboxStartFailed = rule.Entry{
	Reason:         "SandboxStartFailed",
	Condition:      rule.PodLifecycleProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     rule.PlainDelay,
	ConditionAfter: rule.ConditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         []rule.Stage{rule.StageSandbox},
	Meaning: "A pod cannot start because its sandbox cannot be made, for another cause than its network. The pause image, the kubelet's `resolv.conf` and the runtime's binaries are the node's fault. " +
		"A RuntimeClass, a sysctl, a security profile, a hostname or a memory limit is the pod's own, and gives only an Event on that pod. " +
		"Any other error is the node's once pods of two namespaces have it, and no pod has started meanwhile.",
	ClearedBy: "The sandbox starts, or the pod is deleted.",
	Steps: []rule.Step{
		{ID: "read-runtime-log", Text: "On the node, read the runtime's log", Command: "journalctl --unit containerd --unit crio"},
		{ID: "restore-pause-image", Text: "If the pause image is missing, pull it with credentials or from a mirror, and pin it so that the kubelet does not collect it."},
		{ID: "check-spec", Text: "If only one workload fails, check its `runtimeClassName`, its `securityContext` and its memory limits."},
	},
	// The engine also gives this reason each failed sandbox that fits no pattern.
	Patterns: []facts.ErrorPattern{
		{Marker: "failed to get sandbox image"},
		{Marker: "RunPodSandbox from runtime service failed", Unless: notOfSandbox},
		{Marker: "Failed to create sandbox for pod", Unless: notOfSandbox},
		{Marker: "Failed to generate sandbox config"},
		{Marker: "GeneratePodSandboxConfig for pod"},
	},
	Needs: []rule.Need{rule.NeedLog, rule.NeedPods},
	Rule:  findSandboxStartFailed,
	ClusterRule: rule.FromEvents(func(pod *facts.Pod, text string) (rule.Cause, bool) {
		return explainSandbox(pod, text), !notOfSandbox.MatchString(text)
	}, "FailedCreatePodSandBox"),
	Saved: rule.Saved{
		Matches: func(run facts.Run) bool {
			return run.Signal.Kind == facts.PodSyncFailed && run.Signal.Step == facts.CreatePodSandbox &&
				(!notOfSandbox.MatchString(run.Signal.Error) || strings.HasPrefix(run.Signal.Error, "failed to ")) // Then the call that failed is the runtime's own.
		},
		Patterns: func() []facts.ErrorPattern {
			return append(rule.Markers(facts.ErrorPattern{Unless: notOfSandbox},
				"failed to start sandbox container", "failed to create a sandbox for pod", "Failed to create pod infra container", "error creating pod sandbox with name",
				// The kubelet makes the pod's cgroups and directories first.
				"unable to ensure pod container exists", "cgroups exist and are correctly applied", "error making pod data directories"),
				// Before the CRI, the sandbox is a container with this name.
				facts.ErrorPattern{Marker: "POD", Regexp: regexp.MustCompile(`"StartContainer" for "POD" with (?:RunContainerError|ErrImagePull|ImagePullBackOff)`), Unless: notOfSandbox})
		},
		Summary: sandboxFails,
		Read:    func(e *rule.LoggedError) { rule.ReadSandboxError(e, explainSandbox(&facts.Pod{}, e.Signal.Error)) },
		Confirm: rule.ConfirmByPod,
	},
}

const sandboxFails = "the runtime fails to create sandboxes"

// notOfSandbox matches a call that timed out, was given up or did not reach the runtime, and a pod that was deleted meanwhile.
var notOfSandbox = regexp.MustCompile(`(?:^|desc = )(?:context (?:deadline exceeded|canceled)|connection error|error reading from server|transport is closing|stream terminated)|: operation timeout`)

// A sandboxError is a kind of error. In its texts, $1 to $3 stand for the pattern's groups.
type sandboxError struct {
	pattern          *regexp.Regexp
	fault            rule.Fault
	what, next, then string
}

var sysctlError = regexp.MustCompile(`sysctl (?:key )?"?([a-z]+[./][\w./-]+)|/proc/sys/([\w./-]+)`)

// pauseImageError can come from a registry that is only restarting.
var pauseImageError = regexp.MustCompile(`(?:failed to get sandbox image|failed pulling image) "([\w./:@-]+)"|creating pod sandbox with name .*nitializing source docker://([\w./:@-]*\w)`)

// sandboxErrors has those of a pod's spec first, since they echo its text, which may imitate one of the node's.
var sandboxErrors = sync.OnceValue(func() []sandboxError {
	return []sandboxError{
		{
			regexp.MustCompile(`no runtime for "([\w.-]+)" is configured|failed to find runtime handler "?([\w.-]+)|RuntimeHandler "([\w.-]+)" not supported`), rule.FaultWorkload,
			"the node's runtime has no handler $1$2$3, which the pod's RuntimeClass names",
			"correct the RuntimeClass's handler, or add $1$2$3 to the runtime's configuration.",
			"If only some nodes have it, give the RuntimeClass a scheduling.nodeSelector.",
		},
		{
			regexp.MustCompile(`runtimeclass(?:es)?\.node\.k8s\.io "([\w.-]+)" not found`), rule.FaultWorkload,
			"the RuntimeClass $1 does not exist", "create it, or change the pod's runtimeClassName.", "",
		},
		{
			sysctlError, rule.FaultWorkload,
			"the sysctl $1$2 cannot be set", "correct its name or its value in the pod's securityContext.sysctls.",
			"The node's kernel may lack it, or need a module for it.",
		},
		{
			regexp.MustCompile(`(?i)(?:load|generate) (?:sandbox )?(seccomp|apparmor)|(selinux) (?:label|options)`), rule.FaultWorkload,
			"the pod's $1$2 settings cannot be applied", "check the pod's securityContext, and that a profile which it names is installed on the node.", "",
		},
		{
			regexp.MustCompile(`sethostname: invalid argument|FQDN \S+ is too long`), rule.FaultWorkload,
			"the pod's hostname is too long for the kernel", "shorten its name or subdomain, or unset setHostnameAsFQDN.", "",
		},
		{
			regexp.MustCompile(`container init was OOM-killed|memory limit too low|pod set memory limit \d+ too low`), rule.FaultWorkload,
			"the pod's memory limit is too low for its sandbox to start", "raise the limit, and check its unit: 128m is less than a byte, and 128Mi is what is usually meant.", "",
		},
		{
			regexp.MustCompile(`unable to ensure pod container exists|cgroups exist and are correctly applied`), rule.FaultLikelyNode,
			"the kubelet cannot make the pod's cgroups", "read the error.", "If it comes from systemd or D-Bus, check that those answer (systemctl status).",
		},
		{
			pauseImageError, rule.FaultNode,
			"the node lacks the pause image $1$2, and cannot pull it",
			"on the node, try crictl pull $1$2.",
			"The runtime pulls this image without any imagePullSecrets, so check its name and its registry in the runtime's configuration.",
		},
		{
			regexp.MustCompile(`(?:^|[Ss]andbox ?[Cc]onfig.*: )open (/[\w./-]*resolv[\w.-]*): no such file`), rule.FaultNode,
			"the kubelet's resolvConf, $1, does not exist", "start what writes that file, such as systemd-resolved, or point resolvConf at one that exists and restart the kubelet.", "",
		},
		{
			regexp.MustCompile(`exec: "([\w.-]+)": executable file not found|binary not installed "([\w.-]+)"|fork/exec (/[\w./-]+): (?:no such file|permission denied|exec format error)`), rule.FaultLikelyNode,
			"the runtime cannot run $1$2$3", "install $1$2$3 on the node, or correct its path in the runtime's configuration.", "",
		},
	}
})

var (
	ociError = regexp.MustCompile(`(?i)(?:OCI runtime|runc|crun|container) (?:create |start )?(?:failed|error): `)
	// ociWrappers is all that comes before the words of runc or crun.
	ociWrappers = regexp.MustCompile(`^.*` + ociError.String())
)

// explainSandbox takes a pod with no name if its spec is not known.
func explainSandbox(pod *facts.Pod, text string) rule.Cause {
	for _, kind := range sandboxErrors() {
		match := kind.pattern.FindStringSubmatchIndex(text)
		if match == nil {
			continue
		}
		expand := func(template string) string { return string(kind.pattern.ExpandString(nil, template, text, match)) }
		cause := rule.Cause{What: expand(kind.what), Fault: kind.fault, Lasting: kind.pattern != pauseImageError, Next: expand(kind.next), Then: expand(kind.then)}
		if kind.pattern == sysctlError && pod.Name != "" && pod.Sandbox.Sysctls == "" {
			cause.Fault, cause.Next = rule.FaultLikelyNode, "the pod does not ask for it, so look in the runtime's configuration."
			cause.Then = "It is enable_unprivileged_ports or enable_unprivileged_icmp for containerd, and default_sysctls for CRI-O."
		}
		return cause
	}
	cause := rule.Cause{What: sandboxFails, Vague: true, Next: "read the runtime's log on the node (" + rule.RuntimeLog + ").", Command: rule.RuntimeLog}
	if ociError.MatchString(text) {
		cause.What = "the OCI runtime, such as runc, fails to start sandboxes"
	}
	return cause
}

func findSandboxStartFailed(v *rule.View) []rule.Finding {
	var failures []rule.SandboxFailure
	for _, pod := range v.Unexplained() {
		series, ok := v.SyncError(pod)
		if !ok || series.Step != facts.CreatePodSandbox || v.Position(pod).Stage != rule.StageSandbox || isOfOtherReason(v, series) {
			continue
		}
		f := rule.NewSandboxFailure(pod, series, explainSandbox(pod, series.Error))
		f.Evidence = ociWrappers.ReplaceAllString(series.Error, "")
		switch {
		case f.Fault == rule.FaultNode && !ociError.MatchString(series.Error): // The runtime fails before it uses the pod's spec.
		case pod.RuntimeClass != "":
			f.Spec = "the RuntimeClass " + pod.RuntimeClass
		case pod.Sandbox.UserNamespace:
			f.Spec = "a user namespace (hostUsers is false)"
		case pod.Sandbox.Sysctls != "":
			f.Spec = "the sysctls " + pod.Sandbox.Sysctls
		}
		failures = append(failures, f)
	}
	if len(failures) == 0 {
		return nil
	}
	return v.SandboxFindings(failures, v.StartedPods(func(pod *facts.Pod) bool { return pod.RuntimeClass == "" }))
}

// isOfOtherReason reports whether an earlier reason knows the error, even if it has yet to confirm it.
func isOfOtherReason(v *rule.View, series facts.Series) bool {
	return (series.Pattern != "" && !v.Fits(series)) || notOfSandbox.MatchString(series.Error) || slices.ContainsFunc(v.Log.Series, func(other facts.Series) bool {
		return other.Kind == facts.CgroupDriverRefused && other.Pod.Name == series.Pod.Name && other.Pod.Namespace == series.Pod.Namespace && v.IsLive(other)
	})
}
