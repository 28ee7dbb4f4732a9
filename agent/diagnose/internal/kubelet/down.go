package kubelet

import (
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
		f.Summary, f.Next = describe(exit.Signal, exit.Count > 1), fmt.Sprintf("%s, then run %s.", remedy(exit.Signal), restart)
		f.Command = restart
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
