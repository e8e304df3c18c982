package trace

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A row is a line's fields.
type row interface {
	names() []string
	// get returns "" for a field that the row lacks.
	get(name string) string
}

// A reader turns a line into a row. Its error is errBlank for a line that is neither a request nor a fault.
type reader func(line string) (row, error)

var errBlank = errors.New("blank line")

// A lineFormat is a kind of log in which each line is one request.
type lineFormat struct {
	name string
	key  string // the default, or empty to look for a usual name
	open func() reader
}

// lineFormats lists every format but CSV, which is known by its header. The one that fits
// most of a log's first lines is taken, and the earliest of equals.
var lineFormats = []lineFormat{
	{"a W3C log", "", openW3C},
	{"an Envoy log", "ip", text("Envoy's default", envoyLine)},
	{"an HAProxy log", "ip", text("HAProxy's", haproxyLine)},
	{"an AWS load balancer's log", "ip", text("the load balancer's", awsLine)},
	{"an AWS Network Load Balancer's log", "ip", text("the load balancer's", awsNetworkLine)},
	{"an access log", "ip", text("the common or combined", accessLine)},
	{"JSON Lines", "", openJSON},
}

// A format is how one log is read.
type format struct {
	name   string
	read   reader
	names  []string // of all the fields in its first lines
	fields Fields
	// dateField completes a time of day, and keyIsAddress says that the key may come with a port or as a list.
	dateField    string
	keyIsAddress bool
	// commaMayBeDecimal is set where a spreadsheet that writes 1,5 may have saved the file.
	commaMayBeDecimal bool
}

// newFormat chooses the fields from a sample of rows. It also returns how many of those have a time and a key.
func newFormat(name string, read reader, names []string, sample []row, want Fields) (f format, requests int, err error) {
	f = format{name: name, read: read, names: names}
	if f.fields, err = want.resolve(names, sample); err != nil {
		return f, 0, err
	}
	f.dateField, _ = find(names, "date", nil)
	f.keyIsAddress = isAddressName(f.fields.Key)
	for _, r := range sample {
		if r.get(f.fields.Time) != "" && (f.fields.Key == None || r.get(f.fields.Key) != "") {
			requests++
		}
	}
	return f, requests, nil
}

// headLines is how far into a file its format or its header must show.
const headLines = 1000

// detect finds the format from the content, since standard input has no name.
// It consumes a table's header, and the title above it.
func detect(in *lines, want Fields) (format, error) {
	head := in.head(headLines)
	first := slices.IndexFunc(head, func(line string) bool { return strings.TrimSpace(line) != "" })
	if first < 0 {
		return format{}, errors.New("the file is empty")
	}
	beginning := strings.TrimSpace(head[first])
	if beginning == "[" || strings.HasPrefix(beginning, "[{") {
		return format{}, errors.New("the file is one JSON array, not JSON Lines: pipe it through jq -c '.[]'")
	}
	best := bestFit(head, want)
	// A table's cells may hold whole lines of another format, so a header above those wins.
	var nearMiss error
	for i := range best.firstLine {
		f, err := tableFormat(in, i, want)
		if err == nil {
			in.skip(i + 1)
			return f, nil
		}
		if nearMiss == nil && !errors.Is(err, errNoHeader) {
			nearMiss = fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if best.lines > 0 {
		return best.format, best.err
	}
	return format{}, cmp.Or(nearMiss, fmt.Errorf("not an access log of nginx, Apache, Envoy, HAProxy or an AWS load balancer, a W3C log, JSON Lines, "+
		"or CSV with a header whose time and key columns have usual names or those of --time-field and --key-field; it begins %q", excerpt(beginning)))
}

// A fit says how well a format suits a log's first lines.
type fit struct {
	format
	err error // of choosing its fields
	// It can read so many lines, and finds a request in so many. firstLine is the index of the first that it can read.
	lines, requests, firstLine int
}

func bestFit(head []string, want Fields) fit {
	best := fit{firstLine: len(head)}
	// What a collector has wrapped in JSON is tried first, since the wrapping has a time and a host of its own.
	for _, wrapped := range []bool{true, false} {
		for _, candidate := range lineFormats {
			if f := candidate.fit(head, wrapped, want); cmp.Or(f.requests-best.requests, f.lines-best.lines) > 0 {
				best = f
			}
		}
	}
	return best
}

// colour matches the escapes with which docker compose and others colour their prefixes.
var colour = regexp.MustCompile("\x1b\\[[0-9;]*m")

func (l lineFormat) fit(head []string, wrapped bool, want Fields) (f fit) {
	open := func() reader {
		read := l.open()
		return func(line string) (row, error) {
			if wrapped {
				line = unwrap(line)
			}
			if strings.Contains(line, "\x1b") {
				line = colour.ReplaceAllString(line, "")
			}
			return read(line)
		}
	}
	var sample []row
	var names []string
	seen, read := map[string]bool{}, open()
	for i, line := range head {
		r, err := read(line)
		if err != nil {
			continue
		}
		if sample = append(sample, r); len(sample) == 1 {
			f.firstLine = i
		}
		for _, name := range r.names() {
			if !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
	}
	f.lines, want.Key = len(sample), cmp.Or(want.Key, l.key)
	f.format, f.requests, f.err = newFormat(l.name, open(), names, sample, want)
	return f
}

// columns is a row whose fields are known by their places.
type columns struct{ header, cells []string }

func (c columns) names() []string { return c.header }

func (c columns) get(name string) string {
	if i := slices.Index(c.header, name); i >= 0 && i < len(c.cells) {
		return c.cells[i]
	}
	return ""
}

// openW3C reads the extended log format of IIS and CloudFront. A #Fields line names the
// columns, and another may change them later in the file.
func openW3C() reader {
	var header []string
	return func(line string) (row, error) {
		if names, ok := strings.CutPrefix(line, "#Fields:"); ok {
			header = strings.Fields(names)
		}
		if strings.HasPrefix(line, "#") || strings.TrimSpace(line) == "" {
			return nil, errBlank
		}
		cells := strings.Split(line, "\t")
		if len(cells) == 1 {
			cells = words(nil, line)
		}
		if len(cells) != len(header) {
			return nil, fmt.Errorf("%d fields, but #Fields names %d", len(cells), len(header))
		}
		return columns{header, cells}, nil
	}
}
