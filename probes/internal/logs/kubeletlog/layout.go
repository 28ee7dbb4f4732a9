package kubeletlog

import (
	"regexp"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/logfmt"
)

// Layout says what else is in the kubelet's log, and how its lines are wrapped.
type Layout int

// The layouts.
const (
	// Plain is a log that is all the kubelet's.
	Plain Layout = iota
	// Shared is the log of one process that runs other components too, as in k3s and MicroK8s.
	Shared
	// Wrapped is k0s's log, where each of the kubelet's lines is the msg of a logrus line.
	Wrapped
)

// piece is a line of the kubelet's, or a part of one.
type piece struct {
	text string
	// resumesLine marks the second and later pieces of a line that k0s cut at 16 KiB.
	resumesLine bool
}

const logrusStart = `time="`

func (l Layout) pieceOf(line string) (piece, bool) {
	switch l {
	case Wrapped:
		return unwrap(line)
	case Shared: // k3s itself logs with logrus, and its etcd with zap.
		return piece{text: line}, !strings.HasPrefix(line, logrusStart) && !strings.HasPrefix(line, `{"level":`)
	default:
		return piece{text: line}, true
	}
}

// unwrap returns the kubelet's line within one of k0s's. It reports false for a line of any other component.
func unwrap(line string) (piece, bool) {
	component, found := decodeK0s(line)
	return found, component == "kubelet"
}

// decodeK0s reads `time="..." level=info msg="LINE" chunk=2 component=kubelet stream=stderr`.
func decodeK0s(line string) (component string, found piece) {
	if !strings.HasPrefix(line, logrusStart) || !strings.Contains(line, " component=") {
		return "", piece{}
	}
	for key, value := range logfmt.Pairs(line) {
		switch key {
		case "msg":
			found.text = value
		case "chunk":
			found.resumesLine = value != "1"
		case "component":
			component = value
		}
	}
	return component, found
}

// UnwrapK0s returns the line within one of k0s's, and the component that wrote it. That is empty for any other line.
func UnwrapK0s(line string) (component, text string) {
	component, inner := decodeK0s(line)
	return component, inner.text
}

var (
	kubeletsReflector = regexp.MustCompile(`object-\\*"|pkg/kubelet/`)
	otherLease        = regexp.MustCompile(`kube-system|"apiserver-|"kube-apiserver-`)
	controllersStep   = regexp.MustCompile(`\)\. Error: [\\"]*(?:AttachVolume|DetachVolume|VolumesAreAttached|BulkVerifyVolume)`)
)

// isFromOtherComponent reports whether a message in a Shared log may be another component's, though it reads
// like the kubelet's. The components share their client and volume libraries, and so their messages.
func isFromOtherComponent(message string) bool {
	switch sourceOf(message) {
	case "reflector.go":
		// The kubelet's informers for Nodes and Services have the same name as everyone's.
		return !kubeletsReflector.MatchString(message)
	case "controller.go": // The apiserver keeps a lease with the kubelet's code.
		return otherLease.MatchString(message)
	case "nestedpendingoperations.go":
		return controllersStep.MatchString(message)
	case "leaderelection.go", "leaselock.go", "leasecandidate.go", "request.go", "with_retry.go":
		return true
	default:
		return false
	}
}
