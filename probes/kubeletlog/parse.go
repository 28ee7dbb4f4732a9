package kubeletlog

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/quote"
)

// A recognizer knows one family of messages in all of its wordings. It matches
// from the start of the message, because a pod's own text can appear later in it.
type recognizer func(record) (facts.Signal, bool)

var recognizers = []recognizer{volumeOperation, volumeLookup, volumeWait, heartbeat, reflector, orphanedPod, ownership}

// Parse types a whole message in printf, structured or JSON klog format, as
// Kubernetes 1.17 to 1.37 write them. It reports false for any other message.
// The signal shares no memory with the message.
func Parse(at time.Time, message string) (facts.Signal, bool) {
	if !mayBeError(message) {
		return facts.Signal{}, false
	}
	rec, ok := decode(message)
	if !ok {
		return facts.Signal{}, false
	}
	for _, recognize := range recognizers {
		if signal, ok := recognize(rec); ok {
			signal.Time = at
			signal.Error = quote.Clean(signal.Error)
			return detach(signal), true
		}
	}
	return facts.Signal{}, false
}

// mayBeError spares ordinary lines the cost of decoding. JSON has no severity,
// and from 1.33 a broken watch is logged as information.
func mayBeError(message string) bool {
	if strings.HasPrefix(message, "I") {
		return strings.Contains(message, watchEnded)
	}
	return !isJSON(message) || strings.Contains(message, `"err":`) ||
		strings.Contains(message, "ailed") || strings.Contains(message, "rror") || strings.Contains(message, " ended with") ||
		strings.Contains(message, "volume ownership")
}

// detach copies the signal's strings, so that keeping it does not keep a long message.
func detach(s facts.Signal) facts.Signal {
	for _, text := range []*string{
		&s.Pod.Namespace, &s.Pod.Name, &s.Pod.UID, &s.Volume, &s.Driver, &s.Step,
		&s.Object.Namespace, &s.Object.Name, (*string)(&s.Object.Resource),
	} {
		*text = strings.Clone(*text)
	}
	for i, name := range s.Unmounted {
		s.Unmounted[i] = strings.Clone(name)
	}
	return s
}

const watchEnded = "Warning: watch ended with error"

var (
	printfReflector = regexp.MustCompile(
		`(?s)^(object-"[^"]*"/"[^"]*"|\S+\.go:\d+): (?:(?:Failed to (?:list|watch)|failed to list) (\S+)|watch of (\S+) ended with): (.*)`)
	watchedObject = regexp.MustCompile(`^object-"([^"]*)"/"([^"]*)"$`)
)

func reflector(rec record) (facts.Signal, bool) {
	if rec.msg != "Failed to watch" && rec.msg != watchEnded {
		text := rec.msg
		if text == "Unhandled Error" {
			text = rec.err
		}
		m := printfReflector.FindStringSubmatch(text)
		if m == nil {
			return facts.Signal{}, false
		}
		rec.reflector, rec.watched, rec.err = m[1], m[2]+m[3], m[4]
	}
	text := strings.TrimPrefix(rec.err, "failed to list "+rec.watched+": ")
	signal := facts.Signal{Kind: facts.ReflectorFailed, Error: text}
	signal.Cause, signal.Object = classifyAPIError(text)
	if m := watchedObject.FindStringSubmatch(rec.reflector); m != nil {
		signal.Object = facts.Object{Resource: facts.Secrets, Namespace: m[1], Name: m[2]}
		if strings.HasSuffix(rec.watched, "ConfigMap") {
			signal.Object.Resource = facts.ConfigMaps
		}
	}
	return signal, true
}

var (
	heartbeatMessages = []string{
		"Failed to update lease", "Failed to ensure lease exists, will retry", "Error updating node status, will retry",
	}
	printfHeartbeat = regexp.MustCompile(
		`(?s)^(?:failed to (?:update (?:node )?lease|ensure (?:node )?lease exists, will retry in \S+), error|Error updating node status, will retry): (.*)`)
	nodeStatusPrefix = regexp.MustCompile(`^(?:error getting node "[^"]*"|failed to patch status ".*" for node "[^"]*"): `)
)

func heartbeat(rec record) (facts.Signal, bool) {
	if !slices.Contains(heartbeatMessages, rec.msg) {
		m := printfHeartbeat.FindStringSubmatch(rec.msg)
		if m == nil {
			return facts.Signal{}, false
		}
		rec.err = m[1]
	}
	signal := facts.Signal{Kind: facts.HeartbeatFailed, Error: nodeStatusPrefix.ReplaceAllString(rec.err, "")}
	signal.Cause, signal.Object = classifyAPIError(signal.Error)
	return signal, true
}
