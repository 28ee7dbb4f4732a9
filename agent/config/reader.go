package config

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"
)

// reader takes typed values from YAML nodes, and collects every fault with its line.
type reader struct {
	path   string
	faults []error
}

func (r *reader) fail(node *yaml.Node, format string, args ...any) {
	r.faults = append(r.faults, fmt.Errorf("%s:%d: %s", r.path, node.Line, fmt.Sprintf(format, args...)))
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// pairs takes a key with nothing under it for an empty mapping.
func (r *reader) pairs(node *yaml.Node, what string) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if node.Kind != yaml.MappingNode {
			if !isNull(node) {
				r.fail(node, "%s must be made of \"key: value\" pairs", what)
			}
			return
		}
		lines := map[string]int{}
		for pair := range slices.Chunk(node.Content, 2) {
			key := resolve(pair[0])
			if line, repeated := lines[key.Value]; repeated {
				r.fail(key, "%s is already set on line %d", key.Value, line)
				continue
			}
			if lines[key.Value] = key.Line; !yield(key, resolve(pair[1])) {
				return
			}
		}
	}
}

// fields has, for each key that a mapping may have, what reads its value.
type fields map[string]func(*yaml.Node)

func (r *reader) fields(node *yaml.Node, what string, known fields) {
	for key, value := range r.pairs(node, what) {
		if read, ok := known[key.Value]; ok {
			read(value)
		} else {
			r.fail(key, "%s has no key %q; %s", what, key.Value, suggest(key.Value, slices.Sorted(maps.Keys(known))))
		}
	}
}

func (r *reader) items(node *yaml.Node, what string) (items []*yaml.Node) {
	if node.Kind != yaml.SequenceNode {
		if !isNull(node) {
			r.fail(node, "%s must be a list: begin each item with \"- \"", what)
		}
		return nil
	}
	for _, item := range node.Content {
		items = append(items, resolve(item))
	}
	return items
}

func (r *reader) text(node *yaml.Node) (text string, ok bool) {
	switch {
	case isNull(node):
		r.fail(node, "the value is missing")
	case node.Kind != yaml.ScalarNode:
		r.fail(node, "give one value here; put it in single quotes if it has brackets, braces or a colon")
	default:
		return node.Value, true
	}
	return "", false
}

func (r *reader) boolean(node *yaml.Node) (value bool) {
	if text, ok := r.text(node); ok && node.Decode(&value) != nil {
		r.fail(node, "%q is neither true nor false; write one of those, without quotes", text)
	}
	return value
}

func (r *reader) count(node *yaml.Node) int {
	text, ok := r.text(node)
	count, err := strconv.Atoi(text)
	if ok && (err != nil || count < 1) {
		r.fail(node, "%q is not a whole number from 1 up", text)
	}
	return count
}

// duration returns nil for a fault.
func (r *reader) duration(node *yaml.Node) *time.Duration {
	text, ok := r.text(node)
	if !ok {
		return nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		r.fail(node, "%q is not a length of time such as 30s, 5m or 1h30m", text)
		return nil
	}
	return &duration
}
