// Package rbd reads the kernel's mapped Ceph images from sysfs, and joins its log and debugfs to them.
//
// None of the files it reads blocks when Ceph does. It never reads config_info,
// which can hold the Ceph key.
package rbd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// minInterval keeps samples far enough apart for a healthy device to finish a request.
const minInterval = 2 * time.Second

// state is the facts with their health.
type state struct {
	facts.RBD
	Health facts.Health
}

// Probe compares each sample with the one before. It is not safe for concurrent use.
type Probe struct {
	probe.Passive
	sys     string
	last    state
	sampled time.Time
	// byName indexes the devices of last.
	byName map[string]*facts.RBDDevice
	// refusals has an entry, by name, for each device whose client Ceph has refused.
	refusals map[string]refusal
}

// NewProbe returns a Probe for the host.
func NewProbe(env *probe.Env) *Probe { return &Probe{sys: env.SysDir()} }

// Name implements probes.Probe.
func (*Probe) Name() facts.ProbeName { return facts.RBDProbe }

// Observe fills in RBD. It needs the pods, the mounts and the kernel's log.
func (p *Probe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	sample := p.sample(snapshot, now)
	snapshot.RBD = sample.RBD
	return sample.Health
}

// sample reads every device. A node without the rbd module has none, and is healthy.
// If the first sample finds I/O in flight or a refused client, the probe warms up until the second.
func (p *Probe) sample(snapshot *facts.Snapshot, now time.Time) state {
	if now.Sub(p.sampled) < minInterval {
		p.noteUsers(snapshot)
		return p.last
	}
	devices, err := p.devices()
	health := p.last.Health.After(err, now)
	if err != nil { // What is known of the devices must outlast a failed read.
		p.last.Health = health
		return p.last
	}
	mounts, logged := mountsOf(devices, snapshot.Mounts), refusalsIn(snapshot.Kernel.Lines)
	refusals := map[string]refusal{}
	for i := range devices {
		device := &devices[i]
		before, known := p.before(*device)
		device.Appeared = cmp.Or(before.Appeared, now)
		if device.StillSince = p.stillSince(*device, before); !device.StillSince.IsZero() {
			device.WaitsFor = p.waitsFor(*device)
		}
		device.Use = p.use(*device, before, mounts[i], snapshot, now)
		// A new device is skipped once: the log was read before sysfs, so its lines may be those of an older device of the same name.
		if known || p.sampled.IsZero() {
			refusals[device.Name] = p.refusals[device.Name].after(logged[device.Name], *device)
			device.Blocklisting = refusals[device.Name].Blocklisting
		}
		if p.sampled.IsZero() && (device.InFlight > 0 || !device.Blocklisting.Since.IsZero()) {
			health = facts.Health{}
		}
	}
	p.last = state{facts.RBD{Devices: devices, Monitors: monitorOutage(snapshot.Kernel.Lines)}, health}
	p.sampled, p.refusals, p.byName = now, refusals, map[string]*facts.RBDDevice{}
	for i, device := range devices {
		p.byName[device.Name] = &devices[i]
	}
	return p.last
}

// noteUsers records the devices' pods in a pass between two samples, since a pod may be gone by the next sample.
func (p *Probe) noteUsers(snapshot *facts.Snapshot) {
	devices := slices.Clone(p.last.Devices)
	for i, mounts := range mountsOf(devices, snapshot.Mounts) {
		devices[i].Use = usedBy(devices[i].Use, mounts.volumes, snapshot.Pods.Items)
		p.byName[devices[i].Name] = &devices[i]
	}
	p.last.Devices = devices
}

// before returns the last sample of the same mapping. The kernel reuses a name as soon as it is free.
func (p *Probe) before(device facts.RBDDevice) (facts.RBDDevice, bool) {
	if before, ok := p.byName[device.Name]; ok && before.Spec() == device.Spec() && before.Client == device.Client && before.Completed <= device.Completed {
		return *before, true
	}
	return facts.RBDDevice{}, false
}

func (p *Probe) stillSince(device, before facts.RBDDevice) time.Time {
	if before.InFlight == 0 || device.InFlight == 0 || before.Completed != device.Completed {
		return time.Time{}
	}
	return cmp.Or(before.StillSince, p.sampled)
}

func (p *Probe) devices() ([]facts.RBDDevice, error) {
	if _, err := os.Stat(filepath.Join(p.sys, "block")); err != nil {
		return nil, fmt.Errorf("cannot read sysfs; mount the host's /sys under --host-root: %w", err)
	}
	entries, err := os.ReadDir(filepath.Join(p.sys, "bus/rbd/devices"))
	if err != nil && !gone(err) {
		return nil, fmt.Errorf("cannot list rbd devices: %w", err)
	}
	var devices []facts.RBDDevice
	for _, entry := range entries {
		switch device, err := p.device(entry.Name()); {
		case err == nil:
			devices = append(devices, device)
		case !gone(err):
			return nil, fmt.Errorf("cannot read rbd%s: %w", entry.Name(), err)
		}
	}
	return devices, nil
}

// gone reports whether an error comes from a device that is being mapped or unmapped.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) }

func (p *Probe) device(id string) (facts.RBDDevice, error) {
	name := "rbd" + id
	image := sysfs.Dir{Path: filepath.Join(p.sys, "bus/rbd/devices", id)}
	block := sysfs.Dir{Path: filepath.Join(p.sys, "block", name)}

	inFlight, completed, writes := block.Requests()
	device := facts.RBDDevice{Name: name, Image: image.Text("name")}
	// All but the counters stay as they are while it is mounted, and a node can have hundreds of devices.
	if before, ok := p.byName[name]; ok && before.Use.ByKubelet && before.Use.UnmountedSince.IsZero() && before.Image == device.Image && before.Completed <= completed {
		device.Device, device.Pool, device.Namespace, device.ReadOnly = before.Device, before.Pool, before.Namespace, before.ReadOnly
		device.Cluster, device.ImageID, device.Client, device.ClientAddress = before.Cluster, before.ImageID, before.Client, before.ClientAddress
		device.Holders = before.Holders
	} else {
		// Old kernels lack some attributes, such as pool_ns before 4.19, so most are optional.
		device.Device, device.ReadOnly, device.Holders = block.DeviceNumber("dev"), sysfs.Text(block.Path, "ro") == "1", p.holders(name)
		device.Pool, device.Namespace, device.ImageID = image.Text("pool"), sysfs.Text(image.Path, "pool_ns"), sysfs.Text(image.Path, "image_id")
		device.Cluster, device.Client, device.ClientAddress = sysfs.Text(image.Path, "cluster_fsid"), sysfs.Text(image.Path, "client_id"), sysfs.Text(image.Path, "client_addr")
	}
	device.InFlight, device.Completed, device.Writes = inFlight, completed, writes
	return device, errors.Join(image.Err, block.Err)
}

func (p *Probe) holders(name string) []facts.DeviceNumber {
	var numbers []facts.DeviceNumber
	for _, above := range p.stack(name)[1:] {
		holder := sysfs.Dir{Path: filepath.Join(p.sys, "block", above)}
		if number := holder.DeviceNumber("dev"); holder.Err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// stack returns name, and then the devices stacked on it, at any height.
func (p *Probe) stack(name string) []string {
	names := []string{name}
	for _, above := range sysfs.Names(filepath.Join(p.sys, "block", name, "holders")) {
		names = append(names, p.stack(above)...)
	}
	return names
}
