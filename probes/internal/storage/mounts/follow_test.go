//go:build root

package mounts

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

// The mount table is a real one. sysfs is written, so that a change in it is announced by nothing.
func TestFollowReadsOnlyWhenSomethingMayHaveChanged(t *testing.T) {
	root := tree(t, map[string]string{"proc": "-> /proc", "sys/fs/ext4/.keep": "", "kubelet/pods/u/volumes/kubernetes.io~local-volume/pv/.keep": ""})
	volume := filepath.Join(root, "kubelet/pods/u/volumes/kubernetes.io~local-volume/pv")
	shell := exec.Command("unshare", "--mount", "sh", "-e")
	in, _ := shell.StdinPipe()
	out, _ := shell.StdoutPipe()
	shell.Stderr, shell.Dir = os.Stderr, root
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = in.Close(); _ = shell.Wait() })
	run := func(command string) {
		t.Helper()
		_, _ = fmt.Fprintln(in, command+"; echo")
		if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
			t.Fatalf("%s: %v", command, err)
		}
	}
	run("mkfs.ext4 -q disk 8M >/dev/null")

	probe, now, kernel, kernelWorks := NewProbe(&probe.Env{HostRoot: root}), booted, facts.KernelLog{}, true
	kubelet := facts.Kubelet{PID: shell.Process.Pid, Dir: root + "/kubelet"}
	observe := func() facts.Mounts {
		now = now.Add(4 * time.Second)
		return probe.follow(now, kubelet, nil, kernel, kernelWorks)
	}
	observe()
	run("mount -o loop disk " + volume)
	mounted := observe()
	if len(mounted.Filesystems) != 1 {
		t.Fatalf("after a mount: %+v", mounted)
	}
	device := mounted.Filesystems[0].DeviceName
	log := func(text string) { kernel.Lines = append(kernel.Lines, facts.KernelLine{Time: now, Text: text}) }

	for errors, step := range []struct {
		name  string
		do    func()
		reads bool
	}{
		{"nothing", func() {}, false},
		{"a line about another device", func() { log("EXT4-fs error (device " + device + "0): x") }, false},
		{"a remount", func() { run("mount -o remount,noatime " + volume) }, true},
		{"a line about it", func() { log("EXT4-fs error (device " + device + "): x") }, true},
		{"the pass after that", func() {}, true},
		{"long enough", func() { now = now.Add(maxAge) }, true},
		{"nothing, later", func() {}, false},
		{"lost lines", func() { kernel.Overruns++ }, true},
		{"no kernel log", func() { kernelWorks = false }, true},
	} {
		run(fmt.Sprintf("mkdir -p sys/fs/ext4/%s; echo %d >sys/fs/ext4/%[1]s/errors_count", device, errors+1))
		step.do()
		if reads := observe().Filesystems[0].Errors == errors+1; reads != step.reads {
			t.Errorf("after %s, it read again: %t", step.name, reads)
		}
	}

	kernelWorks, kubelet.PID = true, os.Getpid()
	if got := observe(); len(got.Volumes) != 0 {
		t.Errorf("another kubelet has %+v", got.Volumes)
	}
	kubelet.PID = shell.Process.Pid
	observe()
	if run("umount " + volume); len(observe().Volumes) != 0 {
		t.Error("an unmount was missed")
	}
}
