// Package mounts reads the host's mount table, and joins it to pods and volumes.
//
// It makes no call on a mounted volume, so a hung one cannot block it, and it
// keeps none busy.
package mounts

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/procdir"
)

// Probe is not safe for concurrent use.
type Probe struct {
	probe.Passive
	env *probe.Env
	// last is the latest reading, without the parts that depend on the pods.
	last         facts.Mounts
	health       facts.Health
	lastBad      []facts.BadMetadata
	lastProgress map[string]facts.PodProgress
	follower     follower
}

// NewProbe returns a Probe for the host.
func NewProbe(env *probe.Env) *Probe { return &Probe{env: env} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.MountsProbe }

// Observe fills in Mounts. It needs the kubelet, the pods and the kernel's log.
// If no kubelet runs, the mounts are those of pid 1.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	snapshot.Mounts = p.follow(now, snapshot.Kubelet, snapshot.Pods.Items, snapshot.Kernel, snapshot.Health[facts.KernelLogProbe].Working)
	return p.health
}

// Read reads the mount table once, apart from any Probe.
func Read(env *probe.Env, kubelet facts.Kubelet) (facts.Mounts, facts.Health) {
	p := NewProbe(env)
	p.read(time.Now(), kubelet, nil)
	return p.last, p.health
}

func (p *Probe) process(kubelet facts.Kubelet) string {
	return filepath.Join(p.env.HostRoot, "proc", strconv.Itoa(cmp.Or(kubelet.PID, 1)))
}

func (p *Probe) read(now time.Time, kubelet facts.Kubelet, kernel []facts.KernelLine) {
	process := p.process(kubelet)
	table, err := procdir.Dir(process).Mounts()
	if err != nil && kubelet.PID != 0 { // It may have just exited.
		p.read(now, facts.Kubelet{Dir: kubelet.Dir}, kernel)
		return
	} else if err != nil {
		err = fmt.Errorf("cannot read the host's mounts; the agent needs the host's /proc under --host-root, unconfined by AppArmor and SELinux: %w", err)
	}

	result := facts.Mounts{Root: filepath.Join(process, "root"), Dir: kubelet.Dir}
	seen := map[facts.DeviceNumber]bool{}
	for _, mount := range table {
		volume, ok := p.volumeOf(mount, kubelet.Dir)
		if !ok {
			if other, ok := otherOf(mount); ok {
				result.Others = append(result.Others, other)
			}
			continue
		}
		result.Volumes = append(result.Volumes, volume)
		if volume.Kind != facts.Block && !seen[volume.Device] && strings.HasPrefix(mount.Source, "/dev/") {
			seen[volume.Device] = true
			result.Filesystems = append(result.Filesystems, p.filesystem(mount))
		}
	}
	nameStaged(result.Volumes)
	annotate(result.Filesystems, kernel)
	p.last, p.health = result, p.health.After(err, now)
}

func (p *Probe) withPods(now time.Time, pods []facts.Pod) facts.Mounts {
	result := p.last
	result.Progress = p.progress(now, pods)
	result.BadMetadata = p.badMetadata(now, result, pods)
	return result
}

func otherOf(mount *procdir.Mount) (facts.OtherMountPoint, bool) {
	if strings.HasSuffix(mount.FSType, "tmpfs") { // The root of a device that is bound from /dev is its name.
		return facts.OtherMountPoint{Source: "/dev" + strings.TrimSuffix(mount.Root, "//deleted")}, mount.Root != "/"
	}
	return facts.OtherMountPoint{Device: procdir.DeviceOf(mount), Source: mount.Source},
		mount.Major != 0 || strings.HasPrefix(mount.Source, "/dev/")
}
