package journal

import (
	"strings"
	"testing"
	"time"
)

func TestWhatCountsAsAStall(t *testing.T) {
	start := time.Unix(1e9, 0)
	for name, test := range map[string]struct {
		// at gives the sample after so many periods.
		at    func(int) sample
		fails string
		after time.Duration
	}{
		"a quiet kubelet": {at: func(int) sample { return sample{newest: start} }},
		"stopped":         {at: func(int) sample { return sample{stoppedPID: 7} }, fails: "kill -CONT 7", after: stoppedFor},
		"hung":            {at: func(i int) sample { return sample{stream: stream{unread: uint32(1 + i)}, newest: start} }, fails: "does not read", after: unreadFor},
		"gone": {at: func(i int) sample {
			return sample{stream: stream{closed: true}, newest: start.Add(time.Duration(i))}
		}, fails: "restart the kubelet", after: unreadFor},
		"traced":                      {at: func(i int) sample { return sample{stoppedPID: 7, newest: start.Add(time.Duration(i))} }},
		"always a little behind":      {at: func(i int) sample { return sample{stream: stream{unread: 9}, newest: start.Add(time.Duration(i / 20))} }},
		"dropping lines at its limit": {at: func(i int) sample { return sample{stream: stream{unread: uint32(1 + i%20)}, newest: start} }},
	} {
		t.Run(name, func(t *testing.T) {
			var s stall
			var worked bool
			for i := range 200 {
				waited := time.Duration(i) * recheckPeriod
				works, err := s.add(test.at(i), start.Add(waited))
				worked = worked || works
				if due := test.fails != "" && waited >= test.after; due != (err != nil) || (due && !strings.Contains(err.Error(), test.fails)) {
					t.Fatalf("after %v, got %v", waited, err)
				}
			}
			if worked != (test.fails == "") {
				t.Errorf("it was seen to work: %t", worked)
			}
			if works, err := s.add(sample{}, start.Add(time.Hour)); !works || err != nil {
				t.Errorf("once mended, got %t and %v", works, err)
			}
		})
	}
}
