package main

import "github.com/spf13/cobra"

// recordCommands are those that read what the agents have recorded.
func recordCommands(*options) []*cobra.Command { return nil }
