package trace

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
)

var errNoHeader = errors.New("not a header")

// tableFormat returns the format of the CSV file whose header is the line that
// in.peek(i) returns. The error is errNoHeader if the line is nothing like one.
func tableFormat(in *lines, i int, want Fields) (format, error) {
	header, _ := in.peek(i)
	header = strings.Trim(header, " ")
	t := &table{in: in, header: header, buffer: bufio.NewReader(nil), separator: ','}
	var names []string
	for _, separator := range ",;\t|" {
		if cells, err := t.cells(header, separator); err == nil && len(cells) > len(names) {
			names, t.separator = cells, separator
		}
	}
	// A line such as "Date,2024-03-05" above the table is not its header.
	if len(names) == 0 || slices.ContainsFunc(names, dateLike) {
		return format{}, errNoHeader
	}
	// Most lines are turned away by their names, before any rows are read for them.
	if fields, err := want.resolve(names, nil); err != nil {
		if fields.Time == "" && (fields.Key == "" || fields.Key == None) {
			err = errNoHeader
		}
		return format{}, err
	}
	t.names = names
	var sample []row
	for _, line := range in.head(i + headLines)[i+1:] {
		if cells, err := t.cells(line, t.separator); err == nil {
			sample = append(sample, columns{names, cells})
		}
	}
	f, _, err := newFormat("CSV", t.read, names, sample, want)
	f.commaMayBeDecimal = t.separator != ','
	return f, err
}

func dateLike(cell string) bool {
	return len(cell) >= len("1/2/24") && strings.Trim(cell, "0123456789-/.:+ TZ") == ""
}

// A table reads CSV a row at a time, so that a stray quote spoils one line and
// not the rest of the file.
type table struct {
	in        *lines
	header    string
	separator rune
	names     []string
	buffer    *bufio.Reader // spares each csv.Reader one of its own
}

func (t *table) read(line string) (row, error) {
	// Files that were joined end to end repeat their header.
	if line == t.header {
		return nil, errBlank
	}
	cells, err := t.row(line)
	if err != nil {
		return nil, err
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	if len(cells) == 0 {
		return nil, errBlank
	}
	if len(cells) > len(t.names) {
		return nil, fmt.Errorf("%d fields, but the header has %d", len(cells), len(t.names))
	}
	return columns{t.names, cells}, nil
}

// maxRowLines is how many line breaks the quoted cells of a row may hold.
const maxRowLines = 200

// row returns the cells of the row that starts with line, and consumes its other lines.
func (t *table) row(line string) ([]string, error) {
	row, err := t.cells(line, t.separator)
	if !errors.Is(err, csv.ErrQuote) {
		return row, err
	}
	parts := []string{line}
	for quotes := strings.Count(line, `"`); quotes%2 == 1 && len(parts) <= maxRowLines; {
		more, ok := t.in.peek(len(parts) - 1)
		if !ok {
			break
		}
		parts = append(parts, more)
		if quotes += strings.Count(more, `"`); quotes%2 == 0 {
			if row, err := t.cells(strings.Join(parts, "\n"), t.separator); err == nil {
				t.in.skip(len(parts) - 1)
				return row, nil
			}
		}
	}
	return nil, errors.New("a quote is not closed where its field ends")
}

func (t *table) cells(text string, separator rune) ([]string, error) {
	read := func(lazyQuotes bool) ([]string, error) {
		t.buffer.Reset(strings.NewReader(text))
		r := csv.NewReader(t.buffer)
		r.Comma, r.LazyQuotes = separator, lazyQuotes
		r.TrimLeadingSpace = separator != '\t' // it would swallow the tab of an empty cell
		return r.Read()
	}
	cells, err := read(false)
	if errors.Is(err, csv.ErrBareQuote) {
		cells, err = read(true)
	}
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells, err
}
