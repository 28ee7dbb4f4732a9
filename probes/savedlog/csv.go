package savedlog

import (
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
)

// maxTitleLines is how many lines may come above a table's header, such as a title and Excel's "sep=;".
const maxTitleLines = 12

// csvLayout describes a CSV file.
type csvLayout struct {
	separator rune
	// columns are the header's cells. If the file has no header, they are guessed from its first row.
	columns   []string
	hasHeader bool
}

func (l csvLayout) newReader(from io.Reader) *csv.Reader {
	r := csv.NewReader(from)
	r.Comma, r.LazyQuotes, r.FieldsPerRecord = l.separator, true, -1
	return r
}

// csvLayoutOf reports whether the line is the header of a log's or of Events' table, or the first row of a log's.
func csvLayoutOf(line string) (csvLayout, bool) {
	for _, separator := range ",;\t" {
		if !strings.ContainsRune(line, separator) {
			continue
		}
		layout := csvLayout{separator: separator}
		cells, err := layout.newReader(strings.NewReader(line)).Read()
		if err != nil {
			continue
		}
		// An old kubectl pads its columns with as many tabs as they need.
		if isHeader(cells) && !strings.Contains(line, "\t\t") {
			layout.columns, layout.hasHeader = cells, true
			return layout, true
		}
		// Unquoted cells between tabs are read as a line with a prefix.
		if layout.columns = guessColumns(cells); layout.columns != nil && (separator != '\t' || strings.Contains(line, "\t\"")) {
			return layout, true
		}
	}
	return csvLayout{}, false
}

func isHeader(cells []string) bool {
	var hasMessage bool
	var known int
	for _, cell := range cells {
		if len(cell) > maxPrefix || strings.Contains(cell, `"`) {
			return false
		}
		role, _ := roleOf(extendPath(nil, cell))
		if hasMessage = hasMessage || role == messageRole || role == msgRole || cell == "_source"; role != noRole || cell == "_source" {
			known++
		}
	}
	return hasMessage && (known > 1 || !slices.ContainsFunc(cells, func(cell string) bool { return has(cell, ' ') }))
}

// guessColumns returns nil unless the row is a time and a log's line, among other cells.
func guessColumns(cells []string) []string {
	when := slices.IndexFunc(cells, func(cell string) bool { return !has(cell, ']') && len(cell) < 40 && exportStamp(cell).form != noStamp })
	message := slices.IndexFunc(cells, func(cell string) bool { return isKlog(cell) || isJSON(cell) || isLogrus(cell) })
	if when < 0 || message < 0 {
		return nil
	}
	columns := make([]string, len(cells))
	columns[when], columns[message] = "time", "message"
	return columns
}

// readCSV reads the rest of the input, if a table starts on the next line.
func (s *inputState) readCSV() bool {
	if s.Lines >= maxTitleLines {
		return false
	}
	line, _ := s.lines.peekLine()
	layout, ok := csvLayoutOf(strings.TrimSpace(normalize(line)))
	if !ok {
		return false
	}
	if layout.hasHeader {
		s.lines.next()
		s.Lines++
	}
	from := &recordLimit{from: s.lines}
	for rows := layout.newReader(from); ; from.nextRecord() {
		cells, err := rows.Read()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				s.noteDamage("CSV", err)
				s.lines.endLine()
			}
			return true
		}
		s.addRow(layout, cells)
	}
}

func (s *inputState) addRow(layout csvLayout, cells []string) {
	separator := string(layout.separator)
	// A message in the last column may not have been quoted.
	if last := len(layout.columns) - 1; len(cells) > last+1 {
		if role, _ := roleOf(extendPath(nil, layout.columns[last])); role == messageRole {
			cells = append(cells[:last], strings.TrimRight(strings.Join(cells[last:], separator), separator))
		}
	}
	row := value{kind: objectValue}
	for i, cell := range cells[:min(len(cells), len(layout.columns))] {
		item := value{kind: stringValue, text: cell}
		// Grafana puts the labels in one cell, and Kibana the whole document.
		if isJSON(cell) && len(extendPath(nil, layout.columns[i]+".")) == 0 {
			if role, _ := roleOf(extendPath(nil, layout.columns[i])); role != messageRole {
				item, _ = parseJSON(cell)
			}
		}
		item.key = layout.columns[i]
		row.items = append(row.items, item)
	}
	if slices.Equal(cells, layout.columns) || s.addRecord(row, nil, false) {
		return
	}
	// It is a total, the rest of a cell that a browser has broken into lines, or what was pasted below the table.
	for line := range strings.Lines(strings.TrimRight(strings.Join(cells, separator), separator)) {
		s.addText(strings.TrimSuffix(line, "\n"))
	}
}

// withoutCellQuotes undoes the quoting of a line that a spreadsheet has saved as its only column.
func withoutCellQuotes(line string) string {
	if !strings.HasPrefix(line, `"`) {
		return line
	}
	inner, ok := strings.CutSuffix(strings.TrimRight(line[1:], ",;\t"), `"`)
	if !ok || !strings.Contains(inner, `""`) || has(strings.ReplaceAll(inner, `""`, ""), '"') {
		return line
	}
	return strings.ReplaceAll(inner, `""`, `"`)
}
