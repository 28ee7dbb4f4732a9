package agent

import (
	"context"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

type holderProbe struct{}

func newHolderProbe(string) *holderProbe { return &holderProbe{} }

func (*holderProbe) run(context.Context) {}

func (*holderProbe) observe(*facts.Snapshot, time.Time) facts.Holders { return facts.Holders{} }
