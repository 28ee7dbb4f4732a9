package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// documents returns the root of each document.
func documents(text []byte) (roots []*yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content[0])
	}
}

// unclosedQuote is the parser's complaint about a text that ends within quotes.
const unclosedQuote = "found unexpected end of stream"

var parserPrefix = regexp.MustCompile(`^yaml: (?:line \d+: )?`)

// syntaxError blames the first line at which the text fails as the whole does.
// The parser gives no line for some errors, and an earlier line for others.
func syntaxError(text []byte) (_ line, cause string) {
	lines := slices.Collect(bytes.Lines(text))
	causeUpTo := func(n int) string {
		if _, err := documents(slices.Concat(lines[:n]...)); err != nil {
			return parserPrefix.ReplaceAllString(err.Error(), "")
		}
		return ""
	}
	cause = causeUpTo(len(lines))
	at := sort.Search(len(lines), func(n int) bool { return causeUpTo(n) == cause })
	switch {
	case !utf8.Valid(text):
		at = 1 + slices.IndexFunc(lines, func(line []byte) bool { return !utf8.Valid(line) })
		fallthrough
	case strings.Contains(cause, "control characters"):
		return line(at), "save the file as UTF-8"
	case bytes.HasPrefix(bytes.TrimLeft(lines[at-1], " "), []byte("\t")):
		return line(at), "indent with spaces, not tabs"
	case strings.Contains(cause, "escape character"):
		return line(at), cause + "; put a pattern in single quotes"
	}
	for causeUpTo(at-1) == unclosedQuote {
		at, cause = at-1, "a quote is not closed"
	}
	return line(at), cause
}
