package runtimelog

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// A Success is a call that has worked. It shows that some earlier errors are over. It may share memory with its line.
type Success struct{ step, namespace, pod, subject string }

// SandboxStarted is reached when the pod gets its sandbox. For the zero pod, it is reached when any pod does.
func SandboxStarted(pod facts.PodRef) Success {
	return Success{step: facts.CreatePodSandbox, namespace: pod.Namespace, pod: pod.Name}
}

// Reading is what one line says. Its strings may be parts of the line, and are not fit to quote.
type Reading struct {
	// Signal is zero unless the line is an error that fits a pattern, an error about a known pod, or one that FailsCall.
	// Its Kind is OtherError, or RuntimeDown for a runtime that does not come up.
	facts.Signal
	// FailsCall is true for the error that ends a call to start a sandbox, or to stop a sandbox or a container.
	FailsCall bool
	// Awaits is the success that would end the error. It is the same at each retry.
	Awaits Success
	// Reached has the successes that the line shows.
	Reached []Success
}

// Reader reads lines in order, and remembers which pod each id belongs to. It is not safe for concurrent use.
type Reader struct {
	patterns facts.ErrorPatterns
	// calls has the ids of sandboxes, of containers and of CRI-O's requests.
	calls *simplelru.LRU[string, known]
}

// known is what earlier lines have said of an id. For a request, id is the sandbox or the container that it is about.
type known struct {
	owner
	id string
}

// NewReader returns a Reader that remembers the latest maxIDs ids.
func NewReader(patterns facts.ErrorPatterns, maxIDs int) *Reader {
	calls, _ := simplelru.NewLRU[string, known](max(1, maxIDs), nil) // Fails only for a size below 1.
	return &Reader{patterns: patterns, calls: calls}
}

// Read takes the next line of a program.
func (r *Reader) Read(program string, line Line) Reading {
	if IsSupervisors(line) {
		return readSupervisor(program, line)
	}
	c := r.callOf(line)
	switch {
	case c.succeeded && !line.isError() && c.step == facts.CreatePodSandbox:
		return Reading{Reached: []Success{c.success(), SandboxStarted(facts.PodRef{}), runtimeAnswers}}
	case c.succeeded && !line.isError():
		return Reading{Reached: []Success{c.success(), runtimeAnswers}}
	case line.Msg == "Start streaming server", line.isCRIO() && strings.HasSuffix(line.Method, "/ImageStatus") && !line.isError():
		return Reading{Reached: []Success{runtimeAnswers}}
	case !line.isError() || isRoutine(line):
		return Reading{}
	}
	pattern, fits := r.patterns.Match(line.Text())
	endsCall := line.Err != "" && containerdCall(line.Msg).step != ""
	reading := Reading{Signal: facts.Signal{Kind: facts.OtherError, Runtime: program, Pattern: pattern.Name, Variant: pattern.Variant, Pod: c.pod}, Awaits: c.success()}
	switch c.step {
	case facts.CreatePodSandbox, facts.KillContainer, facts.KillPodSandbox:
		reading.Step, reading.FailsCall = c.step, endsCall
	case createContainer, facts.StartContainer:
		reading.Step = facts.StartContainer
	}
	switch down := stopsServing(program, line); {
	case down && fits:
		reading.Awaits = runtimeAnswers
	case down:
		reading.Kind, reading.Awaits = facts.RuntimeDown, runtimeAnswers
	case !fits && !reading.FailsCall && (c.pod.Name == "" || line.Level == "warning"):
		return Reading{}
	}
	reading.Error = innermost(line, endsCall)
	return reading
}

// callOf completes what the line says with what earlier lines have said.
func (r *Reader) callOf(line Line) call {
	var c call
	if line.isCRIO() {
		c = crioCall(line)
		if request, ok := r.calls.Get(line.ID); ok {
			c.owner, c.id = cmp.Or(c.owner, request.owner), cmp.Or(c.id, request.id)
		} else if !line.isError() && (c.id != "" || c.pod.Name != "") {
			r.remember(line.ID, known{c.owner, c.id})
		}
	} else if c = containerdCall(line.Msg); c.step == facts.CreatePodSandbox && line.Err != "" {
		if m := failedSandbox.FindStringSubmatch(line.Err); m != nil {
			c.created = m[1]
		}
	}
	if c.step == "" && !line.isError() {
		return c
	}
	if c.step == "" {
		c = otherCall(line)
	}
	if earlier, ok := r.calls.Get(c.id); ok {
		c.pod, c.container = cmp.Or(c.pod, earlier.pod), cmp.Or(c.container, earlier.container)
	}
	if c.pod.Name != "" && !r.calls.Contains(c.created) {
		r.remember(c.created, known{owner: c.owner})
	}
	return c
}

func (r *Reader) remember(id string, k known) {
	if id == "" || len(id) > idLength {
		return
	}
	clone(&id, &k.id, &k.container, &k.pod.Namespace, &k.pod.Name, &k.pod.UID)
	r.calls.Add(id, k)
}

// success is what the call reaches if it works. Each attempt to start makes a new id, so a start goes by names.
func (c call) success() Success {
	switch c.step {
	case facts.CreatePodSandbox:
		return SandboxStarted(c.pod)
	case createContainer, facts.StartContainer:
		return Success{step: c.step, namespace: c.pod.Namespace, pod: c.pod.Name, subject: c.container}
	case pullImage:
		return Success{step: pullImage, subject: c.image}
	default: // Whatever was wrong with a container is over once it is stopped or removed.
		return Success{step: remove, subject: c.id}
	}
}

// isRoutine matches the errors of a healthy runtime, and those that quote a pod's commands or output.
func isRoutine(line Line) bool {
	if substr.HasAnyPrefix(line.Msg, "ExecSync ", "Exec ", "Attach ", "Portforward ", "cleanup warnings", "Failed to pipe ", "failed to pipe ", "Error running exec", "Health check for ",
		"collecting metrics for ", "ContainerStats for ", "PodSandboxStats for ", "Failed to get usage for snapshot") ||
		substr.ContainsAny(line.Method, "/Exec", "/Attach", "/PortForward") {
		return true
	}
	// The kubelet asks about, stops and removes what it has just removed.
	return substr.HasAnyPrefix(line.Err, "rpc error: code = NotFound desc = an error occurred when try to find ", "an error occurred when try to find ") ||
		(substr.HasAnyPrefix(line.Msg, "Could not get sandbox ", "Failed to get podSandbox status ")) ||
		(strings.HasPrefix(line.Msg, "Handler for ") && substr.ContainsAny(line.Msg, "No such container", "No such image", "is not running", "is already in progress")) ||
		substr.ContainsAny(line.Err, "is already in removing state")
}

var (
	// eventDump is a protobuf message, as a Go struct or as text.
	eventDump = regexp.MustCompile(` event (?:&\w+\{.*\}|(?:container_id|sandbox_id|sandboxID):".*(?:\}|"|\d))(?: for [0-9a-f]{64})?$`)
	bareID    = regexp.MustCompile(`[ (=]?(?:sha256:)?\b[0-9a-f]{64}\b\)?`)
)

// innermost leaves out the ids, which change at each retry. The message of a failed call adds nothing to an error that has a context.
func innermost(line Line, endsCall bool) string {
	text := quote.Innermost(line.Err)
	switch method, _, _ := strings.Cut(line.Msg, " "); {
	case endsCall && strings.Contains(text, ": "):
	case endsCall:
		text = method + " failed: " + text
	default:
		line.Msg, line.Err = quote.Innermost(eventDump.ReplaceAllString(line.Msg, " event")), text
		text = line.Text()
	}
	if firstID(text) == "" {
		return text
	}
	return bareID.ReplaceAllStringFunc(text, func(id string) string {
		switch {
		case strings.Contains(id, "sha256:"):
			return id
		case id[0] != '(' && strings.HasSuffix(id, ")"):
			return ")"
		case len(id) == idLength: // It is part of a path.
			return "ID"
		default:
			return ""
		}
	})
}
