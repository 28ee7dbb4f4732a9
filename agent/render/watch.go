package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// WatchLine prints one line of nodesleuth check --watch. As JSON, it is not indented.
func WatchLine(out io.Writer, format Format, line api.WatchLine) error {
	page := NewPage(out)
	switch {
	case format == JSON:
		return json.NewEncoder(quote.JSONWriter{To: out}).Encode(line)
	case format == YAML:
		if _, err := io.WriteString(out, yamlSeparator); err != nil {
			return err
		}
		return WriteData(out, format, line)
	case line.Hang != nil:
		page.Line(Plain, describeHang(line.Hang)+describePackets(line.Hang.Packets))
	case line.Stall != nil:
		s := line.Stall
		page.Line(Plain, fmt.Sprintf("%s %q (pid %d) %s -> %s: connected, but no answer for %.1f s%s",
			s.Time.Format(time.RFC3339), cmp.Or(s.Process, "?"), s.PID, s.Source, s.Destination, s.Seconds, describePackets(s.Packets)))
	case line.PathMTU != nil:
		page.Line(Plain, line.PathMTU.Time.Format(time.RFC3339)+" "+line.PathMTU.Message)
	case line.Summary != nil:
		describeSummary(page, line.Summary)
	default:
		page.Line(Strong, fmt.Sprintf("Watching connects to %v. Run what is slow; Ctrl-C ends this.", line.Watching))
	}
	return page.Flush()
}

func describeHang(h *api.Hang) string {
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

func describePackets(p *api.Packets) string {
	if p == nil {
		return ""
	}
	return "; " + p.Message
}

func describeSummary(page *Page, s *api.WatchSummary) {
	if len(s.Callers) == 0 {
		page.Line(Careful, "No connect was made to that address. Check its port, and whether the client uses a proxy.")
		return
	}
	var rows []Row
	for _, by := range s.Callers {
		tone, longest := Plain, "-"
		if by.Hung > 0 {
			tone, longest = Bad, fmt.Sprintf("%.1f s", by.LongestSeconds)
		}
		if by.Stalled > 0 {
			tone = Bad
		}
		rows = append(rows, Row{Tone: tone, Cells: []string{
			cmp.Or(by.Process, "?"), by.Destination.String(), strconv.Itoa(by.Connects), strconv.Itoa(by.Hung), longest, strconv.Itoa(by.Rejected), strconv.Itoa(by.Stalled),
		}})
	}
	page.Table([]string{"PROCESS", "ADDRESS", "CONNECTS", "HUNG", "LONGEST", "REJECTED", "STALLED"}, rows)
	for _, next := range s.Next {
		page.Gap()
		page.Line(Plain, "Next: "+next)
	}
	if worst := s.Callers[0]; worst.Hung+worst.Stalled > 0 && len(s.Next) == 0 {
		page.Gap()
		page.Line(Plain, fmt.Sprintf("Packets get no answer on the way. Next: check the route (ip route get %s), the way back, and any firewall or load balancer on either.", worst.Destination.Addr()))
	}
	if s.Lost > 0 {
		page.Line(Careful, fmt.Sprintf("%d events came too fast, and are not counted.", s.Lost))
	}
}
