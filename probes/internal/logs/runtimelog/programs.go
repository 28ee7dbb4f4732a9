package runtimelog

import (
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// The programs that a line's wording can show.
const (
	containerd = "containerd"
	crio       = "crio"
	dockerd    = "dockerd"
	k3s        = "k3s"
)

// ProgramOf returns the program that has this syslog identifier or unit, or "" if that is no runtime.
func ProgramOf(tag string) string {
	switch tag = strings.TrimSuffix(tag, ".service"); {
	case strings.Contains(tag, containerd): // As in microk8s.daemon-containerd.
		return containerd
	case tag == crio, tag == "cri-o":
		return crio
	case strings.HasPrefix(tag, "cri-docker"):
		return "cri-dockerd"
	case strings.HasPrefix(tag, dockerd), tag == "docker":
		return dockerd
	default:
		return ""
	}
}

// Program returns the program that the line's wording shows, or "".
func (l *Line) Program() string {
	switch {
	case l.isCRIO(), substr.HasAnyPrefix(l.Msg, "Starting CRI-O"):
		return crio
	case IsSupervisors(*l):
		return k3s
	case containerdCall(l.Msg) != (call{}), substr.HasAnyPrefix(l.Msg, containerdStarts...):
		return containerd
	case substr.HasAnyPrefix(l.Msg, "Handler for ", "Docker daemon", "Loading containers", "Container failed to exit"), l.Msg == "ignoring event":
		return dockerd
	default:
		return ""
	}
}

// containerdStarts are the starts of containerd's common messages, beside those that containerdCall knows.
var containerdStarts = []string{
	"starting containerd", "containerd successfully booted", "loading plugin", "failed to load plugin", "shim disconnected", "cleaning up after shim",
	"ContainerStatus for ", "PodSandboxStatus for ", "ExecSync for ", "ImageCreate event", "TaskExit event", "Failed to handle backOff event",
	"failed to handle container TaskExit", "failed to handle sandbox TaskExit", "get state for ", "failed to load cni during init",
	"Start recovering state", "Start subscribing containerd", "Start streaming server", "No cni config template", "starting signal loop", "cleaning up dead shim", "copy shim log", "ttrpc: received message",
	"Container to stop ", "TearDown network for", "collecting metrics for ", "Failed to get podSandbox status", "Failed to destroy network for sandbox", "failed to shutdown shim", "failed to delete shim",
}

func (l *Line) isCRIO() bool { return strings.HasPrefix(l.Method, "/runtime.v1") }

// supervisorWaits are what k3s and rke2 log each second, as information, until the runtime that they have started answers.
var supervisorWaits = []string{"Waiting for containerd startup", "Waiting for CRI startup", "Waiting for cri-dockerd startup", "containerd exited: exit status"}

// IsSupervisors reports whether the line is what k3s or rke2 says of the runtime that it starts.
func IsSupervisors(line Line) bool {
	return substr.HasAnyPrefix(line.Msg, supervisorWaits...) || substr.HasAnyPrefix(line.Msg, "containerd is now running", "Containerd is now running", "CRI is now running", "cri-dockerd is now running")
}

// runtimeAnswers is reached by any sign that the runtime serves the kubelet.
var runtimeAnswers = Success{step: "Version"}

func readSupervisor(program string, line Line) Reading {
	if !substr.HasAnyPrefix(line.Msg, supervisorWaits...) {
		return Reading{Reached: []Success{runtimeAnswers}}
	}
	return Reading{Signal: facts.Signal{Kind: facts.RuntimeDown, Runtime: program, Error: line.Text()}, Awaits: runtimeAnswers}
}

// stopsServing reports whether the error leaves the runtime unable to serve the kubelet. A shim's fatal error does not.
func stopsServing(program string, line Line) bool {
	const criPlugin = "io.containerd.grpc.v1.cri"
	if strings.HasPrefix(line.Msg, "failed to load plugin") {
		return line.ID == criPlugin || strings.HasSuffix(line.Msg, criPlugin)
	}
	return line.Level == "fatal" && (program == crio || IsExitMessage(line.Msg) || line.Msg == "Failed to run CRI service")
}
