package rule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A WaitCause is why one pod waits for a volume.
type WaitCause struct {
	// Subject names what pods with the same cause have in common, such as a driver. They share one finding.
	Subject string
	// WorkloadFault says that the pod's own spec is at fault. The subject is then WorkloadSubject, such as a missing object,
	// or else the pod's UID.
	WorkloadFault   bool
	WorkloadSubject string
	// Since, Confirmed and Tentative are as in Finding.
	Since, Confirmed time.Time
	Tentative        bool
	// Volumes are those that the pod waits for, by any name that the kubelet uses. Objects are the API objects that hold it up.
	Volumes []string
	Objects []facts.Object
	Kind    VolumeKind
	// EventsOnly and NoCondition are as in Finding, and need a Subject of their own.
	EventsOnly, NoCondition bool
	// Because completes "the pod waits because ...". It is the Cause of the Brief too, unless that has its own.
	Because string
	Brief   Brief
	// Detail has any sentences that follow Because.
	Detail string
	// These are as in Finding.
	Evidence, Next, Then, Command string
	// Driver is the CSI driver whose log Next asks for, if any. The Node's finding then gets the command for that.
	Driver string
}

// PerWaitingPod makes a rule that calls ask for each waiting pod. Pods with the same subject share a finding, which takes
// its text from the one that has waited longest.
func PerWaitingPod(ask func(*View, *WaitingPod) (WaitCause, bool)) func(*View) []Finding {
	return func(v *View) []Finding {
		var findings []Finding
		var longestWaiting []facts.PodRef
		for _, pod := range v.Waiting {
			b, ok := ask(v, pod)
			if !ok {
				continue
			}
			because := Sentences(b.Because, b.Detail, b.Brief.Verdict)
			b.Brief.Cause = cmp.Or(b.Brief.Cause, b.Because)
			f := Finding{
				Subject: b.Subject, Since: b.Since, Confirmed: b.Confirmed, Tentative: b.Tentative, EventsOnly: b.EventsOnly, NoCondition: b.NoCondition, Kind: b.Kind,
				Brief: b.Brief, Evidence: b.Evidence, Next: b.Next, Then: b.Then,
				Summary: fmt.Sprintf("pod %s waits because %s", pod, because),
				Pods:    []AffectedPod{{PodRef: pod.PodRef, Summary: "this pod waits because " + because, Brief: b.Brief, Evidence: b.Evidence, Next: b.Next, Then: b.Then}},
			}
			f.Pods[0].Volumes, f.Objects = pod.identify(v, b.Volumes)
			f.Objects, f.Command = append(f.Objects, b.Objects...), b.Command
			if b.WorkloadFault {
				f.Subject, f.Owner = cmp.Or(b.WorkloadSubject, pod.UID), OwnerWorkload
			} else if b.Driver != "" {
				v.withDriverLog(&f, b.Driver)
			}
			i := slices.IndexFunc(findings, func(other Finding) bool { return other.Subject == f.Subject })
			if i < 0 {
				findings, longestWaiting = append(findings, f), append(longestWaiting, pod.PodRef)
				continue
			}
			pods, objects := slices.Concat(findings[i].Pods, f.Pods), slices.Concat(findings[i].Objects, f.Objects)
			if old := findings[i]; (old.Tentative && !f.Tentative) || (old.Tentative == f.Tentative && f.Since.Before(old.Since)) {
				findings[i], longestWaiting[i] = f, pod.PodRef
			}
			findings[i].Pods, findings[i].Objects = pods, objects
		}
		for i, f := range findings {
			if others := slices.DeleteFunc(slices.Clone(f.Pods), func(p AffectedPod) bool { return p.PodRef == longestWaiting[i] }); len(others) > 0 {
				findings[i].Elaborate(fmt.Sprintf("The same holds up %s.", NamePods(others)))
			}
		}
		return findings
	}
}

// HoldUp adds pods to a finding. because completes "this pod waits because ...", without a full stop.
func HoldUp(finding *Finding, because string, pods []*facts.Pod) {
	for _, pod := range pods {
		summary := "this pod waits because " + because + "."
		if pod.State == facts.PodLeaving {
			summary = "this pod stays Terminating because " + because + "."
		}
		finding.Pods = append(finding.Pods, AffectedPod{PodRef: pod.PodRef, Summary: summary, Brief: Brief{QuoteError: finding.Brief.QuoteError}, Evidence: finding.Evidence})
	}
	if len(pods) > 0 {
		finding.Elaborate(fmt.Sprintf("That holds up %s.", NamePods(finding.Pods)))
	}
}
