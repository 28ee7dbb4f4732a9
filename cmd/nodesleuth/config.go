package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodesleuth/nodesleuth/agent/config"
)

// configFile is the value of --config.
type configFile string

func (f *configFile) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(f), "config", "", "the config `file`, in YAML (default $NODESLEUTH_CONFIG, or none)")
}

// load falls back on the environment, which kubectl exec passes on to a command in the agent's pod.
func (f *configFile) load() (config.Config, error) {
	path := cmp.Or(string(*f), os.Getenv("NODESLEUTH_CONFIG"))
	if path == "" {
		return config.Config{}, nil
	}
	return config.Load(path)
}
