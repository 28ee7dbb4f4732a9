package render

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// A Page collects text for people.
type Page struct {
	out    io.Writer
	colour bool
	wide   bool // No list is cut short.
	text   strings.Builder
}

// NewPage uses colour only if out is a terminal, and NO_COLOR is not set.
func NewPage(out io.Writer) *Page {
	return &Page{out: out, colour: IsTerminal(out) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// IsTerminal reports whether a person is watching w.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// A Tone is the colour of a line.
type Tone string

// The tones.
const (
	Plain   Tone = ""
	Strong  Tone = "1"
	Bad     Tone = "1;31"
	Good    Tone = "32"
	Careful Tone = "33"
)

// Line adds one line.
func (p *Page) Line(tone Tone, text string) { p.Step(tone, quote.Redact(text)) }

// Step adds one line of a step. It is only escaped, so that a command in it can be pasted. It must quote no error.
func (p *Page) Step(tone Tone, text string) {
	if text = quote.Escape(text); p.colour && tone != Plain {
		text = "\x1b[" + string(tone) + "m" + text + "\x1b[0m"
	}
	p.text.WriteString(text + "\n")
}

// Gap adds an empty line, unless the page is empty or ends in one.
func (p *Page) Gap() {
	if text := p.text.String(); text != "" && !strings.HasSuffix(text, "\n\n") {
		p.text.WriteString("\n")
	}
}

// List adds a heading and its items, or nothing if there are none.
func (p *Page) List(tone Tone, heading string, items []string) { p.list(tone, heading, items, p.Line) }

func (p *Page) list(tone Tone, heading string, items []string, add func(Tone, string)) {
	if len(items) == 0 {
		return
	}
	p.Gap()
	p.Line(tone, heading+":")
	for _, item := range items {
		add(Plain, "  - "+item)
	}
}

// A Row is one line of a table.
type Row struct {
	Tone  Tone
	Cells []string
}

// Table adds aligned rows under a header.
func (p *Page) Table(header []string, rows []Row) {
	rows = append([]Row{{Strong, header}}, rows...)
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row.Cells))
		for i, cell := range row.Cells {
			cells[i] = quote.Redact(cell)
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) // A Builder does not fail.
	}
	_ = columns.Flush()
	p.Gap()
	for i, line := range strings.Split(strings.TrimSuffix(aligned.String(), "\n"), "\n") {
		p.Step(rows[i].Tone, strings.TrimRight(line, " ")) // A cell is not the value of the one before.
	}
}

// Flush prints what has been added since the last Flush.
func (p *Page) Flush() error {
	_, err := io.WriteString(p.out, p.text.String())
	p.text.Reset()
	return err
}
