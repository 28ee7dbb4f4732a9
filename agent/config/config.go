// Package config reads the agent's one config file, which is optional.
// Its keys are kept in every later release.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"go.yaml.in/yaml/v3"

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

// Load reads a file. Its error has a line "PATH:LINE: FAULT" for each fault in it.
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

func parse(path string, text []byte) (Config, error) {
	var config Config
	r := &reader{path: path}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for seen := false; ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Config{}, syntaxError(path, text, err)
		}
		switch root := document.Content[0]; {
		case isNull(root):
		case seen:
			r.fail(root, "a second document begins here; put all settings in one")
		default:
			config, seen = r.config(root), true
		}
	}
	if len(r.faults) > 0 {
		return Config{}, errors.Join(r.faults...)
	}
	return config, nil
}
