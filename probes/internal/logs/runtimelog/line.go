// Package runtimelog turns the log lines of containerd 1.6 to 2.x, CRI-O, dockerd and cri-dockerd into signals. It does no I/O.
//
// They all log with logrus, which quotes newlines, so a pod's text cannot start a line. It can be anywhere in an error, though.
// A pod is therefore taken only from the start of a message, or from an id that an earlier line tied to it.
package runtimelog

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/internal/logs/logfmt"
	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// Line is a logrus line. The strings of a text line share its memory.
type Line struct {
	Time  string `json:"time"`
	Level string `json:"level"`
	Msg   string `json:"msg"`
	Err   string `json:"error"`
	// ID is a container's in containerd, and a request's in CRI-O.
	ID string `json:"id"`
	// Method is the gRPC method of CRI-O's request.
	Method string `json:"name"`
	// Container is the id in dockerd's lines.
	Container string `json:"container"`
}

// Decode reads a line in logrus's text or JSON format, or an exit message. A text line may be cut short.
func Decode(text string) (line Line, ok bool) {
	switch {
	case strings.HasPrefix(text, "{"):
		// A field of another type is an error, but the other fields are still decoded.
		_ = json.NewDecoder(strings.NewReader(text)).Decode(&line)
	case substr.HasAnyPrefix(text, `time="`, "level="):
		for key, value := range logfmt.Pairs(text) {
			if field := line.field(key); field != nil {
				*field = cmp.Or(*field, value)
			}
		}
	case IsExitMessage(text):
		line = Line{Level: "fatal", Msg: text}
	}
	return line, line.Level != ""
}

// IsExitMessage reports whether the line is the plain one with which containerd exits when it cannot start.
func IsExitMessage(text string) bool { return strings.HasPrefix(text, "containerd: ") }

func (l *Line) field(key string) *string {
	switch key {
	case "time":
		return &l.Time
	case "level":
		return &l.Level
	case "msg":
		return &l.Msg
	case "error":
		return &l.Err
	case "id":
		return &l.ID
	case "name":
		return &l.Method
	case "container":
		return &l.Container
	default:
		return nil
	}
}

func (l *Line) isError() bool {
	return l.Level == "error" || l.Level == "warning" || l.Level == "fatal" || l.Level == "panic"
}

// Text is what the patterns are tried on.
func (l *Line) Text() string {
	if l.Err == "" {
		return l.Msg
	}
	return l.Msg + ": " + l.Err
}
