package golden

import (
	"fmt"
	"html"
	"os"
	"strings"
	"testing"
)

const (
	picturePath = "../../docs/pods.svg"
	// A terminal of that many columns, with cells of that many pixels.
	columns, cellWidth, cellHeight, margin = 108, 8.4, 19, 16
)

// The README's picture is the start of a real answer, so it changes when the plugin's words do.
func TestThePictureIsCurrent(t *testing.T) {
	s := &scene{t: t, dir: "testdata/pods-across-nodes"}
	s.replayPlugin()
	_, answer, _ := strings.Cut(s.out.String(), "======== kubectl sleuth pods\n")
	// The count, the table, and the first finding with its safe and its risky steps.
	paragraphs := strings.SplitAfterN(answer, "\n\n", 6)
	if len(paragraphs) < 6 {
		t.Fatalf("the scene says only:\n%s", s.out.String())
	}
	picture := draw("$ kubectl sleuth pods\n" + strings.Join(paragraphs[:5], "") + "...")
	if *update {
		s.must(os.WriteFile(picturePath, []byte(picture), 0o644))
	}
	if saved, err := os.ReadFile(picturePath); err != nil || string(saved) != picture {
		t.Errorf("%s is out of date; run go test ./deploy/golden -update (%v)", picturePath, err)
	}
}

// draw gives the text as a terminal shows it, except that lines break between words.
func draw(text string) string {
	var rows strings.Builder
	y := margin
	for line := range strings.SplitSeq(text, "\n") {
		for _, row := range wrap(line) {
			y += cellHeight
			fmt.Fprintf(&rows, "<text x=\"%d\" y=\"%d\"%s>%s</text>\n", margin, y-5, styleOf(line), html.EscapeString(row))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %d" xml:space="preserve" style="white-space:pre" font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="13.9" fill="#d8dee9">
<rect width="100%%" height="100%%" rx="8" fill="#1c2128"/>
%s</svg>
`, columns*cellWidth+2*margin, y+margin, rows.String())
}

func wrap(line string) (rows []string) {
	for len(line) > columns {
		space := strings.LastIndexByte(line[:columns], ' ')
		rows, line = append(rows, line[:space]), "    "+line[space+1:]
	}
	return append(rows, line)
}

func styleOf(line string) string {
	switch first, _, _ := strings.Cut(line, " "); {
	case first == "$", first == "REASON":
		return ` font-weight="bold"`
	case first == "Safe":
		return ` fill="#7ee787"`
	case first == "Risky":
		return ` fill="#e3b341"`
	case strings.HasSuffix(first, ":"):
		return ` fill="#ff7b72" font-weight="bold"`
	default:
		return ""
	}
}
