// Package facts holds what the probes observe, as plain data.
//
// It imports only the standard library, so that the rules, which read it, build
// on every platform. A value that a probe has handed out is never changed again.
package facts

import "time"

// Snapshot is all that is known about one node at one moment.
type Snapshot struct {
	Node    Node
	Pods    Pods
	Log     Log
	Mounts  Mounts
	RBD     RBD
	APIPath APIPath
	Kernel  KernelLog
	Holders Holders
	Storage Storage
	// VolumeHealth is about the volumes in Mounts.
	VolumeHealth VolumeHealth
	APIServers   APIServers
	Reviews      Reviews
	Access       Access
	Runtime      Runtime
	// PodWatch fails while Pods is known to lack what has happened on the node. It is zero otherwise.
	PodWatch Health
	// Matches is by the name of a user's log rule. It is as reliable as Log.
	Matches map[string]Matches
}

// Scene is a snapshot with its time, as the golden tests keep it.
type Scene struct {
	Time     time.Time
	Snapshot *Snapshot
}

// Node identifies the machine.
type Node struct {
	Name string
	// ServerMinor is 17 for an apiserver of Kubernetes 1.17, and 0 while unknown.
	ServerMinor int
	Booted      time.Time
}

// Health says whether a probe's facts can be relied on.
// The zero value is a probe that has no answer yet.
type Health struct {
	Working bool
	// Failure names the cause and the fix. It is empty unless the probe is failing.
	Failure      string
	FailingSince time.Time
	// Off marks a Failure that is no fault: the probe has been switched off.
	Off bool
}

// Healthy is the Health of a probe that works.
func Healthy() Health { return Health{Working: true} }

// SwitchedOff is the Health of a probe that is not meant to run.
func SwitchedOff(why string) Health { return Health{Failure: why, Off: true} }

// After returns the Health that follows h, given how the latest attempt ended.
func (h Health) After(err error, now time.Time) Health {
	if err == nil {
		return Healthy()
	}
	if h.Failure == "" {
		h.FailingSince = now
	}
	return Health{Failure: err.Error(), FailingSince: h.FailingSince}
}

// WarmingUp reports whether the probe has neither answered nor failed.
func (h Health) WarmingUp() bool { return !h.Working && h.Failure == "" }
