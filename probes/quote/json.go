package quote

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
)

// RedactJSON redacts each string in the output of encoding/json or of a logger, and keeps the layout. Steps are only escaped.
func RedactJSON(document []byte) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	var field string
	for {
		start := bytes.IndexByte(document, '"')
		if start < 0 {
			return append(out.Bytes(), document...)
		}
		out.Write(document[:start])
		var text string
		decoder := json.NewDecoder(bytes.NewReader(document[start:]))
		err := decoder.Decode(&text)
		switch document = document[start+int(decoder.InputOffset()):]; {
		case err != nil:
			text, document = redacted, nil
		case bytes.HasPrefix(document, []byte(":")):
			field, text = text, Escape(text)
		case holdsSteps(field):
			text = Escape(text)
		default:
			text = Redact(text)
		}
		_ = encoder.Encode(text) // Neither a string nor a Buffer fails.
		out.Truncate(out.Len() - len("\n"))
	}
}

// holdsSteps knows the fields that have steps, by their names in JSON.
func holdsSteps(field string) bool {
	return strings.HasSuffix(field, "Steps") || field == "command" || field == "text" || field == "fencing" || field == "keepData"
}

// A JSONWriter passes each Write through RedactJSON. Each Write must hold whole values, as those of a json.Encoder and a logger do.
type JSONWriter struct{ To io.Writer }

func (w JSONWriter) Write(document []byte) (int, error) {
	if _, err := w.To.Write(RedactJSON(document)); err != nil {
		return 0, err
	}
	return len(document), nil
}
