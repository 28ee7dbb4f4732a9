package savedlog

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// value is a part of a JSON or YAML document, or a row or a cell of a CSV file.
type value struct {
	kind valueKind
	// key is its name in the object that holds it.
	key, text string
	items     []value
}

type valueKind int

const (
	nullValue valueKind = iota
	stringValue
	// literalValue is a number or a boolean.
	literalValue
	listValue
	objectValue
)

const (
	// maxDepth is how deep documents may nest.
	maxDepth = 64
	// maxRecord bounds the memory of one record of a document. The document itself can be of any size.
	maxRecord = 16 << 20
)

// get returns an object's member, or null.
func (v value) get(key string) value {
	if i := slices.IndexFunc(v.items, func(item value) bool { return item.key == key }); i >= 0 {
		return v.items[i]
	}
	return value{}
}

// scalar also reads the two lists that stand for one: Elasticsearch's list of a single value, and journalctl's list of bytes.
func (v value) scalar() string {
	switch {
	case v.kind != listValue || len(v.items) == 0:
		return v.text
	case len(v.items) == 1 || v.items[0].kind != literalValue:
		return v.items[0].text
	}
	raw := make([]byte, len(v.items))
	for i, item := range v.items {
		b, err := strconv.ParseUint(item.text, 10, 8)
		if err != nil {
			return ""
		}
		raw[i] = byte(b)
	}
	return string(raw)
}

func (v value) writeJSON(out *strings.Builder) {
	switch v.kind {
	case nullValue:
		out.WriteString("null")
	case literalValue:
		out.WriteString(v.text)
	case stringValue:
		quoted, _ := json.Marshal(v.text) // A string cannot fail.
		out.Write(quoted)
	default:
		brackets := "[]"
		if v.kind == objectValue {
			brackets = "{}"
		}
		out.WriteByte(brackets[0])
		for i, item := range v.items {
			if i > 0 {
				out.WriteByte(',')
			}
			if v.kind == objectValue {
				value{kind: stringValue, text: item.key}.writeJSON(out)
				out.WriteByte(':')
			}
			item.writeJSON(out)
		}
		out.WriteByte(brackets[1])
	}
}
