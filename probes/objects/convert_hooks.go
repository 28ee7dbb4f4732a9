package objects

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

var (
	// program matches the first word of a command, after any shell or busybox that runs it. An assignment is no such word.
	program   = regexp.MustCompile(`^((?:(?:\S*/)?(?:busybox|(?:ba|da|a|z)?sh(?: +-[a-z]+)+)\s+)*)(?:([\w./+-]{1,80})(?:[\s;]|$))?`)
	sleepCall = regexp.MustCompile(`\bsleep +([0-9.]+)([smh]?)\b`)
	// onlySleep matches a sleep that is called directly, through a shell or through busybox.
	onlySleep = regexp.MustCompile(`^(?:(?:\S*/)?(?:busybox|env|exec|\w*sh(?: +-\w+)+) +)*(?:\S*/)?sleep +\S+[\s;]*$`)
)

func preStopHooks(pod *corev1.Pod) (hooks []facts.Hook) {
	for _, spec := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if spec.Lifecycle != nil && spec.Lifecycle.PreStop != nil {
			hooks = append(hooks, hookOf(pod, &spec, spec.Lifecycle.PreStop))
		}
	}
	return hooks
}

// hookOf is zero for a nil handler.
func hookOf(pod *corev1.Pod, spec *corev1.Container, handler *corev1.LifecycleHandler) facts.Hook {
	hook := facts.Hook{Container: spec.Name}
	switch {
	case handler == nil:
		return facts.Hook{}
	case handler.Exec != nil:
		command := strings.Join(handler.Exec.Command, " ")
		hook.Command, hook.OnlySleeps = programOf(command), onlySleep.MatchString(command)
		for _, call := range sleepCall.FindAllStringSubmatch(command, -1) {
			pause, _ := time.ParseDuration(call[1] + cmp.Or(call[2], "s")) // What is no number counts as 0.
			hook.Sleep += pause
		}
	case handler.HTTPGet != nil:
		hook.Server = quote.Clean(addressOf(spec, handler.HTTPGet, pod.Status.PodIP))
		hook.URL = urlOf(handler.HTTPGet, hook.Server)
	case handler.Sleep != nil:
		hook.Sleep, hook.OnlySleeps = time.Duration(handler.Sleep.Seconds)*time.Second, true
	}
	return hook
}

// failingProbe describes the probe that keeps a running container from being ready. allowed is how long the spec expects it to fail after the start.
func failingProbe(spec *corev1.Container, status corev1.ContainerStatus) (name, check string, allowed time.Duration) {
	name, probe := "readiness", spec.ReadinessProbe
	if spec.StartupProbe != nil && (status.Started == nil || !*status.Started) {
		name, probe = "startup", spec.StartupProbe
	}
	if probe == nil {
		return "", "", 0
	}
	switch {
	case probe.Exec != nil:
		check = programOf(strings.Join(probe.Exec.Command, " "))
	case probe.HTTPGet != nil:
		check = "GET " + urlOf(probe.HTTPGet, addressOf(spec, probe.HTTPGet, ""))
	case probe.TCPSocket != nil:
		check = "TCP port " + probe.TCPSocket.Port.String()
	case probe.GRPC != nil:
		check = fmt.Sprint("gRPC on port ", probe.GRPC.Port)
	}
	attempts := probe.SuccessThreshold
	if name == "startup" {
		attempts = probe.FailureThreshold
	}
	return name, check, (time.Duration(probe.InitialDelaySeconds) + time.Duration(probe.PeriodSeconds)*time.Duration(attempts)) * time.Second
}

// programOf leaves out the arguments, since nothing shows which of them is a secret.
func programOf(command string) string {
	m := program.FindStringSubmatch(command)
	shown := strings.TrimSpace(m[1] + m[2])
	if shown != strings.TrimSpace(command) {
		shown += " ..."
	}
	return quote.Clean(shown)
}

func addressOf(spec *corev1.Container, get *corev1.HTTPGetAction, podIP string) string {
	port := get.Port.String()
	if i := slices.IndexFunc(spec.Ports, func(p corev1.ContainerPort) bool { return p.Name == port }); i >= 0 {
		port = strconv.Itoa(int(spec.Ports[i].ContainerPort))
	}
	return net.JoinHostPort(cmp.Or(get.Host, podIP, "POD_IP"), port)
}

func urlOf(get *corev1.HTTPGetAction, address string) string {
	path, _, _ := strings.Cut(strings.TrimPrefix(get.Path, "/"), "?")
	return quote.Clean(strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP))) + "://" + address + "/" + path)
}
