//go:build !scenes

package agent

import (
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func recordScene(*facts.Snapshot, time.Time) {}
