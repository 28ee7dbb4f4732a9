package kernellog

import (
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// OfRBD classifies a line about an rbd device. The kernel shows a blocklisting only as the error 108, ESHUTDOWN.
func OfRBD(text string) facts.KernelSignal {
	rest, ok := strings.CutPrefix(text, "rbd: ")
	switch name, message, _ := strings.Cut(rest, ": "); {
	case !ok:
	case strings.HasPrefix(message, "capacity "), strings.HasPrefix(message, "added with size "):
		return facts.KernelSignal{Kind: facts.DeviceAttached, Subject: name}
	case strings.HasSuffix(message, " -108"), strings.Contains(message, "result -108 "):
		return facts.KernelSignal{Kind: facts.CephBlocklisted, Subject: name}
	}
	return facts.KernelSignal{}
}

var monitorLine = regexp.MustCompile(`^libceph(?: \([^)]*\))?: mon\d+ (?:\(\d\))?(\S+) (session established|session lost|socket closed|socket error|connect error)`)

// OfMonitor parses a line about a Ceph monitor. It returns what happened in the kernel's words, such as "session lost".
func OfMonitor(text string) (address, what string, ok bool) {
	m := monitorLine.FindStringSubmatch(text)
	if m == nil {
		return "", "", false
	}
	return m[1], m[2], true
}
