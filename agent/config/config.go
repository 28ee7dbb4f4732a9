// Package config reads the agent's optional config file. A key that has been released keeps working in later releases.
package config

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
)

// maxSize keeps a wrong path, such as that of a log, from filling the memory.
const maxSize = 1 << 20

// Config is a file that has been checked. The zero value is the defaults.
type Config struct {
	Disabled []Probe
	Tuning   diagnose.Tuning
}

// Probe names a source of facts that can be switched off.
type Probe string

// The probes that can be switched off.
const (
	AccessReviews  Probe = "accessReviews"
	EBPF           Probe = "ebpf"
	KernelLog      Probe = "kernelLog"
	KubeletLog     Probe = "kubeletLog"
	MountCalls     Probe = "mountCalls"
	RBD            Probe = "rbd"
	StorageLookups Probe = "storageLookups"
	// Ptrace stands for all that needs the capability SYS_PTRACE, which includes MountCalls.
	Ptrace Probe = "ptrace"
)

var probes = []Probe{AccessReviews, EBPF, KernelLog, KubeletLog, MountCalls, Ptrace, RBD, StorageLookups}

// IsOff reports whether the probe is switched off.
func (c Config) IsOff(probe Probe) bool {
	return slices.Contains(c.Disabled, probe) || (probe == MountCalls && c.IsOff(Ptrace))
}

// Without returns the config with one more probe switched off.
func (c Config) Without(probe Probe) Config {
	c.Disabled = append(slices.Clip(c.Disabled), probe)
	return c
}

// Load reads a file. Its error has a line "PATH:LINE: CAUSE" for each mistake in the file.
func Load(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the config: %w", err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the config: %w", err)
	}
	if len(text) > maxSize {
		return Config{}, fmt.Errorf("%s is over 1 MiB, so it cannot be the config", path)
	}
	return parse(path, text)
}
