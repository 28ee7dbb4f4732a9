package savedlog

import (
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
)

var errTooDeep = errors.New("it is nested too deeply")

// jsonParser builds values from a stream of JSON. It hands over the items of lists as they end, and so never holds a whole export.
type jsonParser struct {
	decoder *json.Decoder
	// from is nil for JSON that is already in memory.
	from *recordLimit
	// take, unless it is nil, is offered each item of a list, with the object that holds the list. It reports whether that was a record.
	take          func(item value, holder *holder) bool
	size          int
	tokens, taken int
}

func newJSONParser(from io.Reader) *jsonParser {
	p := &jsonParser{decoder: json.NewDecoder(from)}
	p.decoder.UseNumber()
	return p
}

// parseJSON reads the value that text starts with.
func parseJSON(text string) (value, bool) {
	v, err := newJSONParser(strings.NewReader(text)).parse(0, nil, false)
	return v, err == nil
}

func (p *jsonParser) token() (json.Token, error) {
	if p.tokens++; p.from != nil {
		p.from.nextRecord()
	}
	return p.decoder.Token()
}

// parse reads one value. Its lists are offered to take only if they can hold records.
func (p *jsonParser) parse(depth int, holder *holder, hasRecords bool) (v value, err error) {
	token, err := p.token()
	switch token := token.(type) {
	case string:
		v = value{kind: stringValue, text: token}
	case json.Number:
		v = value{kind: literalValue, text: string(token)}
	case bool:
		v = value{kind: literalValue, text: strconv.FormatBool(token)}
	case json.Delim:
		switch {
		case depth == maxDepth:
			return v, errTooDeep
		case token == '{':
			v, err = p.parseObject(depth, hasRecords)
		default:
			v, err = p.parseList(depth, holder, hasRecords)
		}
		if err == nil {
			_, err = p.token()
		}
	}
	const overhead = 64
	if p.size += overhead + len(v.text); err == nil && p.size > maxRecord {
		err = errHugeRecord
	}
	return v, err
}

func (p *jsonParser) parseObject(depth int, hasRecords bool) (value, error) {
	v := value{kind: objectValue}
	for p.decoder.More() {
		token, err := p.token()
		if err != nil {
			return v, err
		}
		key, _ := token.(string) // The decoder allows no other.
		member, err := p.parse(depth+1, &holder{object: v}, hasRecords && !isPartOfObject(key))
		if err != nil {
			return v, err
		}
		member.key, p.size = key, p.size+len(key)
		v.items = append(v.items, member)
	}
	return v, nil
}

func (p *jsonParser) parseList(depth int, holder *holder, hasRecords bool) (value, error) {
	// A longer list is of no use, unless it is a message's bytes.
	const maxItems = 256
	v := value{kind: listValue}
	for p.decoder.More() {
		before := p.size
		item, err := p.parse(depth+1, holder, hasRecords)
		switch {
		case err != nil:
			return v, err
		case hasRecords && (item.kind >= listValue || depth == 0) && p.take(item, holder):
			p.size, p.taken = before, p.taken+1
		case len(v.items) < maxItems, item.kind == literalValue && len(v.items) < maxMessage:
			v.items = append(v.items, item)
		default:
			p.size = before
		}
	}
	return v, nil
}

// isPartOfObject is true of the parts of a Kubernetes object. Their lists, such as its conditions, have messages and are no logs.
func isPartOfObject(key string) bool { return key == "metadata" || key == "spec" || key == "status" }

// jsonSpace is what may stand before a document. A NUL is half of a character in UTF-16.
const jsonSpace = " \t\x00"

// readJSON reads the documents that start on the next line. If it reports false, that line is still to be read, as text.
func (s *inputState) readJSON() bool {
	if ahead := strings.TrimLeft(s.lines.unread, jsonSpace); ahead != "" && !has("{[\x1b", ahead[0]) {
		return false
	}
	line, isWhole := s.lines.peekLine()
	if !startsDocument(line, isWhole) {
		return false
	}
	// An error can quote a cloud's answer.
	mayBeQuoted := s.pending.known && !s.pending.fromJournal
	start := s.lines.mark()
	for isFirst := true; ; isFirst = false {
		p, err := s.readDocument(mayBeQuoted)
		isOneLine := s.lines.isWithin(start, len(line)+1)
		if err != nil && (p.taken > 0 || !isFirst || !isWhole || (p.tokens > 3 && (isOneLine || !mayBeQuoted))) {
			s.noteDamage("JSON", err)
		}
		if isFirst && isWhole && p.taken == 0 && (err != nil || isOneLine || mayBeQuoted) && s.lines.rewind(start) {
			return false
		}
		if p.taken == 0 {
			s.Lines++
		}
		if err != nil {
			s.lines.endLine()
			return true
		}
		unused, _ := io.Copy(io.Discard, p.decoder.Buffered()) // It is in memory.
		s.lines.giveBack(int(unused))
		if next := s.lines.skipAny(" \t,"); next != '{' && next != '[' {
			return true
		}
	}
}

func (s *inputState) readDocument(needsTime bool) (*jsonParser, error) {
	from := &recordLimit{from: s.lines}
	p := newJSONParser(from)
	p.from, p.take = from, func(item value, holder *holder) bool { return s.addRecord(item, holder, needsTime) }
	v, err := p.parse(0, nil, true)
	if err == nil && p.take(v, nil) {
		p.taken++
	}
	return p, err
}

func startsDocument(line string, isWhole bool) bool {
	start := strings.TrimSpace(normalize(line[:min(len(line), maxPrefix)]))
	if start == "" || !has("{[", start[0]) {
		return false
	}
	switch rest := strings.TrimLeft(start[1:], jsonSpace); {
	case rest == "":
		return true
	case start[0] == '[':
		return has(`{["`, rest[0])
	default:
		return rest[0] == '"' && (!isWhole || !isJSON(line) || shapeOf(line) == otherJSON)
	}
}

// A jsonShape says who wrote an object. The common ones are read without a parser, which takes five times as long.
type jsonShape int

const (
	otherJSON jsonShape = iota
	// programJSON is a line of the kubelet's or of a runtime's own.
	programJSON
	journalJSON
	dockerJSON
)

func shapeOf(object string) jsonShape {
	switch {
	case strings.HasPrefix(object, `{"ts":`):
		return programJSON
	case strings.HasPrefix(object, `{"__CURSOR"`):
		return journalJSON
	}
	var isJournal, hasMsg, wrapsLine, hasOthers bool
	scanObject(object, func(key string) {
		switch key {
		case "__CURSOR", "__REALTIME_TIMESTAMP":
			isJournal = true
		case "msg":
			hasMsg = true
		case "log":
			wrapsLine = true
		case "message", "line", "MESSAGE":
			wrapsLine, hasOthers = true, true
		case "stream", "time":
		default:
			hasOthers = true
		}
	})
	switch {
	case isJournal:
		return journalJSON
	case hasMsg && !wrapsLine:
		return programJSON
	case wrapsLine && !hasOthers:
		return dockerJSON
	default:
		return otherJSON
	}
}

// scanObject visits the keys of the object that text starts with, and returns its length. That is 0 if it was cut short.
func scanObject(text string, visit func(key string)) int {
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i + 1
			}
		case '"':
			start := i + 1
			for i = start; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if depth == 1 && i < len(text) && strings.HasPrefix(strings.TrimLeft(text[i+1:], " "), ":") {
				visit(text[start:i])
			}
		}
	}
	return 0
}
