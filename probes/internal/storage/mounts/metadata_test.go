package mounts

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

func TestBadMetadata(t *testing.T) {
	files := map[string]string{}
	for i, volume := range [][2]string{
		{"running", ""}, {"leaving", ""}, {"gone", `{"driverName": "d", "volu`}, {"whole", `{"driverName": "d", "volumeHandle": "h"}`}, {"missing"},
	} {
		dir := "/kubelet/pods/" + volume[0] + "/volumes/kubernetes.io~csi/pv"
		files["proc/1/mountinfo"] += fmt.Sprintf("%d 1 0:40 / %s/mount rw - tmpfs none rw\n", i+2, dir)
		files["proc/1/root"+dir+"/mount/file"] = ""
		if volume[0] != "missing" {
			files["proc/1/root"+dir+"/vol_data.json"] = volume[1]
		}
	}
	probe := NewProbe(&probe.Env{HostRoot: tree(t, files)})
	pods := []facts.Pod{{DirUID: "running", State: facts.PodStarted}, {DirUID: "leaving", State: facts.PodLeaving}}
	for _, now := range []time.Time{booted, booted.Add(time.Minute)} {
		var got []string
		for _, bad := range probe.observe(now, facts.Kubelet{Dir: "/kubelet"}, pods, nil).BadMetadata {
			got = append(got, fmt.Sprintf("%s: %s, %t", bad.Mount.PodDirUID, bad.Fault, bad.Since.Equal(booted)))
		}
		if want := []string{"leaving: empty, true", "gone: not valid, true", "missing: missing, true"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
