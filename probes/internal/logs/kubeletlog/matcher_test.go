package kubeletlog

import (
	"regexp"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestMatcher(t *testing.T) {
	const header = "I0102 03:00:00.000000    1505 kubelet.go:1] "
	minute := func(n int) time.Time { return time.Date(2030, 1, 2, 3, n, 0, 0, time.UTC) }
	m := NewMatcher([]Pattern{
		{Name: "anchored", Regexp: regexp.MustCompile(`^disk full`), MaxQuiet: time.Minute},
		{Name: "json", Regexp: regexp.MustCompile(`"msg":"disk full`), MaxQuiet: time.Minute},
		{Name: "never", Regexp: regexp.MustCompile(`kubelet\.go`), MaxQuiet: time.Minute},
	})
	m.Add(minute(0), header+"disk full")
	m.Add(minute(2), header+"disk full")
	m.Add(minute(3), header+"disk full\n\tpassword=hunter2")
	m.Add(minute(4), header+"the pod says disk full")
	m.Add(minute(5), `{"ts":1,"msg":"disk full"}`)
	want := map[string]facts.Matches{
		"anchored": {First: minute(2), Last: minute(3), Count: 2, Text: "disk full password=REDACTED"},
		"json":     {First: minute(5), Last: minute(5), Count: 1, Text: `{"ts":1,"msg":"disk full"}`},
	}
	for range 2 {
		if diff := cmp.Diff(want, m.Matches()); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}
