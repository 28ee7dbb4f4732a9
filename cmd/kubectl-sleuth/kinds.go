package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// A kind is a type of object, with the names that kubectl has for it.
type kind struct {
	resource   facts.Resource
	namespaced bool
	short      string
	group      string
}

var (
	pods       = kind{"pods", true, "po", ""}
	claims     = kind{facts.Claims, true, "pvc", ""}
	volumes    = kind{facts.PersistentVolumes, false, "pv", ""}
	nodeNames  = kind{facts.Nodes, false, "no", ""}
	namespaces = kind{"namespaces", false, "ns", ""}

	workloads = []kind{
		{facts.Deployments, true, "deploy", "apps"},
		{facts.StatefulSets, true, "sts", "apps"},
		{facts.DaemonSets, true, "ds", "apps"},
		{facts.ReplicaSets, true, "rs", "apps"},
		{facts.Jobs, true, "job", "batch"},
	}
	// explained are those that can be asked about.
	explained = slices.Concat([]kind{pods, nodeNames, claims, volumes}, workloads)
)

// isListed reports whether the kind can be asked about with no name.
func (k kind) isListed() bool { return k == pods || k == nodeNames }

func (k kind) singular() string { return strings.TrimSuffix(string(k.resource), "s") }

func (k kind) names() []string {
	return slices.Compact([]string{string(k.resource), k.singular(), k.short})
}

// kindCalled takes NAME, NAME.GROUP and NAME.VERSION.GROUP, in any case.
func kindCalled(word string) (kind, bool) {
	name, suffix, _ := strings.Cut(strings.ToLower(word), ".")
	for _, k := range explained {
		if slices.Contains(k.names(), name) && slices.Contains([]string{"", k.group, "v1." + k.group}, suffix) {
			return k, true
		}
	}
	return kind{}, false
}

// parse takes NAME as it is, as kubectl --output name prints it, and as NAMESPACE/NAME, which is how a finding gives it.
func (k kind) parse(given string) (namespace, name string, _ error) {
	parts := strings.Split(given, "/")
	if len(parts) > 1 && (parts[0] == k.singular() || parts[0] == k.singular()+"."+k.group) {
		parts = parts[1:]
	}
	switch {
	case slices.Contains(parts, ""):
	case len(parts) == 1:
		return "", parts[0], nil
	case len(parts) == 2 && k.namespaced:
		return parts[0], parts[1], nil
	}
	return "", "", fmt.Errorf("%q is not the name of a %s", given, k.singular())
}
