package health

import (
	"fmt"
	"strings"

	"github.com/nodesleuth/nodesleuth/agent/diagnose/internal/rule"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// cutOff describes a disk that has no path left.
type cutOff struct{ facts.Disk }

// failsIO reports whether requests fail instead of waiting. Only its errors show that of a multipath map, which may queue them for ever.
func (d cutOff) failsIO() bool {
	return d.Kernel.IOErrors.Last.After(d.CutOffSince) || (d.Paths.Map == "" && d.Paths.Paths[0].FailsIO())
}

func (d cutOff) portals() (portals []string) {
	for _, path := range d.Paths.Paths {
		portals = append(portals, path.Session.Portal)
	}
	return rule.SortedSet(rule.WithoutRepeats(portals))
}

// cause is a clause that is the same for all the disks behind the same portals.
func (d cutOff) cause() string {
	portals := d.portals()
	switch {
	case d.Paths.Map == "" && len(portals) > 0:
		return "the iSCSI session to portal " + portals[0] + " is lost"
	case d.Paths.Map == "":
		return "the link to the disk is down"
	case len(portals) > 0:
		return "every path is down, by iSCSI " + rule.Plural(len(portals), "portal ", "portals ") + rule.List(portals)
	}
	return "every path is down"
}

func (d cutOff) where() string {
	if d.Paths.Map != "" {
		return fmt.Sprintf("/dev/%s, multipath map %s", d.Name, d.Paths.Map)
	}
	return "/dev/" + d.Name
}

// states gives the kernel's word on each path and its session.
func (d cutOff) states() string {
	var states []string
	for _, path := range d.Paths.Paths {
		state := path.Name + " is " + path.State
		if session := path.Session; session.Name != "" {
			state += fmt.Sprintf(", and its %s to %s is %s", session.Name, session.Target, session.State)
		}
		states = append(states, state)
	}
	return strings.Join(states, "; ")
}

func (d cutOff) check() (next, command string) {
	command = "journalctl -k"
	if d.Paths.Map != "" {
		command = rule.Shell("multipath", "-ll", d.Paths.Map)
	} else if len(d.portals()) > 0 {
		command = "iscsiadm -m session -P 1"
	}
	if portals := d.portals(); len(portals) > 0 {
		return fmt.Sprintf("check the storage at %s, and this node's network to it (%s).", rule.List(portals), command), command
	}
	return fmt.Sprintf("check the storage, and this node's links to it (%s).", command), command
}

// fault leaves the end of the next step to the caller. one and many say what happens to the I/O.
func (d cutOff) fault(v *rule.View, one, many string) fault {
	next, command := d.check()
	return fault{
		subject: "paths " + strings.Join(d.portals(), " "), since: d.CutOffSince, uses: v.MountsOf(d.Device, ""), kind: rule.OnDisk,
		where: d.where(), evidence: d.states(), next: next, command: command, wording: predicate{one + ": " + d.cause(), many + ": " + d.cause()},
	}
}
