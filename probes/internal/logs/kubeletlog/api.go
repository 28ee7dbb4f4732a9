package kubeletlog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

const watchEnded = "Warning: watch ended with error"

var (
	printfReflector = regexp.MustCompile(
		`^(object-"[^"]*"/"[^"]*"|\S+\.go:\d+): (?:(?:Failed to (?:list|watch)|failed to list) (\S+)|watch of (\S+) ended with): `)
	watchedObject = regexp.MustCompile(`^object-"([^"]*)"/"([^"]*)"$`)
)

func reflector(rec record) (facts.Signal, bool) {
	if rec.msg != "Failed to watch" && rec.msg != watchEnded {
		text := rec.msg
		if text == "Unhandled Error" {
			text = rec.err
		}
		m := matchStart(printfReflector, text)
		if m == nil {
			return facts.Signal{}, false
		}
		rec.reflector, rec.watched, rec.err = m[1], m[2]+m[3], m[4]
	}
	text := strings.TrimPrefix(rec.err, "failed to list "+rec.watched+": ")
	signal := facts.Signal{Kind: facts.ReflectorFailed, Error: text}
	classifyAPIError(&signal, text)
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
		"Unable to register node with API server",
	}
	printfHeartbeat = regexp.MustCompile(
		`(?s)^(?:failed to (?:update (?:node )?lease|ensure (?:node )?lease exists, will retry in \S+), error` +
			`|Error updating node status, will retry|Unable to register node "[^"]*" with API server): (.*)`)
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
	classifyAPIError(&signal, signal.Error)
	return signal, true
}

var certificateExpired = regexp.MustCompile(
	`^(?:The currently active client certificate has expired|No valid client certificate is found|It has been \S+ since a valid client cert was found` +
		`|[Pp]art of the existing bootstrap client certificate (?:in \S+ )?is expired)`)

func certificate(rec record) (facts.Signal, bool) {
	text := rec.msg
	if text == "Unhandled Error" {
		text = rec.err
	}
	return facts.Signal{Kind: facts.CertificateFailed, Cause: facts.Unauthorized, Error: text}, certificateExpired.MatchString(text)
}
