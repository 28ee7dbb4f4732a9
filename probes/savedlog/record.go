package savedlog

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/substr"
)

// record has the fields of one line of an export, or of one Event.
type record struct {
	text [roles]string
	rank [roles]int
	at   stamp
	// program is the object that has the field with msgRole, and msgKey is that field's key.
	program value
	msgKey  string
}

// maxFieldDepth is how deep in a record a field with a role can be.
const maxFieldDepth = 6

func recordOf(v value) *record {
	r := new(record)
	switch v.kind {
	case objectValue:
		r.collect(v, make([]byte, 0, 128), 0)
	case listValue:
		r.collectRow(v.items)
	case stringValue:
		r.text[messageRole] = v.text
	}
	return r
}

func (r *record) collect(object value, path []byte, depth int) {
	for _, member := range object.items {
		if member.kind == objectValue {
			if depth < maxFieldDepth {
				r.collect(member, extendPath(path, member.key+"."), depth+1)
			}
		} else if role, rank := roleOf(extendPath(path, member.key)); role == msgRole && member.text != "" {
			r.program, r.msgKey = object, member.key
		} else if role != noRole {
			r.set(role, rank, member.scalar())
		}
	}
}

// collectRow reads Logs Insights' list of fields and values, and Loki's list of a time, a line and perhaps more labels.
func (r *record) collectRow(cells []value) {
	if len(cells) > 0 && cells[0].get("field").kind == stringValue {
		row := value{kind: objectValue}
		for _, cell := range cells {
			row.items = append(row.items, value{kind: stringValue, key: cell.get("field").text, text: cell.get("value").text})
		}
		r.collect(row, nil, 0)
		return
	}
	var line string
	for _, cell := range cells {
		switch {
		case cell.kind == objectValue:
			r.collect(cell, nil, 0)
		case r.at.form == noStamp && len(cell.text) < 40 && exportStamp(cell.text).form != noStamp:
			r.set(timeRole, 0, cell.text)
		case cell.kind == stringValue && len(cell.text) > len(line):
			line = cell.text
		}
	}
	if r.text[messageRole] = ""; r.at.form != noStamp {
		r.text[messageRole] = line
	}
}

func (r *record) set(role role, rank int, text string) {
	if role != messageRole {
		text = strings.TrimSpace(text)
	}
	switch {
	case text == "", text == "-", text == "<none>": // Kibana and kubectl have those for an empty cell.
	case role == timeRole:
		if at := exportStamp(text); at.form > r.at.form || (at.form == r.at.form && rank < r.rank[role]) {
			r.at, r.rank[role] = at, rank
		}
	case role == typeRole && !isEventType(text), role == hostRole && !isHostName(text):
	case r.text[role] == "" || rank < r.rank[role]:
		r.text[role], r.rank[role] = text, rank
	}
}

// exportStamp reads the times of exports. A spreadsheet may have rounded one to 1.79817E+12, or put its day and month
// in an order that cannot be known. Those give no stamp, and so the line's own time counts.
func exportStamp(text string) stamp {
	if text = strings.TrimSpace(text); text == "" || strings.Contains(text, "E+") {
		return stamp{}
	}
	if isDigit(text[0]) {
		return parseStamp(text)
	}
	for _, layout := range []string{"Jan 2, 2006 @ 15:04:05", "Mon, Jan 2 2006 3:04:05 pm"} { // Kibana's and Rancher's.
		if local, err := time.Parse(layout, text); err == nil {
			return stamp{zoneless, local}
		}
	}
	return stamp{}
}

// holder is the object that holds a list, as far as it has been read. Loki gives the labels there, once for all the lines of
// a stream, and a CloudWatch subscription the stream's name.
type holder struct {
	object value
	fields *record
}

func (h *holder) share(r *record) {
	const maxMembers = 16
	if h.fields == nil {
		h.fields = new(record)
		h.fields.collect(value{items: h.object.items[:min(len(h.object.items), maxMembers)]}, nil, 0)
	}
	for _, role := range []role{hostRole, streamRole, writerRole, containerRole} {
		r.set(role, h.fields.rank[role], h.fields.text[role])
	}
}

// addRecord takes a document, or an item of a list with its holder. It reports false if that is no line and no Event.
func (s *inputState) addRecord(item value, holder *holder, needsTime bool) bool {
	r := recordOf(item)
	if r.isEvent() {
		s.Lines++
		s.addEventRecord(r, entry{})
		return true
	}
	if (r.text[messageRole] == "" && r.msgKey == "") || (needsTime && r.at.form == noStamp) {
		return false
	}
	if holder != nil {
		holder.share(r)
	}
	e, ok := r.entry(entry{})
	if ok {
		s.Lines++
		s.hold(e)
	}
	return ok
}

// entry returns the record's line. What the record does not say of it comes from outer.
func (r *record) entry(outer entry) (_ entry, ok bool) {
	e, host := outer, r.text[hostRole]
	if e.text = strings.TrimRight(r.text[messageRole], "\r\n"); r.text[messageRole] == "" {
		if e.text = r.programLine(); e.text == "" {
			return outer, false
		} else if r.rank[hostRole] == vagueHost {
			host = ""
		}
	}
	if r.at.form >= e.stamp.form {
		e.stamp = r.at
	}
	e.stream = cmp.Or(r.text[streamRole], e.stream)
	e.host, e.tag, e.pid = cmp.Or(host, e.host, hostOfStream(e.stream)), cmp.Or(r.writer(), e.tag), cmp.Or(r.text[pidRole], e.pid)
	e.partial, e.prefixed = isSplit(r.text[lineBreakRole]), true
	return e, true
}

// writer is aPod for the lines of a workload's container, which may use klog and the kubelet's words.
func (r *record) writer() string {
	if writer := r.text[writerRole]; writer != "" {
		return strings.TrimSuffix(writer, ".service")
	}
	if container := r.text[containerRole]; container != "" && r.text[messageRole] != "" {
		if !isNodeProgram(container) {
			return aPod
		}
		return container
	}
	stream := r.text[streamRole]
	if log := path.Base(r.text[logNameRole]); log == "kubelet" || slices.Contains(otherPrograms, log) {
		return log
	} else if strings.Contains(stream, "-application.") || substr.HasAnyPrefix(stream, "kube-apiserver-", "kube-scheduler-", "authenticator-") {
		return aPod
	}
	return ""
}

// hostOfStream returns the node in the name of a CloudWatch stream, or in an instance label. A name that may be anything else gives none.
func hostOfStream(stream string) string {
	// Container Insights puts the node before Fluent Bit's tag, and after Fluentd's.
	for _, tag := range []string{"-dataplane.", "-host.", "-application."} {
		if host, _, ok := strings.Cut(stream, tag); ok && isHostName(host) {
			return host
		}
	}
	if _, host, ok := strings.Cut(stream, ".service-"); ok {
		stream = host
	}
	if !isHostName(stream) || !strings.ContainsAny(stream, "0123456789") || strings.Trim(stream, "0123456789abcdef-") == "" ||
		substr.ContainsAny(stream, "kubelet", "log", "stream", "messages", "kube-apiserver", "-manager", "-scheduler") {
		return ""
	}
	return stream
}

// programLine puts together again the JSON line of the kubelet or of a runtime. It is empty if the record has none.
func (r *record) programLine() string {
	prefix, line := strings.TrimSuffix(r.msgKey, "msg"), value{kind: objectValue}
	for _, member := range r.program.items {
		if key, ok := strings.CutPrefix(member.key, prefix); ok && (member.text != "" || member.kind >= listValue) {
			member.key = key
			line.items = append(line.items, member)
		}
	}
	// Its first key shows whose line it is.
	first := line.get("level")
	if first.kind == nullValue {
		if line.get("ts").kind == nullValue && line.get("caller").kind == nullValue {
			return ""
		}
		first = value{kind: literalValue, key: "ts", text: "0"}
		if at := exportStamp(line.get("ts").text); at.form == exact {
			first.text = strconv.FormatInt(at.at.UnixMicro(), 10)
		}
	}
	line.items = append([]value{first}, slices.DeleteFunc(line.items, func(member value) bool { return member.key == first.key })...)
	var text strings.Builder
	line.writeJSON(&text)
	return text.String()
}

// cutLabels removes the labels that logcli puts before a line, as in {node="n1", unit="kubelet.service"}.
func (e *entry) cutLabels() bool {
	rest, ok := strings.CutPrefix(e.text, "{")
	if !ok {
		return false
	}
	var r record
	for !strings.HasPrefix(rest, "}") {
		name, after, _ := strings.Cut(rest, "=")
		quoted, err := strconv.QuotedPrefix(after)
		if err != nil || !isName(name) {
			return false
		}
		if role, rank := roleOf(extendPath(nil, name)); role != noRole {
			r.set(role, rank, quoted[1:len(quoted)-1])
		}
		rest = strings.TrimLeft(after[len(quoted):], ", ")
	}
	r.text[messageRole] = strings.TrimLeft(rest[1:], " ")
	inner, ok := r.entry(*e)
	if *e = inner; !ok {
		e.text = ""
	}
	return true
}

// readCommonLabels notes the node of all the lines of Grafana's and logcli's text.
func (s *inputState) readCommonLabels(line string) bool {
	_, labels, ok := strings.Cut(line, "Common labels: ")
	if !ok {
		return false
	}
	e := entry{text: labels + " ."}
	if v, ok := parseJSON(labels); ok {
		e.host = recordOf(v).text[hostRole]
	} else {
		e.cutLabels()
	}
	if e.host != "" {
		s.unnamed = nodeID{name: strings.Clone(e.host)}
	}
	return true
}
