// Package config reads the agent's optional config file. A key that has been released keeps working in later releases.
package config

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// maxSize keeps a wrong path, such as that of a log, from filling the memory.
const maxSize = 1 << 20

// Config is a file that has been checked. The zero value is the defaults.
type Config struct {
	Disabled []facts.ProbeName
	Tuning   diagnose.Tuning
}

// IsOff reports whether the probe is switched off.
func (c Config) IsOff(probe facts.ProbeName) bool {
	return slices.Contains(c.Disabled, probe) || (probe == facts.MountCallsProbe && c.IsOff(facts.PtraceProbe))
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
