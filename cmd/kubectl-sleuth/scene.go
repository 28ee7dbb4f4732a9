//go:build scenes

package main

import (
	"encoding/json"
	"os"
)

// recordScene saves what was read from the cluster for the cluster tests, which keep it for deploy/golden. No release has it.
func recordScene[View any](view View) {
	if content, err := json.Marshal(view); err == nil {
		_ = os.WriteFile(os.Getenv("NODESLEUTH_SCENE"), content, 0o644) // The variable is not always set.
	}
}
