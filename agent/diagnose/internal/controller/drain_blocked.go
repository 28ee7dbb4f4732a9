package controller

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

var drainBlocked = rule.Entry{
	Reason: "DrainBlocked",
	Owner:  rule.OwnerWorkload,
	Meaning: "The apiserver refuses to evict a pod, because its PodDisruptionBudget allows no disruption, or because more than one budget selects it. " +
		"`kubectl sleuth node` gives it whether or not a drain has begun.",
	ClearedBy:   "One budget selects the pod and allows a disruption, or the pod is gone.",
	Steps:       []rule.Step{describeBudget, bypassBudget},
	Needs:       []rule.Need{rule.NeedCluster},
	Rule:        rule.NotOnNode,
	ClusterRule: findDrainBlocked,
}

var (
	describeBudget = rule.Step{ID: "describe-budget", Text: "Read the budget's selector, status and Events", Command: "kubectl describe poddisruptionbudget NAME"}
	bypassBudget   = rule.Step{
		ID: "delete-pod", Risk: rule.RiskDisruption, Command: "kubectl delete pod NAME",
		Text: "Deleting a pod passes over its budget, and can take the application down or cost it its quorum",
	}
)

// The minor versions from which an eviction passes over the budget of a Pending pod, and spends none on a pod that is not Ready.
const pendingFreeFrom, unreadyFreeFrom = 19, 20

func findDrainBlocked(v *rule.View) []rule.Finding {
	c := v.Cluster
	var findings []rule.Finding
	for _, pod := range c.Pods {
		budgets := slices.DeleteFunc(slices.Clone(c.Budgets), func(b facts.Budget) bool { return !slices.Contains(b.Pods, pod.UID) })
		if !refusesEviction(c.Version, pod, budgets) {
			continue
		}
		f := rule.Finding{Node: pod.Node, Pods: []rule.AffectedPod{{PodRef: pod.PodRef}}}
		var names []string
		for _, b := range budgets {
			names, f.Since = append(names, b.Name), rule.Latest(f.Since, b.Since)
			f.Objects = append(f.Objects, facts.Object{Resource: facts.Budgets, Namespace: b.Namespace, Name: b.Name})
		}
		because, steps := whyRefused(c, pod, budgets, names)
		describe, bypass := describeBudget, bypassBudget
		describe.Command = rule.Kubectl(c, slices.Concat([]string{"describe", "poddisruptionbudget", "--namespace", pod.Namespace}, names)...)
		bypass.Command = rule.Kubectl(c, "delete", "pod", "--namespace", pod.Namespace, pod.Name)
		f.Subject, f.Advice = pod.Namespace+"/"+strings.Join(names, ","), slices.Concat(steps, []rule.Step{describe, bypass})
		f.Summary = fmt.Sprintf("pod %s cannot be evicted, because %s", pod, because)
		if len(budgets) == 1 {
			f.Evidence = budgets[0].Error
		}
		findings = append(findings, f)
	}
	return rule.Merge(findings)
}

// refusesEviction follows the apiserver's eviction subresource.
func refusesEviction(version facts.Version, pod facts.ClusterPod, budgets []facts.Budget) bool {
	switch {
	case len(budgets) == 0, pod.State == facts.PodFinished, pod.State == facts.PodLeaving, pod.Pending && version.MayBeAtLeast(pendingFreeFrom):
		return false
	case len(budgets) > 1:
		return true
	}
	b := budgets[0]
	if !pod.Ready && (b.EvictsUnready || (version.MayBeAtLeast(unreadyFreeFrom) && b.Desired > 0 && b.Healthy >= b.Desired)) {
		return false
	}
	return b.Unobserved || b.Allowed <= 0
}

// unreadyPolicyFrom is the minor version from which unhealthyPodEvictionPolicy works by default.
const unreadyPolicyFrom = 27

func whyRefused(c *facts.Cluster, pod facts.ClusterPod, budgets []facts.Budget, names []string) (because string, steps []rule.Step) {
	b := budgets[0]
	name := "PodDisruptionBudget " + b.Name
	switch {
	case len(budgets) > 1:
		return fmt.Sprintf("%d PodDisruptionBudgets select it (%s). The apiserver evicts no such pod, whatever they allow.", len(budgets), rule.List(names)),
			[]rule.Step{{ID: "keep-one-budget", Text: "Narrow the selectors, or delete a budget, so that only one selects the pod."}}
	case b.Error != "":
		return "the disruption controller cannot work out what " + name + " allows.", nil
	case b.Unobserved:
		return "the disruption controller has not yet seen the latest spec of " + name + ".",
			[]rule.Step{{ID: "check-controller", Text: "If that lasts, check that kube-controller-manager runs."}}
	case b.Expected == 0:
		return name + " counts no pods, and so allows no disruption.",
			[]rule.Step{{ID: "use-min-available", Text: "For pods that no scalable controller owns, give the budget a minAvailable that is a number."}}
	}

	counts := fmt.Sprintf("it needs %d healthy of %d, and has %d", b.Desired, b.Expected, b.Healthy)
	if b.Healthy < b.Expected {
		list := []string{"sleuth", "pods", "--namespace", b.Namespace}
		if b.Selector != "" {
			list = append(list, "--selector", b.Selector)
		}
		steps = append(steps, rule.Step{ID: "explain-unhealthy", Text: "See why its pods are not all Ready", Command: rule.Kubectl(c, list...)})
	}
	if !pod.Ready && c.Version.MayBeAtLeast(unreadyPolicyFrom) {
		steps = append(steps, rule.Step{
			ID: "evict-unready", Risk: rule.RiskDisruption, Text: "This pod is not Ready itself. The budget can let such pods go, though they may be about to recover",
			Command: rule.Kubectl(c, "patch", "poddisruptionbudget", "--namespace", b.Namespace, b.Name, "--patch", `{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}`),
		})
	}
	if b.Desired >= b.Expected {
		return name + " allows no disruption even with every pod healthy: " + counts + ".",
			append(steps, rule.Step{ID: "loosen-budget", Text: "Waiting does not help. Have its owner loosen the budget or, if it has a minAvailable that is a number, add a replica."})
	}
	return name + " allows no disruption at present: " + counts + ".", steps
}
