// Package scale runs many agents against real apiservers, and counts their requests in the audit logs.
//
// Each agent is a process of the built binary, with the manifest's roles and a token of its own
// pod. Only its host is scripted: a directory with a kubelet's log. The test needs root, and the
// build tags root and scale.
package scale
