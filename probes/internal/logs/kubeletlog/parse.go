package kubeletlog

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// A recognizer knows one family of messages in all of its wordings. It matches
// from the start of the message, because a pod's own text can appear later in it.
type recognizer func(record) (facts.Signal, bool)

var recognizers = []recognizer{
	volumeOperation, volumeLookup, volumeWait, heartbeat, reflector, certificate, orphanedPod, ownership,
	runtimeHealth, syncSkipped, networkNotReady, sandboxLost, cgroupDriver,
}

// liveRecognizers ends with podSync, which matches any error about a pod. In a saved log, the loose recognizers come before it.
var liveRecognizers = append(slices.Clip(recognizers), podSync)

// Parse returns the signal in a whole message in printf, structured or JSON klog format, as Kubernetes 1.17 to 1.37 write
// them. It reports false for any other message. The signal shares no memory with the message.
func Parse(at time.Time, message string) (facts.Signal, bool) {
	signal, ok := parseRaw(at, message, nil)
	if ok {
		signal.Error = strings.Clone(quote.Clean(signal.Error))
	}
	return signal, ok
}

// parseRaw leaves the signal's Error as it is in the message, and not fit to quote.
func parseRaw(at time.Time, message string, patterns facts.ErrorPatterns) (facts.Signal, bool) {
	signal := recognize(message, patterns)
	if signal.Kind == 0 {
		return signal, false
	}
	signal.Time = at
	return detach(signal), true
}

// recognize is zero for a message of no known kind.
func recognize(message string, patterns facts.ErrorPatterns) (signal facts.Signal) {
	if !mayBeError(message) {
		return signal
	}
	rec, fatal := startFailure(message)
	if !fatal {
		var ok bool
		if rec, ok = decode(message); !ok {
			return signal
		}
		fatal = message[0] == 'F'
	}
	for _, recognize := range liveRecognizers {
		if known, ok := recognize(rec); ok {
			signal = known
			break
		}
	}
	signal = withExit(signal, exitOf(rec, fatal))
	if patterns.MayMatch(message) {
		signal = withPattern(signal, rec, rec.text(), patterns)
	}
	return signal
}

// matchStart is FindStringSubmatch for a pattern that is anchored at the start, and appends the rest of the text as one
// more group. That is much faster than a pattern that ends in (.*).
func matchStart(pattern *regexp.Regexp, text string) []string {
	m := pattern.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	return append(m, text[len(m[0]):])
}

// mayBeError spares ordinary lines the cost of decoding. JSON has no severity,
// and a few errors are logged as information.
func mayBeError(message string) bool {
	if strings.HasPrefix(message, "I") {
		return strings.Contains(message, watchEnded) || mayBeOfRuntime(message)
	}
	return !isJSON(message) || strings.Contains(message, `"err":`) ||
		strings.Contains(message, "ailed") || strings.Contains(message, "rror") || strings.Contains(message, " ended with") ||
		strings.Contains(message, "volume ownership") || strings.Contains(message, "client certificate") || mayBeOfRuntime(message)
}

// detach copies the signal's strings, so that keeping it does not keep a long message.
func detach(s facts.Signal) facts.Signal {
	for _, text := range []*string{
		&s.Pod.Namespace, &s.Pod.Name, &s.Pod.UID, &s.Volume, &s.Driver, &s.Step, &s.User, &s.Socket, &s.Key,
		&s.Object.Namespace, &s.Object.Name, (*string)(&s.Object.Resource),
	} {
		*text = strings.Clone(*text)
	}
	for i, name := range s.Unmounted {
		s.Unmounted[i] = strings.Clone(name)
	}
	return s
}
