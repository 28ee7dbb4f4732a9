package rbd

import (
	"cmp"
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kernellog"
)

// refusal follows one mapping's blocklisting, which the kernel shows only as the error 108, ESHUTDOWN.
type refusal struct {
	facts.Blocklisting
	latest facts.KernelLine
	// completed is the device's count of completed requests, failed ones included, when latest was first seen.
	completed uint64
}

// refusalsIn returns the refusals in the log, by device, since each device's name was last given to a mapping.
func refusalsIn(kernel []facts.KernelLine) map[string]refusal {
	refusals := map[string]refusal{}
	for _, line := range kernel {
		signal := kernellog.OfRBD(line.Text)
		switch name := signal.Subject; signal.Kind {
		case facts.DeviceAttached:
			delete(refusals, name)
		case facts.CephBlocklisted:
			first := cmp.Or(refusals[name].Blocklisting, facts.Blocklisting{Since: line.Time, Evidence: line.Text})
			refusals[name] = refusal{Blocklisting: first, latest: line}
		}
	}
	return refusals
}

// after returns the next state. A refusal lasts after its lines have left the log, and ends when requests complete with no new line.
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

// monitorOutage covers all clients together, since the kernel's lines do not name the client.
func monitorOutage(kernel []facts.KernelLine) facts.MonitorOutage {
	var outage facts.MonitorOutage
	for _, line := range kernel {
		address, what, ok := kernellog.OfMonitor(line.Text)
		if !ok {
			continue
		}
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
