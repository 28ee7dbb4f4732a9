package savedlog

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kernellog"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/kubeletlog"
	"github.com/nodesleuth/nodesleuth/probes/internal/logs/runtimelog"
)

// message is a log message or an Event, whose further lines may still come.
type message struct {
	node *node
	at   time.Time
	// writer has the host, the tag and the pid of its first line.
	writer entry
	// severity is 0 without a klog header.
	severity byte
	// ownPID is true if the header has the same pid as the journal's prefix.
	ownPID bool
	// known is true if the message is certainly the kubelet's, whatever it says.
	known       bool
	fromJournal bool
	// event has a reason if the message is an Event.
	event event
	lines []string
	size  int
	// wrapped is true if some line had no prefix, so that a terminal may have added its newline.
	wrapped bool
}

// maxMessage bounds the lines that are joined to a message's first.
const maxMessage = 64 << 10

// otherPrograms also log with klog, or use the kubelet's words.
var otherPrograms = []string{"kube-proxy", "kube-apiserver", "kube-scheduler", "flanneld", "etcd", "sshd", "sudo", "nodesleuth", "node-problem-detector"}

func (s *inputState) addEntry(e entry) {
	e, ok := s.unwrap(e)
	if !ok || s.continueRuntime(e) {
		return
	}
	switch {
	case e.tag == "systemd", e.tag == "init.scope":
		s.addSystemd(e)
	case slices.Contains(otherPrograms, strings.TrimSuffix(e.tag, ".service")):
	case isLogrus(e.text), isLogrusJSON(e.text), runtimelog.IsExitMessage(e.text) && runtimelog.ProgramOf(e.tag) != "":
		s.runtime.pending = e
	case e.tag == kernel, strings.HasPrefix(e.tag, "multipathd"): // Only multipathd says how many paths are left.
		s.addKernel(e)
	case isKlog(e.text):
		h, body := cutHeader(e.text)
		// The header has another pid than its writer, so it is a pod's text within the pending message.
		if s.pending.ownPID && s.continues(e) && e.pid != "" && h.pid != e.pid {
			s.pending.size = maxMessage
			return
		}
		s.start(e, h.stamp, body, true)
		s.pending.severity, s.pending.ownPID = h.severity, h.pid == e.pid
	case isJSON(e.text) && strings.Contains(e.text, `"msg"`):
		if ts, ok := jsonField(e.text, `"ts"`); ok && !strings.HasPrefix(e.text, `{"level":`) { // That is etcd's.
			e.stamp = cmp.Or(parseStamp(ts), e.stamp)
			s.start(e, stamp{}, e.text, true)
			s.pending.severity = 'I' // A JSON line has no severity.
		}
	default:
		s.addHeaderless(e)
	}
}

// unwrap returns the whole line within an entry. It reports false for a part of a line.
func (s *inputState) unwrap(e entry) (_ entry, ok bool) {
	if isJSON(e.text) {
		if e, ok = unwrapJSON(e); ok {
			e.text = normalize(e.text)
			if inner := cutPrefixes(e.text); inner.prefixed && e.tag == "" {
				inner.stamp, inner.host = cmp.Or(e.stamp, inner.stamp), cmp.Or(inner.host, e.host)
				e = inner
			}
		}
	}
	if e.partial || len(s.partial) > 0 {
		s.partial = append(s.partial, e.text[:min(len(e.text), MaxLine-len(s.partial))]...)
		if e.partial {
			return e, false
		}
		e.text, s.partial = string(s.partial), s.partial[:0]
	}
	if isLogrus(e.text) {
		e.stamp, e.prefixed = cmp.Or(parseStamp(strings.TrimPrefix(e.text, `time="`)), e.stamp), true
		if component, inner := kubeletlog.UnwrapK0s(e.text); component == "kubelet" {
			e.text = inner
		} else if component == "containerd" && isLogrus(inner) {
			e.tag, e.text = component, inner
		}
	}
	return e, true
}

func (s *inputState) addKernel(e entry) {
	s.flush()
	s.Recognised++
	s.table.addKernel(s.nodeOf(e.host), s.calendar.timeOf(e.stamp, stamp{}), strings.TrimSpace(e.text))
}

func (s *inputState) nodeOf(host string) *node {
	if host != "" && host != s.unnamed.name {
		s.unnamed = nodeID{name: strings.Clone(host[:min(len(host), maxName)])}
	}
	return s.table.node(s.unnamed)
}

// awaitsOutput reports whether the message is a failed mount that has yet to give the command's output, which may follow a blank line.
func (m *message) awaitsOutput() bool {
	if len(m.lines) == 0 {
		return false
	}
	last := m.lines[len(m.lines)-1]
	return strings.Contains(last, "Mounting arguments: ") && !strings.Contains(last, "Output: ")
}

func (s *inputState) continues(e entry) bool {
	w := s.pending.writer
	return len(s.pending.lines) > 0 && (!e.prefixed || (e.host == w.host && e.tag == w.tag && e.pid == w.pid))
}

// addHeaderless takes a line without a klog header. That is a further line of a message, an Event, a kernel line, or a message that lost its header.
func (s *inputState) addHeaderless(e entry) {
	text := strings.Trim(e.text, quoteMarks)
	if !e.prefixed {
		if text == "" && len(s.pending.lines) > 0 && kubeletlog.StartsExit(s.pending.lines[0]) {
			return // A blank line comes before a panic's stack.
		}
		if text == "" && s.pending.awaitsOutput() {
			return
		}
		if text == "" || strings.HasPrefix(text, "-- ") || s.events.read(text) {
			s.flush()
			return
		}
		if row, node, body, ok := s.readEvent(text); ok {
			s.flush()
			s.pending = message{node: s.table.node(nodeID{name: node[:min(len(node), maxName)]}), event: row, known: true, lines: append(s.pending.lines, body)}
			return
		}
		// The rbd tool's output, in a kubelet's message, starts as the kernel's lines do.
		if kernellog.IsStorageMessage(text) && !strings.HasPrefix(text, "rbd: sysfs") && !strings.Contains(text, "map failed") {
			s.addKernel(entry{text: text})
			return
		}
	}
	body, hasSource := cutSource(text)
	if hasSource || !s.continues(e) || s.pending.isCutOffBy(e) || (s.pending.severity == 0 && s.pending.event.reason == "" && startsMessage(text)) {
		s.start(e, stamp{}, body, hasSource || strings.Contains(e.tag, "kubelet") || isStructured(text))
		return
	}
	if s.pending.size < maxMessage {
		s.pending.size += len(e.text) + 1
		s.pending.wrapped = s.pending.wrapped || !e.prefixed
		if !e.prefixed && !strings.HasPrefix(e.text, " >") {
			e.text = strings.TrimLeft(e.text, ">")
		}
		s.pending.lines = append(s.pending.lines, strings.Clone(e.text))
	}
}

func isStructured(text string) bool {
	_, rest, ok := strings.Cut(text, `" `)
	key, _, hasValue := strings.Cut(rest, "=")
	return ok && hasValue && text[0] == '"' && isName(key)
}

// startsMessage guesses whether a line starts a message, in a log that has no headers.
func startsMessage(text string) bool {
	return isStructured(text) || slices.ContainsFunc([]string{
		"Operation for ", "operationExecutor.", "MountVolume.", "UnmountVolume.", "UnmountDevice ", "AttachVolume.", "Multi-Attach ", "Error", "Failed ", "Unable ", "Couldn't ",
		"Orphaned ", "orphaned ", "Skipping ", "skipping ", "Setting ", "Container ", "failed to update ", "failed to ensure ",
	}, func(start string) bool { return strings.HasPrefix(text, start) })
}

func (s *inputState) start(e entry, header stamp, body string, known bool) {
	s.flush()
	p := &s.pending
	p.writer, p.known, p.lines = e, known, append(p.lines, body)
	// Another program's line must not add a node, or cause a warning about guessed times.
	if known {
		p.node, p.at = s.nodeOf(e.host), s.calendar.timeOf(e.stamp, header)
	}
}

func (s *inputState) flush() {
	p := &s.pending
	if len(p.lines) == 0 {
		return
	}
	if !p.known {
		_, reaches := kubeletlog.Reached(p.lines[0])
		if p.known = reaches; !reaches && (p.writer.tag == "" || kubeletlog.MayHaveSignal(p.lines[0])) {
			_, p.known = p.read(s.table.patterns)
		}
		if p.known {
			p.node, p.at = s.nodeOf(p.writer.host), s.calendar.timeOf(p.writer.stamp, stamp{})
		}
	}
	if p.known {
		if s.Recognised++; p.event.claimsNodesleuth {
			s.quoteEvent(p)
		} else {
			s.table.add(p)
		}
	}
	*p = message{lines: p.lines[:0]}
}

// readError tries each way to join the lines, and returns the reading with the most detail.
func (m *message) readError(patterns facts.ErrorPatterns) (best kubeletlog.Reading, ok bool) {
	if len(m.lines) == 1 {
		return kubeletlog.ReadSaved(strings.TrimRight(m.lines[0], " \t`"), patterns)
	}
	joined := []string{strings.Join(m.lines, "\n")}
	if m.wrapped {
		// A terminal wraps within words, and a mail program between them. A poster's own words can follow a line, too.
		words, letters := strings.Join(strings.Fields(joined[0]), " "), strings.Join(m.lines, "")
		joined = append(joined, words, letters, m.lines[0])
		if len(m.lines[1]) == m.writer.width {
			joined[0], joined[2] = letters, joined[0]
		}
	}
	bestScore := 0
	for _, text := range joined {
		if r, found := kubeletlog.ReadSaved(text, patterns); found && score(r.Signal) > bestScore {
			best, bestScore = r, score(r.Signal)
		}
	}
	return best, bestScore > 0
}

func score(s facts.Signal) int {
	points := 1
	if s.Cause != facts.OtherCause {
		points += 8
	}
	if s.Pattern != "" {
		points += 8
	}
	if s.Kind != facts.RequestFailed {
		points++
	}
	for _, name := range []string{s.Step, s.Driver, s.Pod.UID, s.Pod.Name, s.Volume} {
		if name != "" && !strings.ContainsAny(name, " \n") {
			points++
		}
	}
	return points
}
