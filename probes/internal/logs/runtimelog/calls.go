package runtimelog

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// These steps are beside those of package facts. No Signal has them.
const (
	createContainer = "CreateContainer"
	pullImage       = "PullImage"
	remove          = "Remove"
)

// maxSubject bounds the name of a container or an image, which is kept in memory.
const maxSubject = 255

// call is what a line says of one of the kubelet's calls. Any field can be empty.
type call struct {
	step string
	// id is the sandbox or the container that the call is about, and created is the one that it has made.
	id, created string
	owner
	image     string
	succeeded bool
}

// owner is what an id belongs to. container is empty for a sandbox.
type owner struct {
	pod       facts.PodRef
	container string
}

var (
	// containerd prints metadata as a Go struct or, in its newest releases, as protobuf text.
	sandboxStruct = regexp.MustCompile(`^&PodSandboxMetadata\{Name:([a-z0-9.-]+),Uid:([\w-]*),Namespace:([a-z0-9-]+),`)
	sandboxProto  = regexp.MustCompile(`^name:"([a-z0-9.-]+)" +uid:"([\w-]*)" +namespace:"([a-z0-9-]+)"`)
	// failedSandbox has the id of a sandbox that is left for the kubelet to stop.
	failedSandbox = regexp.MustCompile(`^(?:rpc error: code = \w+ desc = )?failed to [a-z ]+ sandbox "([0-9a-f]{64})"`)
)

// containerdCall reads the lines with which containerd begins and ends a call.
func containerdCall(msg string) (c call) {
	method, rest, _ := strings.Cut(msg, " ")
	rest = strings.TrimPrefix(rest, "for ")
	switch method {
	case "RunPodSandbox", "RunPodsandbox":
		c.step = facts.CreatePodSandbox
		form := sandboxProto
		if strings.HasPrefix(rest, "&") {
			form = sandboxStruct
		}
		if m := matchNames(form, rest); m != nil {
			c.pod = facts.PodRef{Name: m[1], UID: m[2], Namespace: m[3]}
		}
		_, c.created, c.succeeded = strings.Cut(rest, ` returns sandbox id "`)
		c.created = firstID(c.created)
		return c
	case createContainer:
		_, name, ok := strings.Cut(rest, "{Name:")
		if !ok {
			_, name, _ = strings.Cut(rest, `name:"`)
		}
		c.step, c.id, c.container = createContainer, firstID(rest), name[:min(maxSubject, max(0, strings.IndexAny(name, `,"`)))]
		_, c.created, c.succeeded = strings.Cut(rest, ` returns container id "`)
		c.created = firstID(c.created)
		return c
	case pullImage:
		c.step = pullImage
		c.image, rest, _ = strings.Cut(strings.TrimPrefix(rest, `"`), `"`)
		c.image, c.succeeded = c.image[:min(len(c.image), maxSubject)], strings.HasPrefix(rest, " returns ")
		return c
	case "StartContainer":
		c.step = facts.StartContainer
	case "StopContainer":
		c.step = facts.KillContainer
	case "StopPodSandbox":
		c.step = facts.KillPodSandbox
	case "RemoveContainer", "RemovePodSandbox":
		c.step = remove
	default:
		return c
	}
	c.id, c.succeeded = firstID(rest), strings.HasSuffix(rest, " returns successfully")
	return c
}

var crioSteps = map[string]string{
	"RunPodSandbox": facts.CreatePodSandbox, "CreateContainer": createContainer, "StartContainer": facts.StartContainer,
	"StopContainer": facts.KillContainer, "StopPodSandbox": facts.KillPodSandbox, "RemoveContainer": remove, "RemovePodSandbox": remove,
}

var (
	crioDescription = regexp.MustCompile(`^([a-z0-9-]+)/([a-z0-9.-]+)/([\w-]+)$`)
	crioSandboxName = regexp.MustCompile(`^[A-Za-z ]+ sandbox k8s_([a-z0-9.-]+)_([a-z0-9-]+)_([\w-]+)_\d+\(`)
)

// crioCall reads a line that CRI-O logs while it serves a call. A failure's own error is logged only in part.
func crioCall(line Line) (c call) {
	c.step = crioSteps[line.Method[strings.LastIndexByte(line.Method, '/')+1:]]
	if c.step == "" {
		return c
	}
	if c.id = firstID(line.Msg); line.isError() {
		if m := matchNames(crioSandboxName, line.Msg); m != nil {
			c.pod = facts.PodRef{Name: m[1], Namespace: m[2], UID: m[3]}
		}
		return c
	}
	// Each step logs the successes of the steps within it too.
	switch c.step {
	case facts.CreatePodSandbox:
		c.succeeded = strings.HasPrefix(line.Msg, "Ran pod sandbox ")
	case createContainer:
		c.succeeded = strings.HasPrefix(line.Msg, "Created container ")
	case facts.StartContainer:
		c.succeeded = strings.HasPrefix(line.Msg, "Started container")
	default:
		c.succeeded = substr.HasAnyPrefix(line.Msg, "Stopped container ", "Stopped pod sandbox", "Removed container ", "Removed pod sandbox")
	}
	if c.succeeded || substr.HasAnyPrefix(line.Msg, "Running pod sandbox: ", "Creating container: ") {
		if m := matchNames(crioDescription, line.Msg[strings.LastIndexByte(line.Msg, ' ')+1:]); m != nil {
			c.owner, c.created = owner{facts.PodRef{Namespace: m[1], Name: m[2]}, m[3]}, c.id
		}
	}
	return c
}

// otherCall is for an error that is logged in the course of a call, or apart from any.
func otherCall(line Line) call {
	// This follows a failed ADD. The sandbox is new, and no line has named it yet.
	if substr.HasAnyPrefix(line.Msg, "Failed to destroy network for sandbox ", "encountered an error cleaning up failed sandbox ") {
		return call{step: facts.CreatePodSandbox}
	}
	return call{id: cmp.Or(firstID(line.ID), firstID(line.Container), firstID(line.Msg))}
}

const idLength = 64

// firstID returns the first id of a sandbox or a container in text.
func firstID(text string) string {
	start := 0
	for i := 0; i <= len(text); i++ {
		if i < len(text) && (('0' <= text[i] && text[i] <= '9') || ('a' <= text[i] && text[i] <= 'f')) {
			continue
		}
		if i-start == idLength && !strings.HasSuffix(text[:start], "sha256:") {
			return text[start:i]
		}
		start = i + 1
	}
	return ""
}

// matchNames bounds the names that a pattern can find. Counted repeats in the pattern would make it several times slower.
func matchNames(pattern *regexp.Regexp, text string) []string {
	const maxNames = 512
	return pattern.FindStringSubmatch(text[:min(len(text), maxNames)])
}
