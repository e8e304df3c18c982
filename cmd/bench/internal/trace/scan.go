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

	Warnings []string // sentences, where the key or the time looks wrong

	first, last, previous time.Duration
	names                 []string // of the log's fields
	// So many requests have a key of "-", and so many a time before and after that of the line above.
	dashes, backward, forward int64
	numericTimes, unitGuessed bool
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
	s := Summary{Format: f.name, Fields: f.fields, WholeSeconds: true, names: f.names}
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
	s.numericTimes, s.unitGuessed = times.sawNumber, times.unit == 0
	return s, cmp.Or(s.check(), times.check(s.first, s.last))
}

func (s *Summary) count(a traffic.Arrival) {
	at := a.At
	s.Tokens += int64(a.N)
	if s.Requests++; s.Requests == 1 {
		s.first, s.last, s.previous = at, at, at
	}
	if at < s.previous {
		s.backward++
	} else if at > s.previous {
		s.forward++
	}
	if s.previous = at; a.Key == "-" {
		s.dashes++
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
	r, err := f.read(line)
	if err != nil {
		return a, err
	}
	if f.fields.Key != None {
		if a.Key = r.get(f.fields.Key); f.keyIsAddress {
			a.Key = clientAddress(a.Key)
		}
		// The key is copied so that it does not keep its whole line in memory.
		if a.Key = strings.Clone(a.Key); a.Key == "" {
			return a, fmt.Errorf("no %s", f.fields.Key)
		} else if len(a.Key) > maxKey {
			return a, fmt.Errorf("the %s is over 1 KiB", f.fields.Key)
		}
	}
	when := r.get(f.fields.Time)
	if colon := strings.IndexByte(when, ':'); f.dateField != "" && (colon == 1 || colon == 2) {
		when = r.get(f.dateField) + " " + when
	}
	if a.At, err = times.parse(when); err != nil {
		return a, fmt.Errorf("%s %q %w", f.fields.Time, excerpt(when), err)
	}
	if f.fields.Cost != None {
		cost := r.get(f.fields.Cost)
		if a.N, err = parseCost(cost, f.commaMayBeDecimal); err != nil {
			return a, fmt.Errorf("%s %q %w", f.fields.Cost, excerpt(cost), err)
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
