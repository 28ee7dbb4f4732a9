package kubelet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const downReason = "KubeletDown"

var kubeletDown = rule.Entry{
	Reason:         downReason,
	Condition:      rule.KubeletHealthProblem,
	Owner:          rule.OwnerNode,
	EventAfter:     rule.EventDelay,
	ConditionAfter: conditionDelay,
	AfterBoot:      rule.BootDelay,
	Stages:         rule.OnNode, NodeWide: true, Independent: true, StopsKubelet: true,
	Hides: rule.Symptoms{At: rule.OnNode, Reasons: []rule.Reason{hungReason}},
	Meaning: "No kubelet runs, or it exits soon after each start. The message quotes its last error or panic, if it logged one. " +
		"A restart of under 20 s and a shutdown of the machine are not reported. An exit for the runtime's socket, the cgroup driver, " +
		"the kubelet's credentials or a full disk is reported under that cause's own reason.",
	ClearedBy: "A kubelet stays up for 10 s or, if it has been crashing later than that, for twice as long as it used to.",
	Steps: []rule.Step{
		{ID: "read-kubelet-log", Text: "On the node, see how it last ended", Command: "journalctl -u kubelet -n 50"},
		{ID: "start-kubelet", Text: "Mend what the error names, and start the kubelet. That leaves running containers alone."},
		{ID: "reboot", Risk: rule.RiskDisruption, Text: "A reboot stops the pods that still serve, and they do not come back while the kubelet fails to start."},
		forceDelete,
	},
	Needs: []rule.Need{rule.Need(facts.KubeletProbe)},
	Rule:  findKubeletDown,
	Saved: rule.Saved{
		Kinds:    []facts.SignalKind{facts.KubeletExited},
		Confirm:  confirmExits,
		Explains: rule.FollowsNodeFault,
	},
}

// minCrashes is more exits than an operator's restarts cause.
const minCrashes = 3

func findKubeletDown(v *rule.View) []rule.Finding {
	k, exit := v.Kubelet, lastExit(v)
	f, ok := absent(v, exit)
	if late, crashes := crashesLate(v, exit); crashes {
		f, ok = late, true
	}
	if !ok || k.Absence.ShuttingDown {
		return nil
	}
	for _, cause := range ownReasons(exit.Signal) {
		if !yieldTo(v, &f, cause, exit) {
			return nil
		}
	}

	restart := rule.Shell("systemctl", "restart", k.Unit)
	f.Evidence, f.Command = exit.Error, logCommand(k)
	switch exits := exitsSince(k, f.Since); {
	case exit.Exit != 0:
		f.Summary, f.Brief.QuoteError = describe(exit.Signal, exit.Count > 1), exit.Exit != facts.UnitStopped
		f.Next, f.Then, f.Command = remedy(exit.Signal)+".", "Then run "+restart+".", restart
	case exits >= minCrashes:
		f.Summary = "the kubelet ends soon after each start, with no error in its log, as when it is killed."
		f.Next = fmt.Sprintf("see what ends it, such as the OOM killer or systemd's watchdog (%s).", f.Command)
	default:
		f.Command = rule.Shell("systemctl", "status", k.Unit)
		f.Summary = "the kubelet is not running, and no last error was found in its log, as when it is stopped or killed."
		f.Next = fmt.Sprintf("see why (%s), and start it.", f.Command)
	}
	holdUp(v, &f, downReason)
	// A panic can name another pod, and an error at the start cannot.
	for i := range f.Pods {
		if exit.Exit == facts.ExitPanic {
			f.Pods[i].Evidence = ""
		}
	}
	return []rule.Finding{f}
}

// lastExit returns the error or panic with which the last kubelet ended. It is zero if that logged none.
func lastExit(v *rule.View) facts.Series {
	k := v.Kubelet
	for i, s := range slices.Backward(v.Log.Series) {
		if s.Exit == 0 {
			continue
		}
		// A kubelet that went on to log other errors, or that ended only later, did not end with this one.
		isLast := k.PID != 0 || !slices.ContainsFunc(v.Log.Series[i+1:], func(later facts.Series) bool {
			return later.Runtime == "" && later.Time.Sub(s.Time) > facts.KubeletSettle
		})
		if isLast && (len(k.Exits) == 0 || k.Exits[len(k.Exits)-1].Sub(s.Time) <= 3*noticeDelay) {
			return s
		}
		break
	}
	return facts.Series{}
}

func exitsSince(k facts.Kubelet, since time.Time) (count int) {
	for _, at := range k.Exits {
		if !at.Before(since) {
			count++
		}
	}
	return count
}

// absent finds a kubelet that does not run, or only for moments.
func absent(v *rule.View, exit facts.Series) (rule.Finding, bool) {
	k, absence := v.Kubelet, v.Kubelet.Absence
	renewed, hasLease := lastRenewal(v)
	f := rule.Finding{Since: absence.Since}
	switch {
	case absence.Since.IsZero():
		// A command may have come upon one of a crash loop's short runs. It then waits for the next exit.
		return rule.Finding{Since: exit.First, Tentative: true}, exit.Count > 1 && v.Now.Sub(k.Started) < facts.KubeletSettle && k.Started.Sub(exit.Time) < rule.EventDelay
	case exit.Exit == 0 && !absence.Expected:
		return f, false
	case exit.Exit == 0 && hasLease && exitsSince(k, f.Since) < minCrashes && !absence.Starting && renewed.Sub(rule.Latest(f.Since, k.Exits...)) > noticeDelay:
		return f, false // A kubelet that the agent cannot see renews the Lease.
	case !absence.Expected:
		f.Subject, f.EventsOnly = "by its log", true
	}
	if absence.Inherited && exit.Exit != 0 {
		f.Since = rule.Earliest(f.Since, exit.First)
	} else if absence.Inherited && hasLease {
		f.Since = rule.Earliest(f.Since, rule.Latest(renewed.Add(v.Access.Lease.Duration/4), v.Node.Booted))
	}

	exits := exitsSince(k, absence.Since)
	staysAway := !absence.Starting && (exits <= 1 || v.Now.Sub(rule.Latest(f.Since, k.Exits...)) >= rule.EventDelay)
	keepsFailing := exit.Count > 1 && (!absence.Starting || exit.Time.Sub(f.Since) >= rule.EventDelay)
	isKilled := exits >= minCrashes && leaseHasStopped(v)
	// An agent on the host can start long before the first kubelet does.
	isBooting := absence.Inherited && exit.Exit == 0 && v.Now.Sub(v.Node.Booted) < rule.BootDelay
	f.Tentative = isBooting || (!staysAway && !keepsFailing && !isKilled)
	return f, true
}

// crashesLate finds a kubelet that runs for a while each time. Each exit was seen by the agent, and the log says that they were crashes.
func crashesLate(v *rule.View, exit facts.Series) (rule.Finding, bool) {
	k := v.Kubelet
	if exit.Count < minCrashes || exitsSince(k, exit.First) < minCrashes {
		return rule.Finding{}, false
	}
	last := k.Exits[len(k.Exits)-minCrashes:]
	period := last[minCrashes-1].Sub(last[0]) / (minCrashes - 1)
	f := rule.Finding{Since: rule.Earliest(k.Absence.Since, exit.First), Tentative: k.PID != 0 && v.Now.Sub(exit.Time) > noticeDelay}
	return f, period > facts.KubeletSettle && (k.PID == 0 || v.Now.Sub(k.Started) < min(2*period, exit.Kind.MaxQuiet()))
}

// ownReasons lists the earlier reasons that can be why the kubelet exits with this error.
func ownReasons(exit facts.Signal) []rule.Reason {
	switch {
	case exit.Kind == facts.RuntimeRefused:
		return []rule.Reason{"ContainerRuntimeUnavailable"}
	case exit.Kind == facts.CgroupDriverRefused:
		return []rule.Reason{"CgroupDriverMismatch"}
	case exit.Pattern != "" && rule.Rank(rule.Reason(exit.Pattern)) < rule.Rank(downReason):
		return []rule.Reason{rule.Reason(exit.Pattern)}
	case strings.Contains(exit.Error, "no space left on device"):
		return []rule.Reason{"NodeDiskFull", "NodeLimitReached"} // inotify gives that error too.
	case strings.Contains(exit.Error, "too many open files"):
		return []rule.Reason{"NodeLimitReached"}
	case isOfCredentials(exit):
		return []rule.Reason{"KubeletUnauthorized"}
	default:
		return nil
	}
}

func isOfCredentials(exit facts.Signal) bool {
	return exit.Cause == facts.Unauthorized || strings.Contains(exit.Error, "bootstrap kubeconfig") || strings.Contains(exit.Error, "client cert")
}

// yieldTo reports false if the cause has a finding of its own. Otherwise it gives the kubelet time to come back after one, and
// the cause time to become one.
func yieldTo(v *rule.View, f *rule.Finding, cause rule.Reason, exit facts.Series) (keep bool) {
	entry, _ := rule.Lookup(cause)
	if v.NoAPI.Cause != "" && entry.RestsOnAPI() {
		return true
	}
	isReported := !v.Reported.Since[string(cause)].IsZero()
	for _, earlier := range v.Earlier {
		if earlier.Reason == cause && !earlier.PodsOnly() {
			if earlier.IsEvident() || isReported {
				return false
			}
			f.Tentative = f.Tentative || v.Now.Sub(f.Since) < conditionDelay
		}
	}
	if cleared := v.Reported.Cleared[string(entry.Condition)]; cleared.After(exit.First) {
		f.Since = rule.Latest(f.Since, cleared)
	}
	if exit.Kind == facts.RuntimeRefused && !v.Runtime.Socket.Closed {
		f.Since = rule.Latest(f.Since, exit.Time)
	}
	f.Tentative = f.Tentative || isReported
	return true
}

func describe(exit facts.Signal, repeats bool) string {
	switch {
	case exit.Exit == facts.ExitPanic && repeats:
		return "the kubelet crashes with a Go panic after each start."
	case exit.Exit == facts.ExitPanic:
		return "the kubelet has crashed with a Go panic, and is not running."
	case exit.Exit == facts.UnitStopped:
		return "systemd has stopped the kubelet, and has not started it again."
	case repeats:
		return "the kubelet exits with an error at each start."
	default:
		return "the kubelet has exited with an error, and is not running."
	}
}

// remedies are for the usual errors. The first whose marker is in the error counts.
var remedies = []struct{ marker, text string }{
	{"swap on is not supported", "turn swap off (swapoff -a, and in /etc/fstab), or set failSwapOn: false"},
	{"unknown flag", "remove that flag, which this version does not have, from the kubelet's unit and kubeadm-flags.env"},
	{"feature gate", "correct that feature gate in the kubelet's configuration"},
	{"cpu_manager_state", "drain the node and delete the checkpoint file that the error names"},
	{"memory_manager_state", "drain the node and delete the checkpoint file that the error names"},
	{"address already in use", "find the process that has that port (ss -ltnp) and stop it"},
	{"bootstrap kubeconfig", "give the kubelet a valid kubeconfig or a bootstrap token"},
	{"cgroup v1", "boot the node with cgroup v2, or set failCgroupV1: false"},
	{"runtime.v1", "enable the runtime's CRI plugin, or upgrade it to one that this kubelet supports"},
	{"CRI v1", "check that the container runtime answers (crictl info)"},
	{"invalid kernel flag", "set those sysctls, or turn off protectKernelDefaults"},
	{"no such file or directory", "restore that file, or correct its path in the kubelet's flags or config file"},
	{"config file", "correct the kubelet's config file"},
	{"status=203/EXEC", "check that the unit's ExecStart names a kubelet that exists and can be run"},
	{"oom-kill", "raise the unit's memory limit, or free memory on the node"},
}

// remedy completes "Next: ...", without a full stop.
func remedy(exit facts.Signal) string {
	switch exit.Exit {
	case facts.ExitPanic:
		return "look that panic up in Kubernetes' issues, and undo what set it off, such as a new version, setting or pod"
	case facts.UnitStopped:
		return "see who stopped it"
	}
	for _, known := range remedies {
		if strings.Contains(exit.Error, known.marker) {
			return known.text
		}
	}
	if exit.Exit == facts.UnitFailed {
		return "read the kubelet's own last lines (journalctl -u kubelet) and mend what they name"
	}
	return "mend what the error names"
}

// confirmExits judges each period of exits as a whole, because a crash loop's lines alternate between the kubelet, systemd and a new start.
func confirmExits(log facts.SavedLog, own, all []*rule.LoggedError) {
	var causes, refusals rule.Timeline
	for _, e := range all {
		switch {
		case !e.Confirmed || e.Reason == downReason:
		case e.Signal.Exit != 0:
			causes.Add(e)
		case e.Reason == "KubeletUnauthorized":
			refusals.Add(e)
		}
	}
	for len(own) > 0 {
		span, n := own[0].Span, 1
		for ; n < len(own) && rule.Overlap(span, own[n].Span, conditionDelay); n++ {
			span.Add(own[n].Span)
		}
		period := own[:n]
		own = own[n:]

		// The kubelet's own words say more than systemd's, and its latest say the most.
		best := slices.MaxFunc(period, func(a, b *rule.LoggedError) int {
			return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Last.Compare(b.Last))
		})
		explained := (best.Signal.Exit >= facts.UnitFailed && causes.IsNear(best)) || (isOfCredentials(best.Signal) && refusals.IsNear(best))
		confirmed, repeats := !explained && showsHarm(log, period, span, best), 0
		for _, e := range period {
			if e.Signal.Exit == best.Signal.Exit && e.Signal.Error == best.Signal.Error {
				repeats += e.Count
			}
		}
		for _, e := range period {
			// systemd stops a unit between two restarts, too.
			e.Confirmed = confirmed && (e.Signal.Exit != facts.UnitStopped || e == best)
			e.Routine, e.Lasted, e.LoggedOnce = true, span.Length(), true
			e.Summary = strings.TrimSuffix(describe(best.Signal, repeats > 1), ".")
			e.Next = remedy(best.Signal) + ", then start the kubelet."
		}
	}
}

func rank(e *rule.LoggedError) int {
	return slices.Index([]facts.ExitKind{facts.UnitStopped, facts.UnitFailed, facts.ExitError, facts.ExitPanic}, e.Signal.Exit)
}

// showsHarm reports whether a period of exits lasted, or is how the log ends.
func showsHarm(log facts.SavedLog, period []*rule.LoggedError, span facts.Span, best *rule.LoggedError) bool {
	ended := !slices.ContainsFunc(period, func(e *rule.LoggedError) bool { return !e.Ended })
	endsLog := log.Kubelet.Last.Sub(span.Last) <= facts.KubeletSettle
	switch {
	case best.Signal.Exit == facts.UnitStopped:
		return !ended && endsLog
	// By kubeadm's design, a kubelet fails for want of its files until the node joins.
	case strings.Contains(best.Signal.Error, "no such file or directory") && (ended || !endsLog) && strings.Contains(best.Signal.Error, "config"):
		return false
	case ended:
		return span.Length() >= conditionDelay
	default:
		return endsLog || rule.IsExcerpt(log) || span.Length() >= rule.EventDelay
	}
}
