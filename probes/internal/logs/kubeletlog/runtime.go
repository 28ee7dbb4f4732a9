package kubeletlog

import (
	"regexp"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const (
	newSandboxNeeded = "Need to start a new one"
	networkDown      = "Container runtime network not ready"
)

// mayBeOfRuntime matches the runtime's errors that have no word of failure in them. 1.37 logs the second as information.
func mayBeOfRuntime(message string) bool {
	return strings.Contains(message, newSandboxNeeded) || strings.Contains(message, "Container runtime n")
}

// errorAfter gives the error of a message that is "MSG" err="ERROR", or "MSG: ERROR" in printf.
func errorAfter(rec record, msg string) (string, bool) {
	if rec.msg == msg {
		return rec.err, true
	}
	return strings.CutPrefix(rec.msg, msg+": ")
}

// exitError returns the error with which a kubelet exits when it cannot start.
func exitError(rec record) (string, bool) {
	text := rec.msg
	if text == "command failed" || text == "Failed to run kubelet" {
		text = rec.err
	}
	return strings.CutPrefix(text, "failed to run Kubelet: ")
}

var runtimeDial = regexp.MustCompile(`^(?:[^=]*: )?rpc error: code = Unavailable desc = [^/]*[Ee]rror while dialing:? dial unix (/[\w./@-]{1,107}): connect: `)

// runtimeHealth reads only the calls that concern no pod, and so cannot contain a pod's text.
func runtimeHealth(rec record) (facts.Signal, bool) {
	var signal facts.Signal
	if text, ok := errorAfter(rec, "GenericPLEG: Unable to retrieve pods"); ok {
		signal = facts.Signal{Kind: facts.RelistFailed, Error: text}
	} else if text, ok := errorAfter(rec, "Container runtime sanity check failed"); ok {
		signal = facts.Signal{Kind: facts.RuntimeDown, Error: text}
	} else if strings.HasPrefix(rec.msg, "Container runtime not ready") {
		signal = facts.Signal{Kind: facts.RuntimeDown, Error: rec.msg}
	} else if signal.Error, ok = exitError(rec); !ok {
		return signal, false
	}
	if m := runtimeDial.FindStringSubmatch(signal.Error); m != nil {
		signal.Kind, signal.Socket = facts.RuntimeRefused, m[1]
	}
	return signal, signal.Kind != 0
}

var plegStalled = regexp.MustCompile(`PLEG is not healthy: pleg (?:was last seen active (\S+) ago|has yet to be successful)`)

// syncSkipped reads the line that says why pods are not synced. Of several faults, it returns the one that causes the others.
func syncSkipped(rec record) (facts.Signal, bool) {
	text := rec.err
	if rec.msg != "Skipping pod synchronization" {
		var ok bool
		if text, ok = strings.CutPrefix(rec.msg, "skipping pod synchronization - "); !ok {
			return facts.Signal{}, false
		}
	}
	if down := "container runtime is down"; strings.Contains(text, down) {
		return facts.Signal{Kind: facts.RuntimeDown, Error: down}, true
	}
	m := plegStalled.FindStringSubmatch(text)
	if m == nil {
		return facts.Signal{}, false
	}
	stalled, _ := time.ParseDuration(m[1]) // It is 0 if there has been no relist.
	return facts.Signal{Kind: facts.PLEGStalled, Stalled: stalled, Error: text}, true
}

// syncError gives the pod and the error of "Error syncing pod".
func syncError(rec record) (facts.PodRef, string) {
	if rec.msg == "Error syncing pod, skipping" {
		return rec.pod, rec.err
	}
	if m := printfSync.FindStringSubmatch(rec.msg); m != nil {
		return facts.PodRef{Name: m[1], Namespace: m[2], UID: m[3]}, m[4]
	}
	return facts.PodRef{}, ""
}

func networkNotReady(rec record) (facts.Signal, bool) {
	if strings.HasPrefix(rec.msg, networkDown) {
		return facts.Signal{Kind: facts.NetworkNotReady, Error: rec.msg}, true
	}
	pod, text := syncError(rec)
	return facts.Signal{Kind: facts.NetworkNotReady, Pod: pod, Error: text}, strings.HasPrefix(text, "network is not ready: ")
}

// "No sandbox for pod" is left out: that is every new pod.
var lostSandbox = regexp.MustCompile(
	`^(?:No ready sandbox|Sandbox) for pod\b(?: "` + printfPod + `")?[a-zA-Z ]*\. ` + newSandboxNeeded + `$`)

func sandboxLost(rec record) (facts.Signal, bool) {
	m := lostSandbox.FindStringSubmatch(rec.msg)
	if m == nil {
		return facts.Signal{}, false
	}
	if m[1] != "" {
		rec.pod = facts.PodRef{Name: m[1], Namespace: m[2], UID: m[3]}
	}
	return facts.Signal{Kind: facts.SandboxLost, Pod: rec.pod, Error: rec.msg}, true
}

var (
	dockerDriver  = regexp.MustCompile(`^(?:failed to create kubelet: )?misconfiguration: kubelet cgroup driver: "\w+" is different from docker cgroup driver: "\w+"`)
	printfSandbox = regexp.MustCompile(`(?s)^[Cc]reatePodSandbox for pod "` + printfPod + `" failed: (.*)`)
	// Only the runtime's own steps may come first: a network plugin's error can quote a pod's annotations.
	runtimeDriver = regexp.MustCompile(`^rpc error: code = Unknown desc = ` +
		`(?:(?:failed to (?:create containerd task|create shim(?: task)?|start sandbox "[0-9a-f]+")|(?:OCI runtime|runc) create failed): )*` +
		`(?:expected cgroupsPath to be of format "slice:prefix:name"|cri-o configured with \w+ cgroup manager, but )`)
)

func cgroupDriver(rec record) (facts.Signal, bool) {
	if text, ok := exitError(rec); ok {
		return facts.Signal{Kind: facts.CgroupDriverRefused, Error: text}, dockerDriver.MatchString(text)
	}
	if rec.msg != "CreatePodSandbox for pod failed" {
		m := printfSandbox.FindStringSubmatch(rec.msg)
		if m == nil {
			return facts.Signal{}, false
		}
		rec.pod, rec.err = facts.PodRef{Name: m[1], Namespace: m[2], UID: m[3]}, m[4]
	}
	text, _, _ := strings.Cut(rec.err, ", got ") // What follows changes at each retry.
	return facts.Signal{Kind: facts.CgroupDriverRefused, Pod: rec.pod, Error: text}, rec.pod.Name != "" && runtimeDriver.MatchString(rec.err)
}
