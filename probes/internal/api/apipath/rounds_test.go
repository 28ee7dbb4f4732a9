package apipath

import (
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestPace(t *testing.T) {
	var p pace
	var taken int
	for second := range time.Duration(600) {
		if p.take(firstSurveyGap, lastSurveyGap, false, start.Add(second*time.Second)) {
			taken++
		}
	}
	if taken != 8 { // At 0, 15, 45 and 105 s, and then every two minutes.
		t.Errorf("%d surveys in ten minutes", taken)
	}
	if later := start.Add(time.Hour); !p.take(firstSurveyGap, lastSurveyGap, false, later) || p.gap != firstSurveyGap {
		t.Errorf("after an hour of quietPeriod, got %+v", p)
	}
}

func TestRoundsAskOnlyWhenThePathLooksBroken(t *testing.T) {
	var requests atomic.Int32
	kubelets, trust := serve(t, time.Now(), func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusTooManyRequests)
	})
	endpoint, _ := serve(t, time.Now(), status(http.StatusOK))
	closed := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), kubelets.Port())
	p := newProbe(Config{Trust: func() *Trust { return trust }, Changed: func() {}}, zap.NewNop())
	r := rounds{probe: p}
	round := func(why dialReasons, address netip.AddrPort) pathState {
		r.run(t.Context(), why, []netip.AddrPort{address}, []netip.AddrPort{endpoint})
		return p.current(time.Now())
	}

	if got := round(0, kubelets); len(got.Dials) != 0 {
		t.Errorf("with no suspicion, got %+v", got)
	}
	if got := round(suspectKubelet, kubelets); got.Dials[0].Outcome != facts.DialConnected || !got.Dials[0].Reached || requests.Load() != 0 {
		t.Errorf("after a retransmit, got %+v and %d requests", got, requests.Load())
	}
	if got := round(suspectKubelet|suspectRequests|suspectNew, kubelets); got.Dials[0].Outcome != facts.DialThrottled || len(got.Others) != 1 || got.Requested.IsZero() {
		t.Errorf("after a failed heartbeat, got %+v", got)
	}
	if got := round(suspectKubelet, kubelets); got.Dials[0].Outcome != facts.DialThrottled || requests.Load() != 1 {
		t.Errorf("a bare connect gave %+v and %d requests", got, requests.Load())
	}
	down := round(suspectKubelet, closed)
	if down.Dials[0].Outcome != facts.DialRefused || down.Dials[0].Reached || down.DownSince.IsZero() || !down.Others[0].At.After(down.DownSince) {
		t.Errorf("refused, got %+v", down)
	}
	if got := round(0, closed); !got.DownSince.Equal(down.DownSince) || !got.Dials[0].At.After(down.Dials[0].At) {
		t.Errorf("still refused, got %+v", got)
	}
	if got := round(0, kubelets); !got.DownSince.IsZero() || got.Recovered.IsZero() {
		t.Errorf("mended, got %+v", got)
	}
}

func TestFlowsAreSampledOnlyWhenTheKubeletFailsAndTheAgentDoesNot(t *testing.T) {
	for code, want := range map[int]int{http.StatusOK: 1, http.StatusBadGateway: 0} {
		address, trust := serve(t, time.Now(), status(code))
		p := newProbe(Config{Trust: func() *Trust { return trust }, Changed: func() {}}, zap.NewNop())
		r := rounds{probe: p}
		for _, why := range []dialReasons{suspectKubelet, suspectKubelet | suspectRequests, suspectKubelet} {
			r.run(t.Context(), why, []netip.AddrPort{address}, nil)
		}
		if got := p.current(time.Now()).Samples; len(got) != want || (want > 0 && (got[0].Tried != sampleSize || got[0].Lost != 0)) {
			t.Errorf("with the status %d, got %+v", code, got)
		}
		if got := p.current(time.Now().Add(2 * retention)).Samples; len(got) != 0 {
			t.Errorf("long after, got %+v", got)
		}
	}
}

func TestASampleWaitsForADialThatConnects(t *testing.T) {
	address, trust := serve(t, time.Now(), status(http.StatusOK))
	closed := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), address.Port())
	p := newProbe(Config{Trust: func() *Trust { return trust }, Changed: func() {}}, zap.NewNop())
	r := rounds{probe: p}
	r.run(t.Context(), suspectKubelet|suspectRequests, []netip.AddrPort{closed}, nil)
	for _, next := range []netip.AddrPort{closed, address, address} {
		r.run(t.Context(), suspectKubelet, []netip.AddrPort{next}, nil)
	}
	if got := p.current(time.Now()).Samples; len(got) != 1 {
		t.Errorf("got %+v", got)
	}
}
