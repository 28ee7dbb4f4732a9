package agent

import (
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/internal/kube"
	"github.com/nodesleuth/nodesleuth/agent/internal/report"
	"github.com/nodesleuth/nodesleuth/probes"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// targets are the functions by which the rules steer the probes.
var targets = probes.Targets{
	Errors: diagnose.Patterns(),
	Holders: func(snapshot *facts.Snapshot, leftovers []facts.Leftover, now time.Time) []facts.HoldTarget {
		return append(diagnose.StuckTargets(leftovers, snapshot.Log, now), diagnose.LeakTargets(snapshot, now)...)
	},
	Resources: diagnose.ResourceChecks,
	Devices:   diagnose.BusyDevices,
	Review:    diagnose.RefusedObject,
	Cgroups:   diagnose.IsMismatchReported,
	Runtime:   diagnose.RuntimeChecks,
}

// newProbes gives the probes all that they need from the agent. With readOnly, which is for a check, they send nothing but GET requests.
func newProbes(options Options, client rest.Interface, noAPI facts.NoAPI, budget report.Budget, readOnly bool, log *zap.Logger) (set *probes.Set, err error) {
	config := probes.Config{
		Host: options.Host, NodeName: options.NodeName, Targets: targets, Off: map[facts.ProbeName]string{}, Once: readOnly, Log: log,
		API: probes.API{Client: client, Missing: noAPI, ToEndpoint: kube.ToEndpoint, AllowReview: budget.AllowReview, AllowLookup: budget.AllowLookup},
		Detours: func() (routes []probes.Route) {
			for _, detour := range addressesOf(set).Detours() {
				routes = append(routes, detour)
			}
			return routes
		},
	}
	if readOnly {
		config.Off[facts.AccessReviewsProbe] = "a review is a POST, and this command only reads"
	}
	for _, name := range facts.OptionalProbes {
		if options.Config.IsOff(name) {
			config.Off[name] = "the config file switches off the probe " + string(name)
		}
	}
	for _, rule := range options.Config.Tuning.LogRules {
		config.Patterns = append(config.Patterns, probes.LogPattern{Name: string(rule.Reason), Regexp: rule.Pattern, MaxQuiet: rule.ClearAfter})
	}
	return probes.NewSet(config)
}

func addressesOf(set *probes.Set) kube.Addresses {
	servers, ofKubelet := set.Addresses()
	return kube.Addresses{Node: set.Node().Name, Service: servers.Service, Kubelet: ofKubelet, Endpoints: servers.Endpoints}
}
