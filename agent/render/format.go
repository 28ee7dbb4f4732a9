package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Format is the value of --output.
type Format string

// The formats. Wide is Text with no list cut short, and with more detail. Only nodesleuth reasons has the last two.
const (
	Text     Format = "text"
	Wide     Format = "wide"
	JSON     Format = "json"
	YAML     Format = "yaml"
	Table    Format = "table"
	Markdown Format = "markdown"
)

// AddFlag gives cmd the flag --output.
func (f *Format) AddFlag(cmd *cobra.Command) {
	*f = Text
	cmd.Flags().VarP(f, "output", "o", "text, wide, json or yaml")
	// It fails only for a flag that is missing or has a function already.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(
		[]string{string(Text), string(Wide), string(JSON), string(YAML)}, cobra.ShellCompDirectiveNoFileComp))
}

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if *f = Format(value); !slices.Contains([]Format{Text, Wide, JSON, YAML}, *f) {
		return errors.New("use text, wide, json or yaml")
	}
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*Format) Type() string { return "format" }

// IsData reports whether the format is for programs, and so for WriteData.
func (f *Format) IsData() bool { return *f == JSON || *f == YAML }

// NewPage returns a page for text in this format.
func (f *Format) NewPage(out io.Writer) *Page {
	page := NewPage(out)
	page.wide = *f == Wide
	return page
}

// write prints an answer as data, or as the text that describe adds to a page.
func write[Answer any](out io.Writer, format Format, answer Answer, describe func(*Page, Answer)) error {
	if format.IsData() {
		return WriteData(out, format, answer)
	}
	page := format.NewPage(out)
	describe(page, answer)
	return page.Flush()
}

// WriteData prints one object as YAML if that is the format, and otherwise as JSON. Both have the same fields and redaction.
func WriteData[T any](w io.Writer, format Format, object T) error {
	if format != YAML {
		return WriteJSON(w, object)
	}
	var redacted bytes.Buffer
	if err := WriteJSON(&redacted, object); err != nil {
		return err
	}
	document, err := yaml.JSONToYAML(redacted.Bytes())
	if err == nil {
		_, err = w.Write(document)
	}
	return err
}

// WriteJSON prints one indented object.
func WriteJSON[T any](w io.Writer, object T) error {
	encoder := json.NewEncoder(quote.JSONWriter{To: w})
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(object)
}

// yamlSeparator begins a document in a stream.
const yamlSeparator = "---\n"
