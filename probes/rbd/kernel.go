package rbd

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// refusal follows one mapping's blocklisting, which the kernel shows only as the error 108, ESHUTDOWN.
type refusal struct {
	facts.Blocklisting
	latest facts.KernelLine
	// completed is the device's count when latest was first seen. It includes requests that failed.
	completed uint64
}

// refusalsIn returns, by device, what the log holds since that name was last given to a mapping.
func refusalsIn(kernel []facts.KernelLine) map[string]refusal {
	refusals := map[string]refusal{}
	for _, line := range kernel {
		rest, ok := strings.CutPrefix(line.Text, "rbd: ")
		if !ok {
			continue
		}
		switch name, message, _ := strings.Cut(rest, ": "); {
		case strings.HasPrefix(message, "capacity "), strings.HasPrefix(message, "added with size "):
			delete(refusals, name)
		case strings.HasSuffix(message, " -108"), strings.Contains(message, "result -108 "):
			first := cmp.Or(refusals[name].Blocklisting, facts.Blocklisting{Since: line.Time, Evidence: line.Text})
			refusals[name] = refusal{Blocklisting: first, latest: line}
		}
	}
	return refusals
}

// after outlasts the lines that began it, and ends when requests complete with no new line.
func (r refusal) after(logged refusal, device facts.RBDDevice) refusal {
	switch {
	case logged.latest != r.latest && logged.latest.Text != "":
		if r.latest.Text != "" { // The earlier lines are of a refusal that ended.
			logged.Blocklisting = facts.Blocklisting{Since: logged.latest.Time, Evidence: logged.latest.Text}
		}
		return refusal{Blocklisting: cmp.Or(r.Blocklisting, logged.Blocklisting), latest: logged.latest, completed: device.Completed}
	case device.Completed > r.completed:
		r.Blocklisting = facts.Blocklisting{}
	}
	return r
}

var monitorLine = regexp.MustCompile(`^libceph(?: \([^)]*\))?: mon\d+ (?:\(\d\))?(\S+) (session established|session lost|socket closed|socket error|connect error)`)

// monitorOutage cannot tell one client from another, as the kernel's lines do not.
func monitorOutage(kernel []facts.KernelLine) facts.MonitorOutage {
	var outage facts.MonitorOutage
	for _, line := range kernel {
		m := monitorLine.FindStringSubmatch(line.Text)
		if m == nil {
			continue
		}
		address, what := m[1], m[2]
		if what == "session established" {
			outage = facts.MonitorOutage{}
			continue
		}
		outage.Since, outage.Last, outage.Evidence = cmp.Or(outage.Since, line.Time), line.Time, cmp.Or(outage.Evidence, line.Text)
		outage.SessionLost = outage.SessionLost || what == "session lost"
		if i, found := slices.BinarySearch(outage.Addresses, address); !found {
			outage.Addresses = slices.Insert(outage.Addresses, i, address)
		}
	}
	return outage
}
