package analyze

import (
	"strings"
	"testing"
)

func TestProgressIsShownAndErased(t *testing.T) {
	var terminal strings.Builder
	meter := &progress{ctx: t.Context(), from: strings.NewReader(strings.Repeat("x", 4e6)), terminal: &terminal, size: 4e6}
	_, err := meter.Read(make([]byte, 1e6))
	if meter.erase(); err != nil || terminal.String() != "\rRead 1 MB of 4 (25%)\r\x1b[K" {
		t.Errorf("got %v: %q", err, &terminal)
	}
}
