package apipath

import (
	"testing"
	"time"
)

// The cost of tracing under a flood of drops rests on this share.
func TestTroubleThatLastsIsTracedForATenthOfTheTime(t *testing.T) {
	var p pace
	var traced time.Duration
	for second := range time.Duration(3600) {
		if p.take(traceLength, lastTraceGap, false, start.Add(second*time.Second)) {
			traced += traceLength
		}
	}
	if traced > time.Hour/10 {
		t.Errorf("packets were traced for %s of an hour", traced)
	}
}
