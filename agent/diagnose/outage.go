package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// An outage is the one reason why the kubelet's requests fail, whatever they ask for.
type outage struct {
	reason Reason
	// Its Summary is yet to tell of the pods. It needs no Subject, even if the kubelet is given another address meanwhile.
	Finding
}

// kubeletsOutage goes by the agent's own dials if they fail, and else by the kubelet's heartbeat.
func kubeletsOutage(v *view) (outage, bool) {
	down, isDown := deadPath(v)
	if isDown && !down.Tentative {
		return down, true
	}
	failing, isFailing := failingHeartbeat(v)
	if held, ok := halfRecovered(v); ok && !isDown && (!isFailing || failing.Tentative) {
		return held, true
	}
	if isFailing {
		return failing, true
	}
	return down, isDown
}

// cutOff makes the rule that reports the kubelet's outage if it has this reason, and what the other rules find.
func cutOff(reason Reason, others ...func(*view) []Finding) func(*view) []Finding {
	return func(v *view) (findings []Finding) {
		o, ok := v.outage()
		if ok && o.reason == reason {
			findings = append(findings, o.withPods(v))
		}
		// Lesser trouble is a symptom of an outage that there is any sign of. It has not ended for that,
		// if it began earlier or some connects still get through.
		isSymptom := ok && o.Evidence != "" && !o.EventsOnly
		for _, rule := range others {
			for _, f := range rule(v) {
				if !isSymptom || (f.EventsOnly && (f.Since.Before(o.Since) || v.APIPath.DownSince.IsZero())) {
					f.Tentative = f.Tentative || isSymptom
					findings = append(findings, f)
				}
			}
		}
		return findings
	}
}

func (o outage) withPods(v *view) Finding {
	f := o.Finding
	if f.EventsOnly {
		return f
	}
	for _, pod := range v.waiting {
		arrivedInOutage := !f.Tentative && !pod.since.Before(f.Since)
		if arrivedInOutage || slices.ContainsFunc(pod.series, func(s facts.Series) bool { return isFromAPI(s) && v.isLive(s) }) {
			f.Pods = append(f.Pods, AffectedPod{PodRef: pod.PodRef, Summary: "this pod waits because, on its node, " + o.Summary})
		}
	}
	if len(f.Pods) > 0 {
		f.Summary += fmt.Sprintf(" That holds up %s.", namePods(f.Pods))
	}
	f.Summary += " The node goes NotReady while this lasts, though its pods keep running."
	return f
}

// isFromAPI reports whether the error is what an outage would cause.
func isFromAPI(series facts.Series) bool {
	return series.Cause.FailsAnyRequest() || series.Cause == facts.CacheNotSynced
}

// lastOutage is the latest time at which the kubelet is known to have been cut off.
func (v *view) lastOutage() time.Time {
	at := v.APIPath.Recovered
	for _, series := range v.Log.Series {
		if v.wasOutage(series) {
			at = latest(at, series.Time)
		}
	}
	return at
}

// wasOutage asks the Lease too. The kubelet retries some failures for a while before it logs one, so the log alone can understate an outage.
func (v *view) wasOutage(series facts.Series) bool {
	return series.Kind.IsHeartbeat() && series.Cause.FailsAnyRequest() &&
		(series.Time.Sub(series.First) >= outageDelay || wasStoppedAt(v.Access.Lease, series.Time))
}

// wasPathDead reports whether a connect fell in the last time that no address of the kubelet's took any.
func (v *view) wasPathDead(c facts.Connect) bool {
	return overlaps(c, v.APIPath.WentDown.Add(-leadTime), v.APIPath.Recovered)
}

func overlaps(c facts.Connect, from, to time.Time) bool {
	return !c.Last.Before(from) && !c.Began.After(to)
}

// outageExplains reports whether a connect fell in an outage. One that lost flows have caused explains none: they explain it.
func (v *view) outageExplains() func(facts.Connect) bool {
	var outages []facts.Series
	if _, lost := v.sampledSince(time.Time{}); lost == 0 {
		outages = slices.DeleteFunc(slices.Clone(v.Log.Series), func(s facts.Series) bool { return !v.wasOutage(s) })
	}
	return func(c facts.Connect) bool {
		return v.wasPathDead(c) || slices.ContainsFunc(outages, func(s facts.Series) bool { return overlaps(c, failingFrom(s).Add(-heartbeatTimeout), s.Time) })
	}
}
