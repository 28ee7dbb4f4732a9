package apipath

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/route"
)

const (
	// Every IP path must carry smallestPacket. largestPacket fits in one TLS record.
	smallestPacket, largestPacket = 576, 16000
	// sizesPerStep finds a limit below 1,500 bytes in three steps.
	sizesPerStep = 9
	// maxUnclearSteps is how often a step may give results that contradict each other.
	maxUnclearSteps = 2
)

// passage is what became of one packet.
type passage int

const (
	// untested means that the connection failed for another reason.
	untested passage = iota
	passed
	lost
)

// measureSizes records the address's limit, or that it has none. It blocks for about 5 s if there is one.
func (p *Probe) measureSizes(ctx context.Context, address netip.AddrPort, trust *Trust) {
	if trust == nil {
		return
	}
	limit, known := findSizeLimit(ctx, address, trust.ServerName)
	if !known || ctx.Err() != nil {
		return
	}
	p.update(func(s *pathState) {
		switch i := slices.IndexFunc(s.SizeLimits, func(l facts.SizeLimit) bool { return l.Address == address }); {
		case limit.Found() && i < 0:
			s.SizeLimits = append(s.SizeLimits, limit)
		case limit.Found():
			s.SizeLimits[i] = limit
		case i >= 0 && s.SizeLimits[i].Lifted.IsZero():
			s.SizeLimits[i].Lifted = limit.At
		}
	})
	if limit.Found() {
		p.config.Changed()
	}
}

// findSizeLimit measures both directions. It reports false if it has neither found a limit nor ruled one out.
func findSizeLimit(ctx context.Context, address netip.AddrPort, serverName string) (limit facts.SizeLimit, known bool) {
	limit = facts.SizeLimit{Address: address, Route: route.To(address.Addr())}
	largest := min(limit.Route.MTU, largestPacket)
	if largest <= smallestPacket {
		return limit, false
	}
	var knownOut, knownIn bool
	var out sync.WaitGroup
	out.Go(func() {
		limit.Out, knownOut = searchSizes(largest, func(size int) passage { return sendPacket(ctx, address, size) })
	})
	limit.In, knownIn = searchSizes(largest, func(size int) passage { return fetchPacket(ctx, address, serverName, size) })
	out.Wait()
	limit.At = time.Now()
	return limit, (knownOut && knownIn) || limit.Found()
}

// searchSizes returns the largest size that passes, or 0 if all do. Each step tries the bounds again, and must find that the
// smaller sizes pass and the larger ones do not. So neither random loss nor a slow server is taken for a limit.
func searchSizes(largest int, try func(size int) passage) (limit int, known bool) {
	passes, fails := smallestPacket, largest
	switch ends := tryAllSizes([]int{passes, fails}, try); {
	case ends[1] == passed:
		return 0, true
	case ends[0] != passed || ends[1] != lost:
		return 0, false
	}
	for unclear := 0; fails-passes > 1; {
		var sizes []int
		for i := range sizesPerStep + 2 {
			sizes = append(sizes, passes+(fails-passes)*i/(sizesPerStep+1))
		}
		sizes = slices.Compact(sizes)
		results := tryAllSizes(sizes, try)
		firstLost := slices.Index(results, lost)
		if firstLost > 0 && !slices.Contains(results, untested) && !slices.Contains(results[firstLost:], passed) {
			passes, fails = sizes[firstLost-1], sizes[firstLost]
		} else if unclear++; unclear > maxUnclearSteps {
			return 0, false
		}
	}
	return passes, true
}

// tryAllSizes starts with the largest, so that a server which falls behind fails the small ones.
func tryAllSizes(sizes []int, try func(size int) passage) []passage {
	results := make([]passage, len(sizes))
	var tries sync.WaitGroup
	for i, size := range slices.Backward(sizes) {
		tries.Go(func() { results[i] = try(size) })
	}
	tries.Wait()
	return results
}
