// Package rbd reads the kernel's mapped Ceph images from sysfs.
//
// None of the files it reads blocks when Ceph does. It never reads config_info,
// which can hold the Ceph key.
package rbd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// minInterval keeps samples far enough apart for a healthy device to finish a request.
const minInterval = 2 * time.Second

// Probe compares each sample with the one before. It is not safe for concurrent use.
type Probe struct {
	sys     string
	last    facts.RBD
	sampled time.Time
}

// NewProbe reads below sysDir, the host's /sys.
func NewProbe(sysDir string) *Probe { return &Probe{sys: sysDir} }

// Observe samples every device. A node without the rbd module has none, and is healthy.
// If the first sample finds I/O in flight, the probe warms up until the second.
func (p *Probe) Observe(now time.Time, _ []facts.KernelLine) facts.RBD {
	if now.Sub(p.sampled) < minInterval {
		return p.last
	}
	devices, err := p.devices()
	health := p.last.Health.After(err, now)
	for i := range devices {
		device := &devices[i]
		device.StillSince = p.stillSince(*device)
		if device.InFlight > 0 && p.sampled.IsZero() {
			health = facts.Health{}
		}
	}
	p.last, p.sampled = facts.RBD{Health: health, Devices: devices}, now
	return p.last
}

func (p *Probe) stillSince(device facts.RBDDevice) time.Time {
	for _, before := range p.last.Devices {
		if before.Name != device.Name || before.Spec() != device.Spec() ||
			before.InFlight == 0 || device.InFlight == 0 || before.Completed != device.Completed {
			continue
		}
		if before.StillSince.IsZero() {
			return p.sampled
		}
		return before.StillSince
	}
	return time.Time{}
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

// gone is true of a device that is being mapped or unmapped.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) }

// Fields of /sys/block/DEVICE/stat. Kernels before 4.18 end at eleven.
const (
	statReads    = 0
	statWrites   = 4
	statDiscards = 11
	statFlushes  = 15
	statOldest   = 11
)

func (p *Probe) device(id string) (facts.RBDDevice, error) {
	name := "rbd" + id
	image := sysfs.Dir{Path: filepath.Join(p.sys, "bus/rbd/devices", id)}
	namespaced := image // Kernels before 4.19 have no pool_ns.
	block := sysfs.Dir{Path: filepath.Join(p.sys, "block", name)}

	inFlight := block.Numbers("inflight", 2, 2)
	stat := block.Numbers("stat", statOldest, statFlushes+1)
	device := facts.RBDDevice{
		Name:      name,
		Device:    block.DeviceNumber("dev"),
		Pool:      image.Text("pool"),
		Namespace: namespaced.Text("pool_ns"),
		Image:     image.Text("name"),
		InFlight:  inFlight[0] + inFlight[1],
		Completed: stat[statReads] + stat[statWrites] + stat[statDiscards] + stat[statFlushes],
		Holders:   p.holders(name),
	}
	return device, errors.Join(image.Err, block.Err)
}

// holders returns the devices stacked on name, at any height.
func (p *Probe) holders(name string) []facts.DeviceNumber {
	entries, _ := os.ReadDir(filepath.Join(p.sys, "block", name, "holders")) // It goes with its device.
	var numbers []facts.DeviceNumber
	for _, entry := range entries {
		holder := sysfs.Dir{Path: filepath.Join(p.sys, "block", entry.Name())}
		if number := holder.DeviceNumber("dev"); holder.Err == nil {
			numbers = append(append(numbers, number), p.holders(entry.Name())...)
		}
	}
	return numbers
}
