package apipath

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/retry"
)

// A pace spaces out the dials that would load the apiservers if every node made them at each failure.
type pace struct {
	backoff wait.Backoff
	gap     time.Duration
	last    time.Time
}

const (
	firstRequestGap, lastRequestGap = 10 * time.Second, time.Minute
	firstSurveyGap, lastSurveyGap   = 15 * time.Second, 2 * time.Minute
	firstTestGap, lastTestGap       = 5 * time.Second, time.Minute
)

// take reports whether the gap has passed, and if so doubles it. It starts again from first if forced, or after a long quiet time.
func (p *pace) take(first, last time.Duration, force bool, now time.Time) bool {
	if waited := now.Sub(p.last); force || waited > 2*last {
		p.backoff = retry.Doubling(first, last)
	} else if waited < p.gap {
		return false
	}
	p.gap, p.last = p.backoff.Step(), now
	return true
}

// rounds decides what to dial, and records the outcomes.
type rounds struct {
	probe             *Probe
	requests, surveys pace
	// samples and sizes pace the tests that the tracer's events ask for. A request brings both tests with it.
	samples, sizes pace
	down           bool
	// sampleDue is set while a flow sample waits for a dial to connect. A lossy path can drop the very dial that would begin it.
	sampleDue     bool
	firstConnects sync.WaitGroup
}

// connectOnce learns whether new addresses can be reached. It does not wait, as many nodes cannot reach them.
func (r *rounds) connectOnce(ctx context.Context, addresses []netip.AddrPort) {
	for _, address := range addresses {
		r.firstConnects.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			began := time.Now()
			first := connect(ctx, address)
			dial := facts.Dial{Address: address, Outcome: first.outcome, Took: time.Since(began)}
			r.probe.update(func(*pathState) { r.probe.tallies.addDial(dial) })
			if first.conn != nil {
				_ = first.conn.Close()
				r.probe.update(func(*pathState) { r.probe.reached[address] = true })
			}
		})
	}
}

// run dials the kubelet's addresses if they are suspect or down. It may also dial all the other
// addresses at the same time, which is called a survey, to show at once which hop is at fault.
func (r *rounds) run(ctx context.Context, why dialReasons, kubelets, others []netip.AddrPort) {
	now, isNew := time.Now(), why&suspectNew != 0
	takeSurvey := func(force bool) bool { return r.surveys.take(firstSurveyGap, lastSurveyGap, force, now) }
	survey := (why&(suspectOthers|suspectRequests) != 0 || r.down) && takeSurvey(isNew)
	if why&suspectKubelet == 0 && !r.down && !survey {
		return
	}
	trust := sync.OnceValue(r.probe.config.Trust)
	var asKubelet *Trust
	request := why&suspectRequests != 0 && r.requests.take(firstRequestGap, lastRequestGap, isNew, now)
	if request {
		asKubelet = trust()
	}

	deadline := now.Add(dialTimeout)
	dials, surveyed := tryAll(ctx, deadline, kubelets, asKubelet), (<-chan []facts.Dial)(nil)
	var measuring sync.WaitGroup
	if !r.down && (request || (why&suspectSizes != 0 && r.sizes.take(firstTestGap, lastTestGap, isNew, now))) {
		for _, address := range kubelets {
			measuring.Go(func() { r.probe.measureSizes(ctx, address, trust()) })
		}
	}
	// A dial that waits is traced, to see where its packets go.
	slow := time.AfterFunc(promptAnswer/2, func() { r.probe.lookout.begin(false, time.Now()) })
	var results []facts.Dial
	if !survey {
		select {
		case results = <-dials:
		case <-time.After(promptAnswer):
		}
		survey = !r.down && isDown(results) && takeSurvey(true)
	}
	if survey {
		// Without roots, a try ends at the server's certificate, and costs an apiserver no request.
		handshake := &Trust{ServerName: "kubernetes.default.svc"}
		if why&suspectRequests != 0 && trust() != nil {
			handshake.Roots = trust().Roots
		}
		surveyed = tryAll(ctx, deadline, others, handshake)
	}
	if results == nil {
		results = <-dials
	}
	slow.Stop()
	// A dial that needed more than its first attempt has met a lost flow itself.
	losesFlows := why&suspectFlows != 0 || slices.ContainsFunc(results, func(d facts.Dial) bool { return d.Took >= promptAnswer })
	sample := request || r.sampleDue || (losesFlows && !isDown(results) && r.samples.take(firstTestGap, lastTestGap, isNew, now))
	for _, dial := range results {
		if sample && dial.Outcome == facts.DialConnected {
			r.probe.addSample(ctx, dial.Address)
		}
	}
	r.sampleDue = sample && isDown(results)
	var around []facts.Dial
	if survey {
		around = <-surveyed
	}
	// A request that has stalled must not be reported without the limit that explains it.
	measuring.Wait()
	if ctx.Err() == nil {
		r.record(results, around, request)
	}
}

func tryAll(ctx context.Context, deadline time.Time, addresses []netip.AddrPort, trust *Trust) <-chan []facts.Dial {
	done := make(chan []facts.Dial, 1)
	go func() {
		dials := make([]facts.Dial, len(addresses))
		var wg sync.WaitGroup
		for i, address := range addresses {
			wg.Go(func() { dials[i] = try(ctx, deadline, address, trust) })
		}
		wg.Wait()
		done <- dials
	}()
	return done
}

// record takes nil for others that were not dialled.
func (r *rounds) record(dials, others []facts.Dial, requested bool) {
	wasDown := r.down
	r.probe.update(func(s *pathState) {
		for _, dial := range slices.Concat(dials, others) {
			r.probe.tallies.addDial(dial)
		}
		for i, dial := range dials {
			j := slices.IndexFunc(s.Dials, func(before facts.Dial) bool { return before.Address == dial.Address })
			// A connect without a request does not replace the outcome of a request that failed.
			if j >= 0 && !requested && dial.Outcome.Connects() && s.Dials[j].Outcome.Connects() && s.Dials[j].Outcome != facts.DialConnected {
				dials[i] = s.Dials[j]
			}
		}
		for _, dial := range slices.Concat(dials, others) {
			r.probe.reached[dial.Address] = r.probe.reached[dial.Address] || dial.Outcome.Connects()
		}
		switch r.down = isDown(dials); {
		case r.down && s.DownSince.IsZero():
			s.DownSince = dials[0].At
		case !r.down && !s.DownSince.IsZero():
			s.WentDown, s.DownSince, s.Recovered, s.LastDown = s.DownSince, time.Time{}, time.Now(), s.Dials
		}
		if requested {
			s.Requested = dials[0].At
		}
		if s.Health, s.Dials = facts.Healthy(), dials; others != nil {
			s.Others = others
		}
	})
	if r.down != wasDown {
		r.probe.lookout.resetPace()
	}
}

func isDown(dials []facts.Dial) bool {
	return !slices.ContainsFunc(dials, func(d facts.Dial) bool { return d.Outcome.Connects() })
}
