package kubeletlog

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestRuntimeSignals(t *testing.T) {
	const (
		info     = "I0102 03:04:05.678901    1234 file.go:56] "
		socket   = "/run/containerd/containerd.sock"
		dial     = `rpc error: code = Unavailable desc = connection error: desc = "transport: Error while dialing: dial unix ` + socket + `: connect: no such file or directory"`
		oldDial  = `rpc error: code = Unavailable desc = all SubConns are in TransientFailure, latest connection error: connection error: desc = "transport: Error while dialing dial unix ` + socket + `: connect: connection refused"`
		deadline = "rpc error: code = DeadlineExceeded desc = context deadline exceeded"
		stalled  = "PLEG is not healthy: pleg was last seen active 3m5s ago; threshold is 3m0s"
		docker   = `misconfiguration: kubelet cgroup driver: "cgroupfs" is different from docker cgroup driver: "systemd"`
		runc     = `rpc error: code = Unknown desc = failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: ` +
			`expected cgroupsPath to be of format "slice:prefix:name" for systemd cgroups, got "/kubepods/pod1/ab" instead: unknown`
	)
	structured := func(msg, err string) string { return fmt.Sprintf("%s%q err=%q", header, msg, err) }
	const ofCart = ` pod="shop/cart"`
	named, whole := facts.PodRef{Namespace: "shop", Name: "cart"}, facts.PodRef{Namespace: "shop", Name: "cart", UID: "u1"}
	refused := facts.Signal{Kind: facts.RuntimeRefused, Socket: socket}

	for line, want := range map[string]facts.Signal{
		structured("GenericPLEG: Unable to retrieve pods", dial):     refused,
		structured("Container runtime sanity check failed", dial):    refused,
		header + "GenericPLEG: Unable to retrieve pods: " + oldDial:  refused,
		structured("GenericPLEG: Unable to retrieve pods", deadline): {Kind: facts.RelistFailed},
		structured("command failed", `failed to run Kubelet: validate service connection: validate CRI v1 runtime API for endpoint "unix://`+socket+`": `+dial): {Kind: facts.RuntimeRefused, Socket: socket, Exit: facts.ExitError},

		header + "Container runtime sanity check failed: " + deadline:                                           {Kind: facts.RuntimeDown},
		structured("Skipping pod synchronization", "[container runtime is down, "+stalled+"]"):                  {Kind: facts.RuntimeDown},
		header + "skipping pod synchronization - " + stalled:                                                    {Kind: facts.PLEGStalled, Stalled: 185 * time.Second},
		header + "skipping pod synchronization - PLEG is not healthy: pleg has yet to be successful":            {Kind: facts.PLEGStalled},
		structured("Skipping pod synchronization", "container runtime status check may not have completed yet"): {},

		header + "Container runtime network not ready: NetworkReady=false":                    {Kind: facts.NetworkNotReady},
		info + `"Container runtime network not ready" networkReady="NetworkReady=false"`:      {Kind: facts.NetworkNotReady},
		`{"ts":1.5,"msg":"Container runtime network not ready","networkReady":"x"}`:           {Kind: facts.NetworkNotReady},
		structured("Error syncing pod, skipping", "network is not ready: no plugin") + ofCart: {Kind: facts.NetworkNotReady, Pod: named},

		info + `"No ready sandbox for pod can be found. Need to start a new one"` + ofCart:                                       {Kind: facts.SandboxLost, Pod: named},
		info + `Sandbox for pod "cart_shop(u1)" has no IP address. Need to start a new one`:                                      {Kind: facts.SandboxLost, Pod: whole},
		info + `No ready sandbox for pod "cart_shop(u1)" can be found. Need to start a new one`:                                  {Kind: facts.SandboxLost, Pod: whole},
		`{"ts":1.5,"msg":"Sandbox for pod has changed. Need to start a new one","v":2,"pod":{"name":"cart","namespace":"shop"}}`: {Kind: facts.SandboxLost, Pod: named},
		info + `"No sandbox for pod can be found. Need to start a new one"` + ofCart:                                             {},

		"F" + header[1:] + "failed to run Kubelet: failed to create kubelet: " + docker: {Kind: facts.CgroupDriverRefused, Exit: facts.ExitError},
		structured("Failed to run kubelet", "failed to run Kubelet: "+docker):           {Kind: facts.CgroupDriverRefused, Exit: facts.ExitError},
		structured("CreatePodSandbox for pod failed", runc) + ofCart:                    {Kind: facts.CgroupDriverRefused, Pod: named},
		header + `createPodSandbox for pod "cart_shop(u1)" failed: ` + runc:             {Kind: facts.CgroupDriverRefused, Pod: whole},

		// The same words, where a pod can have put them.
		structured("CreatePodSandbox for pod failed", "rpc error: code = Unknown desc = failed to setup network: "+runc) + ofCart: {},
		structured("Error syncing pod, skipping", "failed to start: network is not ready: "+dial) + ofCart:                        {Kind: facts.PodSyncFailed, Pod: named},
		structured("ExecSync cmd from runtime service failed", dial):                                                              {},
		info + `"Probe failed" output="No ready sandbox for pod can be found. Need to start a new one"` + ofCart:                  {},
	} {
		got, ok := Parse(time.Time{}, line)
		if ok != (got.Error != "") {
			t.Errorf("got the error %q of %s", got.Error, line)
		}
		got.Error = ""
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", line, diff)
		}
	}
}

func TestAFloodEvictsOnlyItsOwnKind(t *testing.T) {
	store := NewStore()
	store.Add(start, header+`"Failed to update lease" err="timeout"`)
	for i := range 2 * maxSeries {
		store.Add(start, fmt.Sprintf(`%s"Error syncing pod, skipping" err="network is not ready: x" pod="shop/p%d"`, header, i))
	}
	store.Add(start, header+`"Container runtime sanity check failed" err="timeout"`)

	series := store.Series(start)
	ends := []facts.SignalKind{series[0].Kind, series[len(series)-1].Kind}
	if len(series) != maxSeries || !slices.Equal(ends, []facts.SignalKind{facts.HeartbeatFailed, facts.RuntimeDown}) {
		t.Errorf("got %d series, from the kind %d to %d", len(series), ends[0], ends[1])
	}
}
