package config

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// openQuote is the parser's complaint about a text that ends within quotes.
const openQuote = "found unexpected end of stream"

var (
	linePrefix = regexp.MustCompile(`^yaml: (?:line \d+: )?`)
	tabIndent  = regexp.MustCompile(`^ *\t`)
)

// syntaxError names the first line with which the text fails in that way. The
// parser's own number is missing for some faults, and is an earlier line's for others.
func syntaxError(path string, text []byte, err error) error {
	problem := linePrefix.ReplaceAllString(err.Error(), "")
	lines := slices.Collect(bytes.Lines(text))
	// A cut through a quote or a bracket fails too, but in another way.
	at, _ := slices.BinarySearchFunc(lineEnds(lines), problem, func(end int, problem string) int {
		if failure(text[:end]) == problem {
			return 1
		}
		return -1
	})
	at = min(at, len(lines)-1)
	switch {
	case strings.Contains(problem, "UTF-8"):
		at, problem = slices.IndexFunc(lines, func(line []byte) bool { return !utf8.Valid(line) }), "save the file as UTF-8"
	case tabIndent.Match(lines[at]):
		problem = "indent with spaces, not tabs"
	case strings.Contains(problem, "escape character"):
		problem += "; put a pattern in single quotes"
	case problem != openQuote:
		if opened := quoteOpenAt(lines, at); opened < at {
			at, problem = opened, "a quote is not closed"
		}
	}
	return fmt.Errorf("%s:%d: this is not valid YAML: %s", path, at+1, problem)
}

// quoteOpenAt gives the line that opens a quote which runs on into line at, or else at itself.
func quoteOpenAt(lines [][]byte, at int) int {
	for at > 0 && failure(slices.Concat(lines[:at]...)) == openQuote {
		at--
	}
	return at
}

func lineEnds(lines [][]byte) []int {
	ends, end := make([]int, len(lines)), 0
	for i, line := range lines {
		end += len(line)
		ends[i] = end
	}
	return ends
}

// failure is the parser's complaint about text, or "EOF".
func failure(text []byte) string {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		if err := decoder.Decode(new(yaml.Node)); err != nil {
			return linePrefix.ReplaceAllString(err.Error(), "")
		}
	}
}
