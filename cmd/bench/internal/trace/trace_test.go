package trace

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/tokenlease/tokenlease/internal/traffic"
)

func read(tb testing.TB, log string, options Options) (*Trace, error) {
	tb.Helper()
	options.Nodes, options.Speed = cmp.Or(options.Nodes, 1), cmp.Or(options.Speed, 1)
	trace, err := Read(tb.Context(), strings.NewReader(log), options)
	if err == nil {
		tb.Cleanup(trace.Close)
	}
	return trace, err
}

func mustRead(t *testing.T, log string, options Options) *Trace {
	t.Helper()
	trace, err := read(t, log, options)
	require.NoError(t, err)
	return trace
}

// story tells a trace as "time key cost" for each request.
func story(trace *Trace) string {
	var parts []string
	for a := range trace.ByTime() {
		parts = append(parts, fmt.Sprint(a.At, " ", a.Key, " ", a.N))
	}
	return strings.Join(parts, ", ")
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

const clean = "time,key,cost\n0,a,1200\n1.5,b,3\n"

func spellings() map[string]string {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	return map[string]string{
		"clean":              clean,
		"gzip":               gzipped(clean),
		"joined gzip files":  gzipped("time,key,cost\n0,a,1200\n") + gzipped("time,key,cost\n1.5,b,3\n"),
		"byte-order mark":    "\ufeff" + clean,
		"UTF-16":             utf16,
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                 strings.ReplaceAll(clean, "\n", "\r"),
		"newest first":       "time,key,cost\n1.5,b,3\n0,a,1200",
		"empty rows":         "\n \ntime,key,cost\n\n0,a,1200\n  \n1.5,b,3\n,,\n\"\",\"\"\n",
		"title":              "Requests, by time\nDate,2024-03-05\nsep=,\n\n" + clean,
		"other names":        "Total Tokens , Client-ID,note,@Timestamp\n1200, a ,,0\n3.0, \"b\",5\" disk,1.5,\n",
		"tabs":               "note\ttime\tkey\tcost\n\t0\ta\t1200\n\t1.5\tb\t3\n",
		"decimal comma":      "time;key;cost\n1.000,0;a;1\u00a0200\n1001,5;b;3\n",
		"thousands":          "time,key,cost\n\"1,000\",a,\"1,200\"\n\"1,001.5\",b,3e0\n",
		"break in a cell":    "time,note,key,cost\n0,\"x\n\"\"y\"\"\n\nz\",a,1200\n1.5,,b,3\n",
		"unit in the name":   "time (ms),key,cost [tokens]\n0,a,1200\n1500,b,3\n",
		"date in own column": "date,time,key,cost\n2024-03-05,23:59:59,a,1200\n2024-03-06,0:00:00.5,b,3\n",
		"JSON Lines":         `{"ts":10,"user":"a","cost":1200}` + "\n" + `{"cost":"3","ts":"11.5","user":"\u0062"}`,
		"nested JSON": `{"ts":10,"request":{"client_ip":"a"},"total":{"tokens":1200}}` + "\n" +
			`{"ts":11.5,"request.client_ip":"b","total":{"tokens":3}}`,
	}
}

func TestSpellingsOfOneLog(t *testing.T) {
	for name, log := range spellings() {
		t.Run(name, func(t *testing.T) {
			trace := mustRead(t, log, Options{})
			assert.Equal(t, "0s a 1200, 1.5s b 3", story(trace))
			assert.Nil(t, trace.FirstBad)
			assert.EqualValues(t, 2, trace.Keys)
			assert.EqualValues(t, 1203, trace.Tokens)
			assert.Equal(t, 1500*time.Millisecond, trace.Duration)
		})
	}
}

func TestSpellingsOfOneTime(t *testing.T) {
	want := time.Date(2024, time.March, 15, 13, 4, 5, 250e6, time.UTC).Sub(time.Unix(0, 0))
	for text, timeFormat := range map[string]string{
		"2024-03-15T13:04:05.25Z":              "",
		"2024-03-15t13:04:05.25z":              "",
		"2024-03-15 13:04:05,250":              "",
		"2024-03-15T18:34:05.25+05:30":         "",
		"2024-03-15 09:04:05.25-04":            "",
		"2024-03-15 14:04:05.25 +0100 CET":     "",
		"2024/03/15 13:04:05.25 UTC":           "",
		"15/Mar/2024:06:04:05.25 -0700":        "",
		"15.03.2024, 13:04:05.25":              "",
		"15/03/2024 13:04:05.25":               "",
		"3/15/2024 1:04:05.25 pm":              "",
		"15 MAR 2024 13:04:05.25":              "",
		"Fri, 15 Mar 2024 13:04:05.25 GMT":     "",
		"March 15, 2024 1:04:05.25 PM":         "",
		"1710507845.25":                        "",
		"1710507845250":                        "",
		"1710507845250000":                     "",
		"1710507845250000000":                  "",
		"1.71050784525e12":                     "ms",
		"19797.5445052083":                     "days",
		"20240315130405.25":                    "20060102150405",
		"Fri Mar 15 13:04:05.25 +0000 of 2024": "Mon Jan 2 15:04:05 -0700 of 2006",
	} {
		c, err := newClock(timeFormat, format{})
		require.NoError(t, err)
		got, err := c.parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

const accessLog = `192.0.2.1 - - [05/Mar/2024:10:00:00 +0000] "GET /a?q=1 HTTP/1.1" 200 12
2001:db8::1 - bob [05/Mar/2024:11:00:01 +0100] "POST /b\"c HTTP/2.0" 429 - "-" "curl [8] \"x\"" 0.003
example.com:443 192.0.2.2 - - [05/Mar/2024:10:00:02 +0000] "GET /a HTTP/1.1" 200 7 "https://example.com/" "curl"
192.0.2.3, 198.51.100.1 - - [05/Mar/2024:10:00:03 +0000] "GET /a HTTP/1.1" 200 1 "-" "curl"
`

func TestAccessLogFields(t *testing.T) {
	for fields, want := range map[Fields]string{
		{}:                           "0s 192.0.2.1 1, 1s 2001:db8::1 1, 2s 192.0.2.2 1, 3s 192.0.2.3 1",
		{Key: "User"}:                "0s - 1, 1s bob 1, 2s - 1, 3s - 1",
		{Key: "path"}:                `0s /a 1, 1s /b\"c 1, 2s /a 1, 3s /a 1`,
		{Key: "none", Cost: "bytes"}: "0s (all) 12, 2s (all) 7, 3s (all) 1",
	} {
		trace := mustRead(t, accessLog, Options{Fields: fields})
		assert.Equal(t, want, story(trace))
		assert.EqualValues(t, 4, trace.Requests+trace.Free)
	}
}

func TestChosenFieldsBeatTheUsualOnes(t *testing.T) {
	log := "time,when,key,org,cost,n\n0.1,5,a,007,9,2\n0.2,7,a,7,9,3\n"
	trace := mustRead(t, log, Options{Fields: Fields{Time: "WHEN", Key: "org", Cost: "n"}})
	assert.Equal(t, "0s 007 2, 2s 7 3", story(trace))
	assert.Equal(t, Fields{Time: "when", Key: "org", Cost: "n"}, trace.Fields)

	trace = mustRead(t, log, Options{Fields: Fields{Key: None, Cost: None}})
	assert.Equal(t, "0s (all) 1, 100ms (all) 1", story(trace))
}

func TestWholeSecondsAreSpreadPerKey(t *testing.T) {
	const log = "time,key,cost\n7,a,4\n7,b,1\n8,a,1\n7,a,3\n7,a,2\n7,a,1\n"
	assert.Equal(t, "0s a 4, 0s b 1, 250ms a 3, 500ms a 2, 750ms a 1, 1s a 1", story(mustRead(t, log, Options{})))
	assert.Equal(t, "0s a 4, 0s b 1, 25ms a 3, 50ms a 2, 75ms a 1, 100ms a 1", story(mustRead(t, log, Options{Speed: 10})))
	assert.Equal(t, "0s a 1, 0s a 1, 500ms a 1", story(mustRead(t, "time,key\n7,a\n7,a\n7.5,a\n", Options{})))
}

func TestNodesGetEqualSharesInBothOrders(t *testing.T) {
	var log strings.Builder
	log.WriteString("time,key\n")
	for i := range 2000 {
		fmt.Fprintf(&log, "%d,hot\n%d,once-%d\n", i, i, i)
	}
	trace := mustRead(t, log.String(), Options{Nodes: 4})
	byKey := slices.SortedStableFunc(trace.ByKey(), trace.byTime.compare)
	require.Equal(t, byKey, slices.Collect(trace.ByTime()))
	var hot, once [4]int
	for _, a := range byKey {
		if a.Key == "hot" {
			hot[a.Node]++
		} else {
			once[a.Node]++
		}
	}
	assert.InDeltaSlice(t, []int{500, 500, 500, 500}, hot[:], 80)
	assert.InDeltaSlice(t, []int{500, 500, 500, 500}, once[:], 80)
}

func TestACrowdHasTheLogsClientsManyTimesOver(t *testing.T) {
	log := "time,key\n"
	for i := range 600 { // 2 a second, from a new client every 5 s
		log += fmt.Sprintf("%g,k%d\n", float64(i)/2, i/10)
	}
	for _, sticky := range []bool{false, true} {
		for _, scale := range []int{1, 200} {
			trace := mustRead(t, log, Options{Nodes: 4, Sticky: sticky, Scale: scale, Duration: 20 * time.Second})
			places := map[traffic.Arrival]bool{}
			for a := range trace.ByTime() {
				places[traffic.Arrival{Key: a.Key, Node: a.Node}] = true
			}
			assert.Equal(t, sticky, int64(len(places)) == trace.Keys)
			if scale > 1 {
				assert.EqualValues(t, 200*2*20, trace.Requests)
				assert.InDelta(t, 200*5, trace.Keys, 50)
				assert.InDelta(t, 110, trace.BusyRate, 15)
			}
		}
	}
}

func TestABadLineSpoilsOnlyItself(t *testing.T) {
	for line, reason := range map[string]string{
		"soon,a,1":                               `time "soon" is not a number`,
		"NaN,a,1":                                `time "NaN" is not a number`,
		",a,1":                                   `time "" is empty`,
		"1e300,a,1":                              "too far from 1970",
		"2024-03-05 10:00,a,1":                   "a time to the second",
		"2024-02-30 10:00:00,a,1":                "a date",
		"2024-03-05 10:00:00 EST,a,1":            "no offset",
		"1,,1":                                   "no key",
		"1,a":                                    `cost "" is not a number`,
		"1,a,-1":                                 "not a whole number",
		"1,a,2.5":                                "not a whole number",
		"1,a,1e30":                               "not a whole number",
		"1,a,1,200":                              "4 fields, but the header has 3",
		`1,"a,1`:                                 "a quote is not closed",
		"1," + strings.Repeat("k", 1025) + ",1":  "over 1 KiB",
		"1,a,1" + strings.Repeat(" ", 3*maxLine): "over 1 MiB",
	} {
		trace := mustRead(t, "title\r\ntime,key,cost\r\n0,a,1200\r\n\r\n"+line+"\r\n1.5,\"b\",3\r\n", Options{})
		assert.Equal(t, "0s a 1200, 1.5s b 3", story(trace), reason)
		require.EqualValues(t, 1, trace.BadLines, reason)
		assert.Equal(t, 5, trace.FirstBad.Number, reason)
		assert.Contains(t, trace.FirstBad.Reason, reason)
		assert.Less(t, len(trace.FirstBad.Error()), 400)
	}
}

func TestBadLinesAreCountedAndTheFirstIsKept(t *testing.T) {
	trace := mustRead(t, "starting\n"+accessLog+`192.0.2.1 - - [05/Mar/2024:10:00:04 +0000] "GET /cut`, Options{})
	assert.EqualValues(t, 2, trace.BadLines)
	assert.EqualError(t, trace.FirstBad, `line 1: not in the common or combined log format: "starting"`)

	trace = mustRead(t, `{"msg":"up","ts":0}`+"\n"+`{"ts":1,"key":42}`+"\n"+`{"ts":2,"key":"a"}`+"\n{\n", Options{})
	assert.Equal(t, "0s 42 1, 1s a 1", story(trace))
	assert.EqualValues(t, 2, trace.BadLines)
}

func TestErrorsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		log     string
		options Options
		want    string
	}{
		{log: " \n", want: "the file is empty"},
		{log: "time,key\n", want: "no requests"},
		{log: "time,key,cost\n1,a,0\n", want: "every request has a cost of 0"},
		{log: "time,key\n1,a\nx,a\ny,a\n", want: `2 of 3 lines are unreadable as CSV; the first is line 3: time "x"`},
		{log: "0,a,1\n1,a,1\n", want: "CSV with a header"},
		{log: "[\n{\"time\":1,\"key\":\"a\"}\n]", want: "one JSON array"},
		{log: "time,who\n1,a\n", want: `line 1: no key among the fields "time, who"`},
		{log: `{"when":1,"key":"a"}`, want: `no time among the fields "key, when"`},
		{log: accessLog, options: Options{Fields: Fields{Cost: "size"}}, want: `no cost "size" among`},
		{log: gzipped(clean)[:30], want: "unexpected EOF"},
		{log: clean, options: Options{TimeFormat: "hours"}, want: `time format "hours"`},
		{log: clean, options: Options{Speed: -1}, want: "must be positive"},
		{log: clean, options: Options{Speed: 1e-12}, want: "years"},
		{log: "time,key\n03/05/2024 10:00:00,a\n", want: `line 2: time "03/05/2024 10:00:00" may have the day or the month first`},
		{log: "time;key;cost\n1;a;5\n2;a;1.200\n", want: `line 3: cost "1.200" may have a decimal mark`},
		{log: "time;key\n999;a\n1.001;a\n", want: "the time 1.001 may have a decimal mark"},
		{log: "time,key\n45356.5,a\n45356.6,a\n", want: "a spreadsheet's days"},
	} {
		_, err := read(t, c.log, c.options)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestTheTimeFormatSettlesAnAmbiguity(t *testing.T) {
	const slashes = "time,key\n03/05/2024 10:00:00,a\n04/05/2024 10:00:00,a\n"
	assert.Equal(t, day, mustRead(t, slashes, Options{TimeFormat: "dmy"}).Duration)
	assert.Equal(t, 31*day, mustRead(t, slashes, Options{TimeFormat: "mdy"}).Duration)
	const serials = "time,key\n45356.25,a\n45356.75,a\n"
	assert.Equal(t, day/2, mustRead(t, serials, Options{TimeFormat: "days"}).Duration)
	assert.Equal(t, time.Second/2, mustRead(t, serials, Options{TimeFormat: "s"}).Duration)
}

func TestLineEndsSplitAcrossReads(t *testing.T) {
	in, err := newLines(iotest.OneByteReader(strings.NewReader("first\r\nb\rc\n\nd\r")))
	require.NoError(t, err)
	var got []string
	for line, ok := in.next(); ok; line, ok = in.next() {
		got = append(got, line)
	}
	assert.Equal(t, []string{"first", "b", "c", "", "d"}, got)
}

func TestReadStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Read(ctx, strings.NewReader(clean), Options{Nodes: 1, Speed: 1})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestSpoolSortsStablyThroughAFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	byTime := func(a, b traffic.Arrival) int { return cmp.Compare(a.At, b.At) }
	rapid.Check(t, func(t *rapid.T) {
		s := newSpool(byTime)
		defer s.close()
		s.limit = rapid.IntRange(1, 5000).Draw(t, "limit")
		var want []traffic.Arrival
		for i, at := range rapid.SliceOfN(rapid.IntRange(-5, 5), 1, 200).Draw(t, "times") {
			want = append(want, traffic.Arrival{At: time.Duration(at), Node: i, Key: strings.Repeat("k", i*i%maxKey), N: i + 1})
			require.NoError(t, s.add(want[i]))
		}
		s.seal()
		slices.SortStableFunc(want, byTime)
		require.Equal(t, want, slices.Collect(s.all()))
		require.NoError(t, s.err())

		if s.file != nil {
			s.close()
			require.Less(t, len(slices.Collect(s.all())), len(want))
			require.ErrorIs(t, s.err(), os.ErrClosed)
		}
	})
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestMemoryDoesNotFollowTheLines(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const lines = 60_000
	var log strings.Builder
	log.WriteString("time,key\n")
	for i := range lines {
		fmt.Fprintf(&log, "%d,%01000d\n", i, i)
	}
	before := heap()
	trace := mustRead(t, log.String(), Options{})
	assert.Less(t, heap()-before, int64(3*runBytes))
	assert.EqualValues(t, lines, trace.Keys)
	runtime.KeepAlive(&log)
}

func FuzzRead(f *testing.F) {
	for _, log := range spellings() {
		f.Add(log, "")
	}
	for _, s := range samples {
		f.Add(s.fill(plain), "")
	}
	f.Add(accessLog, "")
	f.Add("time;key\n3/5/2024 1:04:05 pm +01:00;a\n", "mdy")
	f.Add("time,key\n45356.25,a\n", "days")
	f.Add("time,key\nMar 5 10:00:00,a\n", time.Stamp)
	f.Fuzz(func(t *testing.T, log, timeFormat string) {
		trace, err := read(t, log, Options{Nodes: 3, TimeFormat: timeFormat})
		if err != nil {
			return
		}
		var last time.Duration
		var requests int64
		keys := map[string]bool{}
		for a := range trace.ByTime() {
			require.GreaterOrEqual(t, a.At, last)
			require.Positive(t, a.N)
			require.LessOrEqual(t, len(a.Key), maxKey)
			last, keys[a.Key] = a.At, true
			requests++
		}
		require.Equal(t, trace.Requests, requests)
		require.Len(t, keys, int(trace.Keys))
		require.Equal(t, trace.Duration, last)
		require.LessOrEqual(t, trace.BadLines, requests+trace.Free)
	})
}
