package apipath

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"
)

func TestSearchSizes(t *testing.T) {
	upTo := func(limit int) func(int) passage {
		return func(size int) passage {
			if size > limit {
				return lost
			}
			return passed
		}
	}
	// oddly spoils the nth try, or every nth.
	oddly := func(spoils func(n int32) bool, as passage, usual func(int) passage) func(int) passage {
		var tries atomic.Int32
		return func(size int) passage {
			if spoils(tries.Add(1)) {
				return as
			}
			return usual(size)
		}
	}
	for name, test := range map[string]struct {
		largest int
		try     func(int) passage
		want    int
		known   bool
	}{
		"no limit":                 {1500, upTo(1500), 0, true},
		"one byte short":           {1500, upTo(1499), 1499, true},
		"the smallest":             {1500, upTo(smallestPacket), smallestPacket, true},
		"jumbo frames":             {9000, upTo(1500), 1500, true},
		"nothing passes":           {1500, upTo(0), 0, false},
		"one connect fails":        {1500, oddly(func(n int32) bool { return n == 5 }, untested, upTo(1400)), 1400, true},
		"one large packet is lost": {1500, oddly(func(n int32) bool { return n > 2 }, passed, upTo(1400)), 0, false},
		"the server stalls":        {1500, oddly(func(n int32) bool { return n > 2 }, lost, upTo(1400)), 0, false},
		"sizes do not matter":      {1500, func(size int) passage { return []passage{passed, lost}[size/20%2] }, 0, false},
	} {
		if got, known := searchSizes(test.largest, test.try); got != test.want || known != test.known {
			t.Errorf("%s: got %d, %t", name, got, known)
		}
	}
}

func TestALongHandshakeNeedsNoRequest(t *testing.T) {
	address, trust := serve(t, time.Now(), func(http.ResponseWriter, *http.Request) { t.Error("there was a request") })
	if limit, known := findSizeLimit(t.Context(), address, trust.ServerName); !known || limit.Found() || limit.Route.MTU == 0 {
		t.Errorf("got %+v, %t", limit, known)
	}
}
