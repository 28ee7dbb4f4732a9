package savedlog

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlInput is the state of a run of YAML documents. The library cannot stream a list, so each of its items is parsed by itself.
type yamlInput struct {
	active bool
	// part has the lines of a document, or of one item of its list of records.
	part []byte
	// inList is true within the list of records. dash is the column of its items' dashes, or -1 before the first.
	inList bool
	dash   int
}

// yamlKey returns the key that starts a line. Those of kubectl, gcloud and aws begin in lower case, unlike those of kubectl describe.
func yamlKey(line string) (key, rest string) {
	key, rest, ok := strings.Cut(line, ":")
	if !ok || !isName(key) || key[0] < 'a' || key[0] > 'z' || (rest != "" && rest[0] != ' ') {
		return "", ""
	}
	return key, strings.TrimSpace(rest)
}

func holdsRecords(key string) bool { return key == "items" || key == "events" || key == "entries" }

// startsYAML knows the first keys of an Event in either API, of a watch, and of an entry of Cloud Logging. All sort their keys.
func startsYAML(line string) bool {
	if line == "" || (line[0] != '-' && line[0] < 'a') {
		return false
	}
	key, rest := yamlKey(strings.TrimPrefix(line, "- "))
	switch key {
	case "apiVersion", "kind", "action", "insertId":
		return rest != "" && !has(rest, ' ')
	default:
		return line == "---" || (rest == "" && (holdsRecords(key) || key == "object" || key == "httpRequest"))
	}
}

// addYAML takes a line of a YAML document, and reports false for any other.
func (s *inputState) addYAML(line string) bool {
	y := &s.yaml
	if has(line, 0) {
		line = strings.ReplaceAll(line, "\x00", "")
	}
	if line = strings.TrimPrefix(line, "\ufeff"); !y.active {
		if !startsYAML(line) {
			return false
		}
		*y = yamlInput{active: true, part: y.part}
	}
	text := strings.TrimLeft(line, " ")
	indent, isItem := len(line)-len(text), strings.HasPrefix(text, "- ")
	if isItem && indent == 0 && len(y.part) == 0 && !y.inList {
		y.inList, y.dash = true, 0
	}
	switch key, rest := yamlKey(line); {
	case line == "---":
		s.endYAMLPart()
		y.inList = false
		return true
	case isItem && y.inList && (y.dash < 0 || indent == y.dash):
		s.endYAMLPart()
		y.dash = indent
	case holdsRecords(key) && rest == "":
		s.endYAMLPart()
		y.inList, y.dash = true, -1
		return true
	case key != "" && y.inList:
		s.endYAMLPart()
		y.inList = false
	case key == "" && indent == 0 && text != "" && !isItem && text[0] != '#':
		s.endYAML()
		return false
	}
	if len(y.part) <= maxRecord {
		y.part = append(append(y.part, line...), '\n')
	}
	return true
}

func (s *inputState) endYAML() {
	s.endYAMLPart()
	s.yaml.active = false
}

func (s *inputState) endYAMLPart() {
	if len(s.yaml.part) == 0 {
		return
	}
	text := strings.ToValidUTF8(string(s.yaml.part), "\ufffd")
	s.yaml.part = s.yaml.part[:0]
	var document yaml.Node
	err := errHugeRecord
	if len(text) <= maxRecord {
		err = yaml.Unmarshal([]byte(text), &document)
	}
	if err == nil && len(document.Content) == 1 {
		v := valueOfYAML(document.Content[0], 0)
		if v.kind == listValue && len(v.items) == 1 {
			v = v.items[0]
		}
		if v.kind != stringValue && s.addRecord(v, nil, false) {
			return
		}
	}
	if slices.ContainsFunc([]string{"involvedObject:", "regarding:", "insertId:", "eventTime:"}, func(key string) bool { return strings.Contains(text, key) }) {
		s.noteDamage("YAML", err)
	}
	// It may be a pod that someone pasted for the error in its status, or a rule in Markdown and some text.
	for line := range strings.Lines(text) {
		if s.isMember {
			s.Lines++
		} else {
			s.addText(strings.TrimSuffix(line, "\n"))
		}
	}
}

// valueOfYAML does not follow aliases, which could multiply a document's size.
func valueOfYAML(node *yaml.Node, depth int) (v value) {
	switch {
	case depth == maxDepth:
	case node.Kind == yaml.MappingNode:
		v.kind = objectValue
		for pair := range slices.Chunk(node.Content, 2) {
			member := valueOfYAML(pair[len(pair)-1], depth+1)
			member.key = pair[0].Value
			v.items = append(v.items, member)
		}
	case node.Kind == yaml.SequenceNode:
		v.kind = listValue
		for _, item := range node.Content {
			v.items = append(v.items, valueOfYAML(item, depth+1))
		}
	case node.Kind != yaml.ScalarNode, node.Tag == "!!null":
	case (node.Tag == "!!int" || node.Tag == "!!float" || node.Tag == "!!bool") && json.Valid([]byte(node.Value)):
		v.kind, v.text = literalValue, node.Value
	default:
		v.kind, v.text = stringValue, node.Value
	}
	return v
}
