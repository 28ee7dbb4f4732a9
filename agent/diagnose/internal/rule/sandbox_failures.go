package rule

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// Fault says what an error shows of whose fault it is.
type Fault int

// The faults.
const (
	// FaultUnknown is the node's once two tenants have the same error, and no pod has succeeded meanwhile.
	FaultUnknown Fault = iota
	// FaultLikelyNode is the node's unless another pod has succeeded meanwhile.
	FaultLikelyNode
	// FaultNode is the node's even if other pods succeed.
	FaultNode
	FaultWorkload
)

// A Cause is what an error about a sandbox or its network means.
type Cause struct {
	// What is a clause, such as "the CNI plugin calico fails".
	What  string
	Fault Fault
	// Lasting marks a cause that the restart of a daemon does not bring about.
	Lasting bool
	// Seen marks a cause that the node's state shows at present, so that one error is enough.
	Seen bool
	// Vague says that What names no cause, so that the error must.
	Vague bool
	// Next and Then are for every reader. NodeNext replaces Next on the Node, and may name other pods. Command is the one in whichever the Node gets.
	Next, Then, NodeNext, Command string
	// Risky are the risky steps that this cause calls for, if it is the node's.
	Risky []Step
}

// A SandboxFailure is one pod's failure to get, or to lose, its sandbox or its network.
type SandboxFailure struct {
	Cause
	Pod *facts.Pod
	// First and Last are when it is known to have failed.
	First, Last time.Time
	// Unsure marks a failure that may be over, or may have happened only once.
	Unsure bool
	// Key is the same for the failures that share a cause.
	Key string
	// Spec names the part of the pod that could cause this on a healthy node. Such a pod never shows the node to be at fault.
	Spec string
	// Tenant is the same for the pods that may share a bad spec of any other kind.
	Tenant    string
	Evidence  string
	Processes []facts.Process
}

const (
	// restartSpan is how long the errors must go on. A daemon that restarts for 15 s fails two of the kubelet's attempts, and not the third.
	restartSpan = 18 * time.Second
	// The third attempt can come 32 s after the first. It is awaited beyond lastCall only if something shows a restart.
	lastCall = 27 * time.Second
)

func (c Cause) brief(verdict string) Brief {
	return Brief{Cause: c.What + ".", Verdict: verdict, QuoteError: c.Vague}
}

// NewSandboxFailure describes the series of errors with which a pod's attempts end.
func NewSandboxFailure(pod *facts.Pod, series facts.Series, cause Cause) SandboxFailure {
	f := SandboxFailure{Cause: cause, Pod: pod, First: series.First, Last: series.Time, Unsure: series.Count < 2, Key: cause.What, Tenant: pod.Namespace, Evidence: series.Error}
	if cause.Fault == FaultUnknown { // Only the wording counts, without names, numbers and ids.
		f.Key += strings.Map(func(r rune) rune {
			if r < 'g' || r > 'z' {
				return -1
			}
			return r
		}, strings.NewReplacer(pod.Name+"_"+pod.Namespace, "", pod.Namespace+"/"+pod.Name, "", `"`+pod.Name+`"`, "").Replace(series.Error))
	}
	return f
}

// StartedPods returns when each pod that counts was admitted, if it went on to start without a failure.
func (v *View) StartedPods(counts func(*facts.Pod) bool) (starts []facts.Span) {
	failed := map[string]bool{}
	for _, series := range v.Log.Series {
		failed[series.Pod.UID] = failed[series.Pod.UID] || series.IsOfSandbox()
	}
	for i := range v.Pods.Items {
		pod := &v.Pods.Items[i]
		if started := pod.State == facts.PodStarted || pod.State == facts.PodConfiguring || pod.Stopped; started && !failed[pod.DirUID] && counts(pod) {
			starts = append(starts, facts.Span{First: pod.Admitted, Last: pod.Admitted})
		}
	}
	return starts
}

// SawSuccess reports whether the same call succeeded for another pod while this one failed.
// A success after its last failure does not count, since it may be the recovery.
func (f SandboxFailure) SawSuccess(successes []facts.Span) bool {
	return slices.ContainsFunc(successes, func(s facts.Span) bool { return s.First.After(f.First) && s.Last.Before(f.Last) })
}

// SandboxFindings makes one finding of the failures that are the node's fault, and one for each workload of the rest.
// successes are the times at which the same call has worked on this node.
func (v *View) SandboxFindings(failures []SandboxFailure, successes []facts.Span) (findings []Finding) {
	slices.SortStableFunc(failures, func(a, b SandboxFailure) int { return a.First.Compare(b.First) })
	witnesses := nodeWitnesses(failures, successes)
	var ofNode []SandboxFailure
	byWorkload := map[string][]SandboxFailure{}
	for _, f := range failures {
		if slices.ContainsFunc(witnesses, func(witness SandboxFailure) bool { return witness.Key == f.Key }) {
			ofNode = append(ofNode, f)
		} else {
			byWorkload[Workload(f.Pod)] = append(byWorkload[Workload(f.Pod)], f)
		}
	}
	if len(witnesses) > 0 {
		findings = append(findings, v.nodeFinding(witnesses, ofNode, successes))
	}
	for _, workload := range slices.Sorted(maps.Keys(byWorkload)) {
		findings = append(findings, v.workloadFinding(workload, byWorkload[workload], successes))
	}
	return findings
}

// Workload names the pod's controller or, if it has none, the pod.
func Workload(pod *facts.Pod) string { return pod.Namespace + "/" + cmp.Or(pod.Controller, pod.Name) }

// nodeWitnesses returns the failures that show the node to be at fault.
func nodeWitnesses(failures []SandboxFailure, successes []facts.Span) []SandboxFailure {
	candidates := slices.DeleteFunc(slices.Clone(failures), func(f SandboxFailure) bool {
		return f.Spec != "" || f.Fault == FaultWorkload || (f.Fault != FaultNode && f.SawSuccess(successes))
	})
	return slices.DeleteFunc(slices.Clone(candidates), func(f SandboxFailure) bool {
		return f.Fault == FaultUnknown && !slices.ContainsFunc(candidates, func(other SandboxFailure) bool { return other.Key == f.Key && other.Tenant != f.Tenant })
	})
}

func (v *View) nodeFinding(witnesses, all []SandboxFailure, successes []facts.Span) Finding {
	first := witnesses[0]
	finding := v.lasting(witnesses, successes)
	finding.Subject, finding.Next, finding.Then, finding.Command = "node", cmp.Or(first.NodeNext, first.Next), first.Then, first.Command
	finding.Brief = first.brief("This affects the whole node.")
	for _, f := range all {
		finding.add(f, "The fault is its node's, and not its own.")
	}
	finding.Summary = first.What + ". This affects the whole node, and holds up " + NamePods(finding.Pods) + "."
	if len(first.Risky) > 0 {
		finding.Reason = v.reason
		finding.Advice = append(finding.Steps(), first.Risky...)
	}
	return finding
}

func (v *View) workloadFinding(workload string, failures []SandboxFailure, successes []facts.Span) Finding {
	finding := v.lasting(failures, successes)
	for i := range failures {
		f := &failures[i]
		owner, verdict := f.verdict(successes)
		if f.Spec != "" && f.Fault != FaultWorkload {
			f.Next, f.Then, f.Vague = "check "+f.Spec+" against the error.", Sentences("If that is right,", f.Next, f.Then), true
		}
		if finding.add(*f, verdict); i == 0 {
			finding.Subject, finding.Owner, finding.Next, finding.Then = workload, owner, f.Next, f.Then
			finding.Summary, finding.Brief = f.What+". "+verdict, f.brief(verdict)
		}
	}
	finding.Elaborate("That holds up " + NamePods(finding.Pods) + ".")
	return finding
}

// verdict says why a failure is not laid to the node.
func (f SandboxFailure) verdict(successes []facts.Span) (Owner, string) {
	switch worksForOthers := f.SawSuccess(successes); {
	case f.Fault == FaultWorkload:
		return OwnerWorkload, "It comes from the pod's own spec."
	case f.Spec != "" && worksForOthers:
		return OwnerWorkload, "It works for other pods on the node, but this one has " + f.Spec + "."
	case f.Spec != "":
		return OwnerUnknown, "The pod has " + f.Spec + ", so the node may not be at fault."
	case worksForOthers:
		return OwnerUnknown, "It works for other pods on the node."
	default:
		return OwnerUnknown, "Nothing shows yet whether the whole node is affected."
	}
}

// lasting begins a finding, which is tentative until the failures have outlasted a daemon's restart, unless no restart has that cause.
// The oldest must come first.
func (v *View) lasting(failures []SandboxFailure, successes []facts.Span) Finding {
	finding, last := Finding{Since: failures[0].First, Evidence: failures[0].Evidence}, time.Time{}
	for _, f := range failures {
		if !f.Unsure && v.Now.Sub(f.Last) <= 2*facts.SandboxRetry { // After a longer silence, the retry has probably worked.
			last = Latest(last, f.Last)
		}
	}
	if failures[0].Seen && v.Now.Sub(failures[0].Last) <= 2*facts.SandboxRetry {
		return finding
	}
	if finding.Confirmed = finding.Since; failures[0].Lasting && last.Sub(finding.Since) >= PlainDelay {
		finding.Confirmed = last
		return finding
	}
	span, age := last.Sub(finding.Since), v.Now.Sub(finding.Since)
	mended := slices.ContainsFunc(successes, func(s facts.Span) bool { return s.Last.After(last) })
	overdue := age >= lastCall && span >= PlainDelay && !mended && !v.daemonRestartedAt(finding.Since)
	finding.Young = !last.IsZero() && span < restartSpan && age >= EventDelay && !overdue
	finding.Tentative = last.IsZero() || finding.Young
	return finding
}

// NodeDaemon returns the name of the pod's DaemonSet, and whether it has one that may serve the node's network or runtime.
func NodeDaemon(pod *facts.Pod) (string, bool) {
	name, ok := strings.CutPrefix(pod.Controller, "DaemonSet/")
	return name, ok && (pod.HostNetwork || pod.Namespace == "kube-system")
}

// daemonRestartedAt reports whether a pod that may serve the network or the runtime was coming or going at that time, or has been since.
func (v *View) daemonRestartedAt(at time.Time) bool {
	return slices.ContainsFunc(v.Pods.Items, func(pod facts.Pod) bool {
		if _, ok := NodeDaemon(&pod); !ok {
			return false
		}
		return pod.State == facts.PodLeaving || at.Sub(pod.Admitted) < restartSpan || at.Sub(pod.Unready.Since) < restartSpan ||
			slices.ContainsFunc(pod.Stops, func(stop facts.Stop) bool { return at.Sub(stop.Finished) < restartSpan })
	})
}

func (f *Finding) add(failure SandboxFailure, verdict string) {
	waits := "waits"
	if failure.Pod.State == facts.PodLeaving {
		waits = "stays Terminating"
	}
	f.Pods = EachPodOnce(append(f.Pods, AffectedPod{
		PodRef: failure.Pod.PodRef, Summary: "this pod " + waits + " because " + failure.What + ". " + verdict,
		Brief: failure.brief(verdict), Evidence: failure.Evidence, Next: failure.Next, Then: failure.Then,
	}))
	f.Processes = append(f.Processes, failure.Processes...)
}

// FromEvents returns a ClusterRule for the pods whose agent has not answered. It explains the latest of Kubernetes' Events with one of the reasons.
func FromEvents(explain func(pod *facts.Pod, text string) (Cause, bool), reasons ...string) func(*View) []Finding {
	return func(v *View) (findings []Finding) {
		for _, pod := range v.Unexplained() {
			event, ok := v.LastEvent(pod, reasons...)
			if !ok || v.Position(pod).Stage != v.stages[0] || v.Cluster.Node(v.Cluster.NodeOf(pod.UID)).Answered {
				continue
			}
			if cause, ok := explain(pod, event.Message); ok {
				owner, verdict := SandboxFailure{Cause: cause}.verdict(nil)
				if cause.Fault == FaultNode {
					owner, verdict = "", "Other pods on its node are likely to fail too."
				}
				finding := Finding{Subject: pod.UID, Owner: owner, Stage: v.stages[0], Since: v.Position(pod).Since, Evidence: event.Message, Next: cause.Next, Then: cause.Then}
				finding.add(SandboxFailure{Cause: cause, Pod: pod, Evidence: event.Message}, verdict)
				finding.Summary = cause.What + ". " + verdict + " That holds up " + NamePods(finding.Pods) + "."
				findings = append(findings, finding)
			}
		}
		return findings
	}
}

// ReadSandboxError is the common part of a Saved.Read for an error that has that cause.
func ReadSandboxError(e *LoggedError, cause Cause) {
	e.Subject, e.Summary, e.Next = cause.What, cause.What, Sentences(cause.Next, cause.Then)
	if cause.Fault == FaultWorkload {
		e.Owner = OwnerWorkload
	}
	// A plugin's daemon starts after the kubelet does.
	if e.FollowsNode, e.Routine = true, e.AtStart; e.AtStart {
		e.Tolerance = ConditionDelay
	}
}

// ConfirmByPod is a Saved.Confirm. The kubelet logs each failure with its pod and without, and the lines without
// run together for all pods, so they can seem to last although each retry worked. They count only if no line has a pod.
func ConfirmByPod(_ facts.SavedLog, own, _ []*LoggedError) {
	if slices.ContainsFunc(own, func(e *LoggedError) bool { return e.Pod != facts.PodRef{} }) {
		for _, e := range own {
			e.Confirmed = e.Confirmed && e.Pod != facts.PodRef{}
		}
	}
}
