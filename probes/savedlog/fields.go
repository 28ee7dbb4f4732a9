package savedlog

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"strings"
)

// journalEntry is an entry that takes several lines.
type journalEntry struct {
	layout layout
	entry
	hasMessage bool
	// last is the name of the latest field. more holds that field's further lines.
	last string
	more []byte
}

type layout int

const (
	export layout = iota + 1
	verbose
)

// addField takes a line of journalctl's export or verbose output, and reports false for any other.
func (s *inputState) addField(line string) bool {
	f := &s.fields
	if f.layout != export {
		line = withoutColour(line)
	}
	line = strings.TrimPrefix(line, "\ufeff")
	switch f.layout {
	case export:
		name, value, isText := strings.Cut(line, "=")
		if line == "" || strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != "" || (name == "__CURSOR" && f.hasMessage) {
			break
		}
		if !isText {
			if size := s.lines.take(8); len(size) == 8 {
				value = s.lines.take(binary.LittleEndian.Uint64([]byte(size)))
				s.lines.take(1)
			}
		}
		f.set(name, value)
		return true
	case verbose:
		field, indented := strings.CutPrefix(line, "    ")
		if !indented {
			break
		}
		if name, value, ok := strings.Cut(field, "="); ok && field[0] != ' ' {
			f.set(name, value)
		} else if f.last == "MESSAGE" && len(f.more) < MaxLine {
			f.more = append(append(f.more, '\n'), strings.TrimPrefix(field, "        ")...)
		}
		return true
	}
	s.endFields()
	switch {
	case strings.HasPrefix(line, "__CURSOR="), strings.HasPrefix(line, "__REALTIME_TIMESTAMP="):
		name, value, _ := strings.Cut(line, "=")
		f.layout = export
		f.set(name, value)
	case len(line) > 30 && fits(line[3:], " 0000-00-00 00:00:00") && strings.Contains(line, " [s="):
		_, _, f.stamp = stampAround(line, len("Mon 2006-01-02 "))
		f.layout = verbose
	}
	// The blank line after an entry does not end a message.
	return f.layout != 0 || (line == "" && s.pending.fromJournal)
}

func (f *journalEntry) set(name, value string) {
	switch f.last = name; name {
	case "MESSAGE":
		f.text, f.hasMessage = value, true
	case "__REALTIME_TIMESTAMP":
		f.stamp = epochStamp(value)
	case "_HOSTNAME":
		f.host = value
	case "SYSLOG_IDENTIFIER":
		f.tag = value
	case "_PID":
		f.pid = value
	case "_LINE_BREAK":
		f.partial = isSplit(value)
	}
}

func (s *inputState) endFields() {
	if s.fields.layout == 0 {
		return
	}
	f := s.fields
	s.fields = journalEntry{more: f.more[:0]}
	if f.hasMessage {
		f.prefixed, f.text = true, f.text+string(f.more)
		s.addEntry(f.entry)
	}
	s.pending.fromJournal = true
}

// isSplit reports whether journald's _LINE_BREAK says that the next entry has the rest of the line.
func isSplit(lineBreak string) bool { return lineBreak == "line-max" || lineBreak == "nul" }

// unwrapJSON returns the line within a JSON entry from the journal or from Docker's json-file log, or within a log shipper's that was cut short.
func unwrapJSON(outer entry) (entry, bool) {
	object, e := outer.text, outer
	var ok bool
	var when string
	if e.text, ok = jsonField(object, `"MESSAGE"`); ok {
		when, _ = jsonField(object, `"__REALTIME_TIMESTAMP"`)
		host, _ := jsonField(object, `"_HOSTNAME"`)
		why, _ := jsonField(object, `"_LINE_BREAK"`)
		e.tag, _ = jsonField(object, `"SYSLOG_IDENTIFIER"`)
		e.pid, _ = jsonField(object, `"_PID"`)
		e.host, e.partial = cmp.Or(host, e.host), isSplit(why)
	} else if e.text, ok = firstJSONField(object, `"log"`, `"message"`, `"textPayload"`, `"line"`); ok {
		when, _ = firstJSONField(object, `"time"`, `"@timestamp"`, `"timestamp"`)
		host, _ := firstJSONField(object, `"hostname"`, `"host"`)
		if e.text = strings.TrimRight(e.text, "\r\n"); isHostName(host) {
			e.host = host
		}
	} else {
		return outer, false
	}
	if at := parseStamp(when); at.form != noStamp {
		e.stamp = at
	}
	e.prefixed = true
	return e, true
}

func firstJSONField(object string, keys ...string) (string, bool) {
	for _, key := range keys {
		if value, ok := jsonField(object, key); ok {
			return value, true
		}
	}
	return "", false
}

// jsonField finds a string, a number or journalctl's array of bytes, at any depth, and also in an object
// that was cut short. A key cannot match within a string, where its quotes would be escaped.
// encoding/json's tokenizer would take 38 µs for each line of journalctl's, where all else takes 7.
func jsonField(object, quotedKey string) (string, bool) {
	var rest string
	for ok := false; !ok; object = rest {
		// The search leaves out the opening quote, because a common first byte makes it slow.
		i := strings.Index(object, quotedKey[1:])
		if i < 0 {
			return "", false
		}
		rest, ok = strings.CutPrefix(strings.TrimLeft(object[i+len(quotedKey)-1:], " "), ":")
		ok = ok && i > 0 && object[i-1] == '"'
	}
	return jsonValue(strings.TrimLeft(rest, " "))
}

// jsonValue decodes the value that text starts with. Only escapes and arrays need a decoder, which costs 2 µs each time.
func jsonValue(text string) (value string, ok bool) {
	switch {
	case strings.HasPrefix(text, `"`):
		if value, _, _ = strings.Cut(text[1:], `"`); !has(value, '\\') {
			return value, true
		}
		// The added quote closes a string that was cut short, perhaps within an escape.
		if last := strings.LastIndex(text, `\u`); last > max(0, len(text)-len(`\u0000`)) && !has(text[last:], '"') {
			text = text[:last]
		}
		err := json.NewDecoder(strings.NewReader(strings.TrimRight(text, `\`) + `"`)).Decode(&value)
		return value, err == nil
	case strings.HasPrefix(text, "["):
		var raw []byte
		err := json.NewDecoder(strings.NewReader(text)).Decode(&raw)
		return string(raw), err == nil
	default:
		end := strings.IndexAny(text, ",} ")
		return text[:max(end, 0)], end > 0 && isDigit(text[0])
	}
}
