package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

// maxKey is the limiter's own bound on a key, in bytes.
const maxKey = 1024

// A Summary says what a log held and how it was understood.
type Summary struct {
	Format       string
	Fields       Fields // those read, as the log spells them, or None
	Requests     int64
	Tokens       int64 // the sum of their costs
	Free         int64 // lines with a cost of 0, which a limiter never sees
	BadLines     int64
	FirstBad     *BadLine // nil if there is none
	WholeSeconds bool     // no time had a fraction, so the requests were spread

	first, last time.Duration
}

// A BadLine is a line that holds no request.
type BadLine struct {
	Number int    `json:"line"`
	Reason string `json:"reason"`
	Text   string `json:"text"` // its beginning
}

func (b *BadLine) Error() string { return fmt.Sprintf("line %d: %s: %q", b.Number, b.Reason, b.Text) }

// An ambiguity is a value with two readings. It stops the scan, because leaving
// out just those lines would bias the result.
type ambiguity struct{ error }

// A record is a request as the log spells it.
type record struct{ time, key, cost string }

// errBlank marks a line that is neither a request nor a fault.
var errBlank = errors.New("blank line")

// A format splits the lines of one kind of log.
type format struct {
	name   string
	fields Fields
	// commaMayBeDecimal is set where a spreadsheet that writes 1,5 may have saved the file.
	commaMayBeDecimal bool
	split             func(line string) (record, error)
}

// scan passes each request in the log to add, with its time as logged.
func scan(ctx context.Context, r io.Reader, options Options, add func(traffic.Arrival) error) (Summary, error) {
	in, err := newLines(r)
	if err != nil {
		return Summary{}, err
	}
	f, err := detect(in, options.Fields)
	if err != nil {
		return Summary{}, cmp.Or(in.scanner.Err(), err)
	}
	times, err := newClock(options.TimeFormat, f)
	if err != nil {
		return Summary{}, err
	}
	s := Summary{Format: f.name, Fields: f.fields, WholeSeconds: true}
	for line, ok := in.next(); ok; line, ok = in.next() {
		number := in.number
		a, err := f.parse(line, times)
		switch {
		case err == nil && a.N == 0:
			s.Free++
		case err == nil:
			s.count(a)
			if err := add(a); err != nil {
				return s, err
			}
		case errors.As(err, new(ambiguity)):
			return s, fmt.Errorf("line %d: %w", number, err)
		case !errors.Is(err, errBlank):
			if s.BadLines++; s.FirstBad == nil {
				s.FirstBad = &BadLine{Number: number, Reason: err.Error(), Text: excerpt(line)}
			}
		}
		if err := ctx.Err(); err != nil {
			return s, err
		}
	}
	if err := in.scanner.Err(); err != nil {
		return s, fmt.Errorf("after line %d: %w", in.number, err)
	}
	return s, cmp.Or(s.check(), times.check(s.first, s.last))
}

func (s *Summary) count(a traffic.Arrival) {
	at := a.At
	s.Tokens += int64(a.N)
	if s.Requests++; s.Requests == 1 {
		s.first, s.last = at, at
	}
	s.first, s.last = min(s.first, at), max(s.last, at)
	s.WholeSeconds = s.WholeSeconds && at%time.Second == 0
}

func (s *Summary) check() error {
	switch good := s.Requests + s.Free; {
	case s.BadLines > good:
		return fmt.Errorf("%d of %d lines are unreadable as %s; the first is %w", s.BadLines, s.BadLines+good, s.Format, s.FirstBad)
	case s.Requests == 0 && s.Free > 0:
		return fmt.Errorf("every request has a %s of 0", s.Fields.Cost)
	case s.Requests == 0:
		return errors.New("the file has a header but no requests")
	}
	return nil
}

// everyKey is the key of all requests when the key field is None.
const everyKey = "(all)"

func (f format) parse(line string, times *clock) (traffic.Arrival, error) {
	a := traffic.Arrival{Key: everyKey, N: 1}
	if len(line) >= maxLine {
		return a, errors.New("the line is over 1 MiB")
	}
	if line = strings.Trim(line, " \x00"); strings.TrimSpace(line) == "" {
		return a, errBlank
	}
	r, err := f.split(line)
	if err != nil {
		return a, err
	}
	if f.fields.Key != None {
		// The key is copied so that it does not keep its whole line in memory.
		if a.Key = strings.Clone(r.key); a.Key == "" {
			return a, fmt.Errorf("no %s", f.fields.Key)
		} else if len(a.Key) > maxKey {
			return a, fmt.Errorf("the %s is over 1 KiB", f.fields.Key)
		}
	}
	if a.At, err = times.parse(r.time); err != nil {
		return a, fmt.Errorf("%s %q %w", f.fields.Time, excerpt(r.time), err)
	}
	if f.fields.Cost != None {
		if a.N, err = parseCost(r.cost, f.commaMayBeDecimal); err != nil {
			return a, fmt.Errorf("%s %q %w", f.fields.Cost, excerpt(r.cost), err)
		}
	}
	return a, nil
}

func excerpt(text string) string {
	const most = 120
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// headLines is how far into a file its format or its header must show.
const headLines = 1000

// detect finds the format from the content, since standard input has no name.
// It consumes a table's header, and the title above it.
func detect(in *lines, want Fields) (format, error) {
	var first string
	var nearMiss error
	for i := range headLines {
		line, ok := in.peek(i)
		if !ok {
			break
		}
		line = strings.TrimSpace(line)
		if first == "" {
			if first = line; line == "[" || strings.HasPrefix(line, "[{") {
				return format{}, errors.New("the file is one JSON array, not JSON Lines: pipe it through jq -c '.[]'")
			}
		}
		if _, err := parseObject(line); err == nil {
			return jsonFormat(in, want)
		}
		if _, err := parseAccessLine(line); err == nil {
			return accessFormat(want)
		}
		f, err := tableFormat(in, i, want)
		if err == nil {
			in.skip(i + 1)
			return f, nil
		}
		if nearMiss == nil && !errors.Is(err, errNoHeader) {
			nearMiss = fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if first == "" {
		return format{}, errors.New("the file is empty")
	}
	return format{}, cmp.Or(nearMiss, fmt.Errorf(
		"not an access log, JSON Lines, or CSV with a header whose time and key columns have usual names or those of --time-field and --key-field; it begins %q",
		excerpt(first)))
}
