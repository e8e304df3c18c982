package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine bounds the memory that one line takes. The rest of a longer one is dropped.
const maxLine = 1 << 20

// lines is a log's text, with the means to look ahead.
type lines struct {
	scanner  *bufio.Scanner
	ahead    []string
	number   int  // of the line that next returned last
	dropping bool // the scanner is within a line that was too long
}

func newLines(r io.Reader) (*lines, error) {
	buffered := bufio.NewReader(r)
	r = buffered
	// An error here comes again with the first read.
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		var err error
		if r, err = gzip.NewReader(r); err != nil {
			return nil, err
		}
	}
	l := &lines{scanner: bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
	l.scanner.Buffer(make([]byte, 64<<10), 2*maxLine)
	l.scanner.Split(l.split)
	return l, nil
}

// split ends lines at LF, CRLF or CR, and cuts them at maxLine.
func (l *lines) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	// A CR that ends the data may have its LF still to come.
	ended := end >= 0 && (data[end] == '\n' || end+1 < len(data) || atEOF)
	switch {
	case ended && bytes.HasPrefix(data[end:], []byte("\r\n")):
		advance = end + 2
	case ended:
		advance = end + 1
	case atEOF && len(data) > 0:
		advance, end = len(data), len(data)
	case len(data) > maxLine:
		advance, end = maxLine, maxLine
	default:
		return 0, nil, nil
	}
	rest := l.dropping
	l.dropping = !ended
	if !rest {
		return advance, data[:min(end, maxLine)], nil
	}
	// The scanner would take a step without a line for the end, once the input has ended.
	more, line, err := l.split(data[advance:], atEOF)
	return advance + more, line, err
}

// peek returns the line that is i lines after the next one.
func (l *lines) peek(i int) (string, bool) {
	for len(l.ahead) <= i {
		if !l.scanner.Scan() {
			return "", false
		}
		l.ahead = append(l.ahead, l.scanner.Text())
	}
	return l.ahead[i], true
}

// head returns the next n lines, or as many as there are, without passing over them.
func (l *lines) head(n int) []string {
	l.peek(n - 1)
	return l.ahead[:min(n, len(l.ahead))]
}

func (l *lines) next() (string, bool) {
	line, ok := l.peek(0)
	if ok {
		l.skip(1)
	}
	return line, ok
}

// skip passes over n lines that have been peeked at.
func (l *lines) skip(n int) {
	l.ahead = l.ahead[n:]
	l.number += n
}
