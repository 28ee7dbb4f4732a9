package attach

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// attachersAtRisk finds the attachers that are down, or that one eviction would stop.
func attachersAtRisk(c *facts.Cluster) (findings []rule.Finding) {
	for _, a := range c.Attachers {
		verdict := JudgeAttacher(a)
		risks := strings.Join(verdict.Risks, " and ")
		switch {
		case verdict.Health == AttacherNotWorking:
			f := atRisk(fmt.Sprintf("no volume of %s can be attached or detached, since its attacher is not working: %s.", a.Driver, verdict.Because),
				append(inspectAttacher(c, a), reviveAttacher)...)
			if risks != "" {
				f.Summary += " It has " + risks + "."
				f.Advice = append(f.Advice, protectAttacher(c, a, verdict, reviveAttacher.Risk)...) // A second replica would revive it.
			}
			findings = append(findings, f)
		case risks != "":
			findings = append(findings, atRisk(fmt.Sprintf("the attacher of %s has %s, so a drain can stop every attach and detach.", a.Driver, risks), protectAttacher(c, a, verdict, "")...))
		}
	}
	return findings
}

// protectAttacher returns the steps that remove the verdict's risks. The attacher must have at least one pod.
func protectAttacher(c *facts.Cluster, a facts.Attacher, verdict AttacherVerdict, risk rule.Risk) (steps []rule.Step) {
	add := func(id, text, command string) {
		steps = append(steps, rule.Step{ID: id, Text: text, Command: command, Risk: risk})
	}
	if a.WorkloadKind == "" {
		add("deploy-attacher", "Run the attacher from a Deployment with two replicas, leader election and a PodDisruptionBudget.", "")
		return steps
	}
	namespace := a.Pods[0].Namespace
	switch {
	case !slices.Contains(verdict.Risks, singleReplica):
	case a.Lease.Presence != facts.Present || a.WorkloadKind == "daemonset":
		add("add-replica", "Run a second replica, once the attacher has --leader-election: two without it would both act.", "")
	default:
		add("add-replica", "Run a second replica, and set the same in its chart", rule.Kubectl(c, "scale", a.WorkloadKind+"/"+a.WorkloadName, "--replicas=2", "--namespace", namespace))
	}
	if a.NoBudget && a.Selector == "" {
		add("add-budget", "Give its pods a label that no others have, and a PodDisruptionBudget with maxUnavailable: 1 that selects by it.", "")
	} else if a.NoBudget {
		add("add-budget", "Keep a drain from taking all replicas at once",
			rule.Kubectl(c, "create", "poddisruptionbudget", a.WorkloadName, "--selector", a.Selector, "--max-unavailable=1", "--namespace", namespace))
	}
	return steps
}
