package devices

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

const (
	// maxPast bounds the mounts that are remembered once they have gone.
	maxPast = 1024
	// lockPasses is how many passes search for the loop device that the kubelet puts on a raw volume, as a lock, just after binding it.
	lockPasses = 3
	csiPlugin  = "kubernetes.io/csi"
)

// seenMount is one of the kubelet's mounts, with the devices that were behind it.
type seenMount struct {
	facts.VolumeMount
	csi csiVolume
	// devices is empty for a network filesystem, and for a mount of a subdirectory.
	devices, locks []device
	// ofClaim or inline is set once its pod has been seen. Anyone can give an inline volume the name of a PersistentVolume.
	ofClaim, inline bool
	last            time.Time
	passes          int
}

// csiVolume is the kubelet's vol_data.json.
type csiVolume struct{ DriverName, VolumeHandle string }

// mayBe reports whether it can be the volume's mount.
func (s *seenMount) mayBe(id facts.VolumeID) bool {
	if s.csi.VolumeHandle != "" && id.Handle != "" {
		return s.csi.VolumeHandle == id.Handle && (id.Driver == "" || s.csi.DriverName == id.Driver)
	}
	return s.Name == id.Name && !s.inline
}

// surelyIs reports whether a mount for which mayBe is true is certainly the volume's.
func (s *seenMount) surelyIs(id facts.VolumeID) bool {
	return s.ofClaim || (id.Handle != "" && s.csi.VolumeHandle == id.Handle)
}

func isRaw(mount facts.VolumeMount) bool { return strings.Contains(mount.Path, "/volumeDevices/") }

// isWorthRemembering skips the thousands of Secrets on a full node.
func isWorthRemembering(mount facts.VolumeMount) bool {
	return mount.Kind != facts.SubPath && (mount.FSType != "tmpfs" || mount.Plugin == csiPlugin || isRaw(mount))
}

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.DevicesProbe }

// Observe adds no facts. It remembers the devices behind the kubelet's mounts, for a later Search.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	if snapshot.Health[facts.MountsProbe].Working {
		p.remember(snapshot.Mounts, snapshot.Pods.Items, now)
	}
	return facts.Idle()
}

// remember reads sysfs only for a mount that is new.
func (p *Probe) remember(mounts facts.Mounts, pods []facts.Pod, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, mount := range mounts.Volumes {
		if !isWorthRemembering(mount) {
			continue
		}
		s := p.current[mount.Path]
		if s != nil && (s.MountID != mount.MountID || s.Device != mount.Device) {
			p.past, s = append(p.past, *s), nil
		}
		if s == nil {
			s = p.inspect(mount, mounts)
			p.current[mount.Path] = s
		}
		s.last = now
		s.learnOrigin(pods)
		if s.passes++; mount.Kind == facts.Block && s.locks == nil && s.passes <= lockPasses {
			s.locks = p.sys.loopsOn(mount.Path)
		}
	}
	for path, s := range p.current {
		if !s.last.Equal(now) {
			p.past = append(p.past, *s)
			delete(p.current, path)
		}
	}
	p.past = slices.Delete(p.past, 0, max(0, len(p.past)-maxPast))
}

// historyOf returns the mounts that may have been the volume's, oldest first.
func (p *Probe) historyOf(id facts.VolumeID) (found []seenMount) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.past {
		if s.mayBe(id) {
			found = append(found, s)
		}
	}
	for _, s := range p.current {
		if s.mayBe(id) {
			found = append(found, *s)
		}
	}
	slices.SortStableFunc(found, func(a, b seenMount) int { return a.last.Compare(b.last) })
	return found
}

func (s *seenMount) learnOrigin(pods []facts.Pod) {
	if s.ofClaim || s.inline || s.Kind == facts.Staged {
		return
	}
	if i := slices.IndexFunc(pods, func(pod facts.Pod) bool { return pod.DirUID == s.PodDirUID }); i >= 0 {
		s.inline = pods[i].HasInlineVolume(s.Name)
		s.ofClaim = !s.inline
	}
}

func (p *Probe) inspect(mount facts.VolumeMount, table facts.Mounts) *seenMount {
	seen := &seenMount{VolumeMount: mount, ofClaim: mount.IsOfClaim()}
	if path := metadataOf(mount, table.Dir); path != "" {
		content, _ := os.ReadFile(filepath.Join(table.Root, path)) // If this fails, the volume is matched by its name.
		_ = json.Unmarshal(content, &seen.csi)
	}
	if mount.Root != "/" && !isRaw(mount) {
		return seen
	}
	if name, ok := sysfs.DeviceName(string(p.sys), mount.Device); ok {
		seen.devices = p.withLower(name)
	} else if i := slices.IndexFunc(table.Filesystems, func(fs facts.Filesystem) bool { return fs.Device == mount.Device && fs.Type == "btrfs" }); i >= 0 {
		seen.devices = p.withLower(table.Filesystems[i].DeviceName) // It has a number of its own.
	}
	return seen
}

// metadataOf gives the path of a CSI mount's vol_data.json, which is on the kubelet's own disk.
func metadataOf(mount facts.VolumeMount, kubeletDir string) string {
	const file = "vol_data.json"
	switch {
	case mount.Plugin != csiPlugin:
		return ""
	case isRaw(mount):
		return filepath.Join(kubeletDir, "plugins", csiPlugin, "volumeDevices", mount.Name, "data", file)
	case mount.Kind == facts.Staged:
		return filepath.Join(mount.Path[:max(0, strings.LastIndex(mount.Path, "/globalmount"))], file)
	case filepath.Base(mount.Path) == "mount":
		return filepath.Join(filepath.Dir(mount.Path), file)
	}
	return ""
}

// loopsOn returns the loop devices on a file. They get no storage ID, since the path is lost when the mount goes.
func (s sys) loopsOn(path string) (loops []device) {
	for _, name := range s.list("class/block") {
		if strings.HasPrefix(name, "loop") && s.text(name, "loop/backing_file") == path {
			loops = append(loops, device{name: name, generation: s.text(name, "diskseq")})
		}
	}
	return loops
}
