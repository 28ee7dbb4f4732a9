package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/agent/render"
	"github.com/nodesleuth/nodesleuth/probes/apipath"
	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/kubelet"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// watchLine is one line of JSON. It has one field.
type watchLine struct {
	Watching []netip.AddrPort `json:"watching,omitempty"`
	Hang     *hang            `json:"hang,omitempty"`
	Summary  *watchSummary    `json:"summary,omitempty"`
}

// hang is told once when a connect has waited too long, and once when it ends.
type hang struct {
	Time        time.Time      `json:"time"`
	Process     string         `json:"process"`
	PID         int            `json:"pid"`
	Source      netip.AddrPort `json:"source"`
	Destination netip.AddrPort `json:"destination"`
	// Interface is empty if there is no route, or the connect came from another network namespace.
	Interface   string     `json:"interface,omitempty"`
	Gateway     netip.Addr `json:"gateway,omitzero"`
	Isolated    bool       `json:"otherNamespace,omitempty"`
	Seconds     float64    `json:"seconds"`
	Retransmits int        `json:"retransmits"`
	Outcome     string     `json:"outcome"`
}

var outcomes = map[facts.DialOutcome]string{
	0: "waiting", facts.DialConnected: "connected", facts.DialTimedOut: "timed out", facts.DialRefused: "refused", facts.DialNoRoute: "no route",
}

type watchSummary struct {
	Callers []*caller `json:"callers"`
	// Lost counts the events that came too fast.
	Lost uint64 `json:"lost"`
}

// caller is one program's connects to one address.
type caller struct {
	Process        string         `json:"process"`
	Destination    netip.AddrPort `json:"destination"`
	Connects       int            `json:"connects"`
	Hung           int            `json:"hung"`
	Rejected       int            `json:"rejected"`
	LongestSeconds float64        `json:"longestSeconds"`
}

// hangs follows the connects of a watch.
type hangs struct {
	callers []*caller
	// waiting has the connects that have been told of, and have not ended.
	waiting map[[2]netip.AddrPort]bool
}

// note reports whether the connect is news.
func (h *hangs) note(c facts.Connect) bool {
	i := slices.IndexFunc(h.callers, func(known *caller) bool { return known.Process == c.Process.Name && known.Destination == c.Destination })
	if i < 0 {
		i, h.callers = len(h.callers), append(h.callers, &caller{Process: c.Process.Name, Destination: c.Destination})
	}
	hung, rejected, took := diagnose.JudgeConnect(c)
	by, socket, ended := h.callers[i], [2]netip.AddrPort{c.Source, c.Destination}, c.Outcome != 0
	told := h.waiting[socket]
	if !told && (hung || ended) {
		by.Connects++
	}
	if rejected {
		by.Rejected++
	}
	if hung {
		if h.waiting[socket] = true; !told {
			by.Hung++
		}
		by.LongestSeconds = max(by.LongestSeconds, took.Seconds())
	}
	if ended {
		delete(h.waiting, socket)
	}
	return hung && (ended || !told)
}

func watchConnects(ctx context.Context, out io.Writer, format render.Format, hostRoot, apiserver string) error {
	address, err := kubelet.ParseServer(apiserver)
	if err != nil {
		return fmt.Errorf("--apiserver %s: %w", apiserver, err)
	}
	watch, err := apipath.NewWatch(ctx, address)
	if err != nil {
		return err
	}
	page := render.NewPage(out)
	tell := func(line watchLine) error {
		if format == render.JSON {
			return json.NewEncoder(quote.JSONWriter{To: out}).Encode(line)
		}
		line.describe(page)
		return page.Flush()
	}
	// A failure to write shows again at the next line, once Run has been called.
	_ = tell(watchLine{Watching: watch.Addresses()})
	seen := hangs{callers: []*caller{}, waiting: map[[2]netip.AddrPort]bool{}}
	lost, err := watch.Run(ctx, filepath.Join(hostRoot, "proc"), func(c facts.Connect) error {
		if !seen.note(c) {
			return nil
		}
		return tell(watchLine{Hang: newHang(c)})
	})
	slices.SortStableFunc(seen.callers, func(a, b *caller) int { return b.Hung - a.Hung })
	var hung int
	for _, by := range seen.callers {
		hung += by.Hung
	}
	return cmp.Or(err, tell(watchLine{Summary: &watchSummary{Callers: seen.callers, Lost: lost}}), render.Outcome(hung))
}

func newHang(c facts.Connect) *hang {
	_, _, took := diagnose.JudgeConnect(c)
	h := &hang{
		Time: c.Last.UTC(), Process: c.Process.Name, PID: c.Process.PID, Source: c.Source, Destination: c.Destination, Isolated: c.Isolated,
		Seconds: took.Seconds(), Retransmits: c.Retransmits, Outcome: outcomes[c.Outcome],
	}
	if !c.Isolated {
		route := apipath.RouteTo(c.Destination.Addr())
		h.Interface, h.Gateway = route.Interface, route.Gateway
	}
	return h
}

func (l watchLine) describe(page *render.Page) {
	switch {
	case l.Hang != nil:
		page.Line(render.Plain, l.Hang.String())
	case l.Summary != nil:
		l.Summary.describe(page)
	default:
		page.Line(render.Strong, fmt.Sprintf("Watching connects to %v. Run what is slow; Ctrl-C ends this.", l.Watching))
	}
}

func (h *hang) String() string {
	route := "on " + h.Interface + " with no gateway"
	switch {
	case h.Isolated:
		route = "from another network namespace"
	case h.Interface == "":
		route = "with no route now"
	case h.Gateway.IsValid():
		route = fmt.Sprintf("on %s through %s", h.Interface, h.Gateway)
	}
	return fmt.Sprintf("%s %q (pid %d) %s -> %s %s: %s after %.1f s",
		h.Time.Format(time.RFC3339), cmp.Or(h.Process, "?"), h.PID, h.Source, h.Destination, route, h.Outcome, h.Seconds)
}

func (s *watchSummary) describe(page *render.Page) {
	page.Gap()
	if len(s.Callers) == 0 {
		page.Line(render.Careful, "No connect was made to that address. Check its port, and whether the client uses a proxy.")
		return
	}
	var rows []render.Row
	for _, by := range s.Callers {
		tone, longest := render.Plain, "-"
		if by.Hung > 0 {
			tone, longest = render.Bad, fmt.Sprintf("%.1f s", by.LongestSeconds)
		}
		rows = append(rows, render.Row{Tone: tone, Cells: []string{
			cmp.Or(by.Process, "?"), by.Destination.String(), strconv.Itoa(by.Connects), strconv.Itoa(by.Hung), longest, strconv.Itoa(by.Rejected),
		}})
	}
	page.Table([]string{"PROCESS", "ADDRESS", "CONNECTS", "HUNG", "LONGEST", "REJECTED"}, rows)
	if worst := s.Callers[0]; worst.Hung > 0 {
		page.Gap()
		page.Line(render.Plain, fmt.Sprintf("Packets get no answer on the way. Next: check the route (ip route get %s), the way back, and any firewall or load balancer on either.", worst.Destination.Addr()))
	}
	if s.Lost > 0 {
		page.Line(render.Careful, fmt.Sprintf("%d events came too fast, and are not counted.", s.Lost))
	}
}
