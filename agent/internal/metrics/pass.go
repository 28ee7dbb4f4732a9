package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	findings     = describe("nodesleuth_findings", "Findings that have earned their Events and still last.", "reason", "owner", "condition")
	affectedPods = describe("nodesleuth_affected_pods", "Pods that those findings name.", "reason", "owner", "condition")
	condition    = describe("nodesleuth_condition", "1 for the status that the agent gives a condition, even while it cannot tell the apiserver.", "condition", "status")
	reportingUp  = describe("nodesleuth_reporting_up", "0 while the agent fails to write its conditions or Events.")

	connects       = describe("nodesleuth_apiserver_connects_total", "TCP connects to the apiserver's addresses that have ended.", "address", "origin", "outcome")
	connectLatency = describe("nodesleuth_apiserver_connect_duration_seconds", "How long the connects took that succeeded.", "address")
	retransmits    = describe("nodesleuth_apiserver_retransmits_total", "Timeouts on the host's established connections to the apiserver.", "address")

	probeUp  = describe("nodesleuth_probe_up", "1 for a probe that works, and 0 for one that fails or has never answered.", "probe")
	probeLag = describe("nodesleuth_probe_lag_seconds", "The age of a probe's facts.", "probe")
	logLines = describe("nodesleuth_log_lines_total", "Lines of the kubelet's log that have been read.")
	dropped  = describe("nodesleuth_dropped_total", "What the agent has lost or given up.", "kind")

	passes      = describe("nodesleuth_passes_total", "Passes of the loop that observes, diagnoses and reports.")
	passSeconds = describe("nodesleuth_pass_seconds_total", "Time spent in those passes, with their waits for the apiserver.")
)

// passCollector makes series of the latest pass.
type passCollector struct{ *Metrics }

// Describe gives nothing, which lets the series vary from one scrape to the next.
func (passCollector) Describe(chan<- *prometheus.Desc) {}

func (c passCollector) Collect(to chan<- prometheus.Metric) {
	out := output(to)
	c.mu.Lock()
	defer c.mu.Unlock()
	out.counter(passes, c.passes)
	out <- prometheus.MustNewConstMetric(passSeconds, prometheus.CounterValue, c.busy.Seconds())
	if c.passes == 0 {
		return // A zero would say that all is well.
	}
	out.findings(c.latest.Diagnosis.Enabled(), c.latest.Report.Findings)
	for name, actual := range c.latest.Report.Conditions {
		for _, status := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown} {
			out.flag(condition, status == actual, string(name), strings.ToLower(string(status)))
		}
	}
	out.flag(reportingUp, !c.latest.Report.Failing)
	for _, tally := range c.latest.Snapshot.APIPath.Tallies {
		out.tally(tally)
	}
	for name, probe := range c.latest.Probes {
		out.flag(probeUp, probe.Working, name)
		out.gauge(probeLag, time.Since(c.current[name]).Seconds(), name)
	}
	out.counter(logLines, c.latest.Snapshot.Log.Reading.Lines)
	out.drops(c.latest)
}

type output chan<- prometheus.Metric

func (out output) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (out output) flag(desc *prometheus.Desc, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	out.gauge(desc, value, labels...)
}

func (out output) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}

func (out output) findings(reasons []*diagnose.Entry, live []diagnose.Finding) {
	type kind struct {
		reason    diagnose.Reason
		owner     diagnose.Owner
		condition diagnose.Condition
	}
	counts, pods := map[kind]int{}, map[kind]map[facts.PodRef]bool{}
	for _, entry := range reasons {
		counts[kind{entry.Reason, entry.Owner, entry.Condition}] = 0
	}
	for _, finding := range live {
		k := kind{finding.Reason, finding.Owner, finding.Condition()}
		if counts[k]++; pods[k] == nil {
			pods[k] = map[facts.PodRef]bool{}
		}
		for _, pod := range finding.Pods {
			pods[k][pod.PodRef] = true
		}
	}
	for k, count := range counts {
		labels := []string{string(k.reason), string(k.owner), string(k.condition)}
		if out.gauge(findings, float64(count), labels...); count > 0 {
			out.gauge(affectedPods, float64(len(pods[k])), labels...)
		}
	}
}

func (out output) tally(tally facts.Tally) {
	address := tally.Address.String()
	for origin, counts := range map[string]facts.ConnectCounts{"host": tally.Host, "pods": tally.Pods, "agent": tally.Agent} {
		out.counter(connects, counts.Connected, address, origin, "connected")
		out.counter(connects, counts.TimedOut, address, origin, "timeout")
		out.counter(connects, counts.Refused, address, origin, "refused")
		out.counter(connects, counts.NoRoute, address, origin, "no_route")
	}
	buckets := map[float64]uint64{}
	for i, bound := range facts.LatencyBounds {
		buckets[bound.Seconds()] = tally.Latency.Within[i]
	}
	out <- prometheus.MustNewConstHistogram(connectLatency, tally.Latency.Count, tally.Latency.Sum.Seconds(), buckets, address)
	out.counter(retransmits, tally.Retransmits, address)
}

func (out output) drops(pass Pass) {
	log, kernel, path := pass.Snapshot.Log, pass.Snapshot.Kernel, pass.Snapshot.APIPath.Lost
	out.counter(dropped, log.Reading.Suppressed, "log_lines")
	out.counter(dropped, log.Truncated, "log_message_ends")
	out.counter(dropped, log.Evicted, "log_series")
	out.counter(dropped, kernel.Dropped, "kernel_lines")
	out.counter(dropped, kernel.Overruns, "kernel_overruns")
	out.counter(dropped, path.Events, "tracer_events")
	out.counter(dropped, path.Origins, "tracer_origins")
	out.counter(dropped, path.Records, "connect_records")
	out.counter(dropped, pass.Report.DroppedFindings, "untold_findings")
	out.counter(dropped, pass.Report.RefusedEvents, "refused_events")
}
