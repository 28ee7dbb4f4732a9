package render

import (
	"io"
	"time"
)

// BeginAnswer goes before each answer of a watch. JSON needs nothing between its objects.
func BeginAnswer(out io.Writer, format Format, at time.Time, isFirst bool) error {
	switch format {
	case JSON:
		return nil
	case YAML:
		_, err := io.WriteString(out, yamlSeparator)
		return err
	default:
		page := NewPage(out)
		if !isFirst {
			page.Line(Plain, "")
		}
		page.Line(Strong, "--- "+at.UTC().Format(time.RFC3339))
		return page.Flush()
	}
}
