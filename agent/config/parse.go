package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// checker collects every mistake in a file.
type checker struct{ mistakes []located[string] }

func (c *checker) fail(at line, format string, args ...any) {
	c.mistakes = append(c.mistakes, located[string]{fmt.Sprintf(format, args...), at})
}

func parse(path string, text []byte) (Config, error) {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // It replaces what it cannot decode.
	var c checker
	config := c.config(c.decode(text))
	if len(c.mistakes) == 0 {
		return config, nil
	}
	slices.SortStableFunc(c.mistakes, func(a, b located[string]) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, mistake := range c.mistakes {
		errs = append(errs, fmt.Errorf("%s:%d: %s", path, mistake.line, mistake.value))
	}
	return Config{}, errors.Join(errs...)
}

// decode returns the values that have the right type, and reports the others.
func (c *checker) decode(text []byte) (f file) {
	roots, err := documents(text)
	if err != nil {
		at, cause := syntaxError(text)
		c.fail(at, "this is not valid YAML: %s", cause)
		return f
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	var seen bool
	for _, root := range roots {
		if seen && !isNull(root) {
			c.fail(line(root.Line), "a second document begins here; put all settings in one")
			break
		}
		seen = seen || !isNull(root)
		c.requireValues(root)
		var wrongTypes *yaml.TypeError
		if err := decoder.Decode(&f); errors.As(err, &wrongTypes) {
			for _, message := range wrongTypes.Errors {
				c.reword(message)
			}
		} else if err != nil {
			c.fail(line(root.Line), "%v", err)
		}
	}
	return f
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// sectionKey matches the keys that may have nothing under them. A reason is one, and starts with a capital.
var sectionKey = regexp.MustCompile(`^(?:probes|disable|reasons|logRules|[A-Z].*)$`)

// requireValues reports the keys and list items that have no value, which the decoder skips in silence.
func (c *checker) requireValues(node *yaml.Node) {
	for i, child := range node.Content {
		if isNull(child) && (node.Kind == yaml.SequenceNode || i%2 == 0 || !sectionKey.MatchString(node.Content[i-1].Value)) {
			c.fail(line(child.Line), "the value is missing")
		}
		c.requireValues(child)
	}
}

var decoderMessage = regexp.MustCompile(`(?s)^line (\d+): ((?:field (.*) not found in type|cannot unmarshal .* into) (.*)|.*)`)

// reword reports one of the decoder's messages without the names of Go's types.
func (c *checker) reword(message string) {
	m := decoderMessage.FindStringSubmatch(message)
	number, _ := strconv.Atoi(m[1])
	switch at, cause, key, goType := line(number), m[2], m[3], m[4]; {
	case strings.HasPrefix(cause, "field ") && goType != "":
		c.fail(at, "there is no key %q; %s", key, suggest(key, keysOf(goType)))
	case goType == "":
		c.fail(at, "%s", cause)
	case goType == "bool":
		c.fail(at, "write true or false here, without quotes")
	case strings.HasPrefix(goType, "[]"):
		c.fail(at, `give a list here: begin each item with "- "`)
	case strings.HasPrefix(goType, "map["), keysOf(goType) != nil:
		c.fail(at, `give "key: value" pairs here`)
	default:
		c.fail(at, "give one value here; put it in single quotes if it has brackets, braces or a colon")
	}
}
