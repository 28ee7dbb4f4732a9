package agent

import (
	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
)

const (
	logProbe  = "kubelet log"
	podsProbe = "pods"
)

func healthOf(s *facts.Snapshot) map[string]facts.Health {
	all := map[string]facts.Health{
		logProbe:          s.Log.Health,
		podsProbe:         s.Pods.Health,
		"mounts":          s.Mounts.Health,
		"kernel log":      s.Kernel.Health,
		"storage lookups": s.Storage.Health,
		"volume health":   s.VolumeHealth.Health,
		"mount calls":     s.VolumeHealth.Calls,
		"runtime":         s.Runtime.Health,
		"rbd":             s.RBD.Health,
		"apiserver path":  s.APIPath.Health,
		"eBPF tracer":     s.APIPath.Tracer,
	}
	if s.Pods.Health.Failure == "" && s.PodWatch.Failure != "" {
		all[podsProbe] = s.PodWatch
	}
	// No rule waits for these, and the last two rest until there is trouble.
	for name, health := range map[string]facts.Health{
		"apiserver addresses": s.APIServers.Health,
		"access reviews":      s.Reviews.Health,
		"node lease":          s.Access.Lease.Health,
	} {
		if !health.WarmingUp() {
			all[name] = health
		}
	}
	return all
}

func isWarmingUp(s *facts.Snapshot) bool {
	for _, health := range healthOf(s) {
		if health.WarmingUp() {
			return true
		}
	}
	return false
}

// changeLog logs what the probes see of themselves, once for each change.
type changeLog struct {
	log         *zap.Logger
	failures    map[string]string
	lastKubelet kubelet.Kubelet
}

func (c *changeLog) health(probe string, health facts.Health) {
	if last, known := c.failures[probe]; health.WarmingUp() || (known && last == health.Failure) {
		return
	}
	if c.failures == nil {
		c.failures = map[string]string{}
	}
	c.failures[probe] = health.Failure
	switch {
	case health.Working:
		c.log.Info("probe works", zap.String("probe", probe))
	case health.Off:
		c.log.Info("probe is off", zap.String("probe", probe), zap.String("cause", health.Failure))
	default:
		c.log.Error("probe failed; the agent goes on without it", zap.String("probe", probe), zap.String("cause", health.Failure))
	}
}

func (c *changeLog) kubelet(found kubelet.Kubelet) {
	if found.PID == c.lastKubelet.PID && found.Settings == c.lastKubelet.Settings {
		return
	}
	c.lastKubelet = found
	c.log.Info("kubelet", zap.Bool("running", found.PID != 0), zap.Int("pid", found.PID),
		zap.String("unit", found.Unit), zap.String("dir", found.Dir), zap.String("apiserver", found.Server), zap.String("logFile", found.LogFile))
}
