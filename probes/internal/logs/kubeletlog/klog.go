// Package kubeletlog turns the kubelet's log lines into typed signals.
//
// It does no I/O. A Joiner joins lines into messages, Parse turns a message into a signal,
// and a Store counts repeated signals.
//
// The kubelet echoes a pod's text with its newlines, so a pod can imitate a header. A header therefore counts only if its
// pid and its time fit the message before it. A first guess that is right to about 50 ms (2 s in a log file) passes once,
// and a real message that arrives with an imitation is lost until the kubelet repeats it.
package kubeletlog

import (
	"encoding/json"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/logfmt"
)

// record is a klog message in any format. A printf message has only msg.
type record struct {
	msg       string
	err       string
	pod       facts.PodRef
	volume    string
	reflector string
	watched   string
}

// headerShape follows the severity at the start of a text line. A 0 stands for any digit.
const headerShape = "0000 00:00:00.000000 "

// cutHeader removes "Lmmdd hh:mm:ss.uuuuuu PID file.go:LINE] ".
func cutHeader(line string) (body string, ok bool) {
	if len(line) <= len(headerShape) || strings.IndexByte("IWEF", line[0]) < 0 {
		return "", false
	}
	for i := range len(headerShape) {
		got, want := line[1+i], headerShape[i]
		if got != want && (want != '0' || got < '0' || got > '9') {
			return "", false
		}
	}
	_, body, ok = strings.Cut(line[1+len(headerShape):], "] ")
	return body, ok
}

const jsonStart = `{"ts":`

func isJSON(line string) bool { return strings.HasPrefix(line, jsonStart) }

func decode(message string) (record, bool) {
	if isJSON(message) {
		return decodeJSON(message)
	}
	body, ok := cutHeader(message)
	if !ok {
		return record{}, false
	}
	return decodeText(body), true
}

func decodeText(body string) record {
	if msg, rest, ok := logfmt.CutQuoted(body); ok {
		return decodePairs(msg, rest)
	}
	return record{msg: body}
}

func decodePairs(msg, text string) record {
	rec := record{msg: msg}
	for key, value := range logfmt.Pairs(text) {
		switch key {
		case "err":
			rec.err = value
		case "pod":
			rec.pod.Namespace, rec.pod.Name, _ = strings.Cut(value, "/")
		case "podUID":
			rec.pod.UID = value
		case "volumeName":
			rec.volume = value
		case "reflector":
			rec.reflector = value
		case "type":
			rec.watched = value
		}
	}
	return rec
}

func decodeJSON(message string) (record, bool) {
	var line struct {
		Msg        string  `json:"msg"`
		Err        string  `json:"err"`
		Pod        jsonPod `json:"pod"`
		PodUID     string  `json:"podUID"`
		VolumeName string  `json:"volumeName"`
		Reflector  string  `json:"reflector"`
		Type       string  `json:"type"`
	}
	// A Decoder ignores what follows the object, such as a stray line that was joined to it.
	if err := json.NewDecoder(strings.NewReader(message)).Decode(&line); err != nil {
		return record{}, false
	}
	return record{
		msg:       strings.TrimSuffix(line.Msg, "\n"),
		err:       line.Err,
		pod:       facts.PodRef{Namespace: line.Pod.Namespace, Name: line.Pod.Name, UID: line.PodUID},
		volume:    line.VolumeName,
		reflector: line.Reflector,
		watched:   line.Type,
	}, true
}

// jsonPod is an object, or "NAMESPACE/NAME" in the first releases with JSON logs.
type jsonPod struct{ Namespace, Name string }

func (p *jsonPod) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		p.Namespace, p.Name, _ = strings.Cut(text, "/")
		return nil
	}
	type fields jsonPod
	return json.Unmarshal(data, (*fields)(p))
}
