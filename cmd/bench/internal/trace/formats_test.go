package trace

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A sample is one line of a log. Its placeholders are those of fill.
type sample struct{ format, header, line string }

const (
	combined = `IP - - [05/Mar/2024:10:00:SEC +0000] "GET /a?q=1 HTTP/1.1" 200 12 "-" "curl [8] \"x\"" "-"`
	iso      = "2024-03-05T10:00:SEC.250Z"
	envoy    = `[` + iso + `] "GET /a?q=1 HTTP/2" 200 - `
)

var samples = map[string]sample{
	"nginx":                {"an access log", "", combined},
	"a user with spaces":   {"an access log", "", strings.Replace(combined, "- -", "- Mary Ann Lee", 1)},
	"an ident":             {"an access log", "", strings.Replace(combined, "- -", "root bob", 1)},
	"a host and a list":    {"an access log", "", strings.Replace(combined, "IP", "example.com:443 IP, 10.0.0.1, 10.0.0.2", 1)},
	"an address as a host": {"an access log", "", "10.0.0.1:80 " + combined},
	"a tight list":         {"an access log", "", strings.Replace(combined, "IP", "example.com IP,10.0.0.1", 1)},
	"a host after":         {"an access log", "", strings.Replace(combined, "IP", "IP example.com", 1)},
	"a port":               {"an access log", "", strings.Replace(combined, "IP", "HOST:PORT", 1)},
	"Traefik's text":       {"an access log", "", combined + ` 7 "web@docker" "http://10.0.0.1:80" 3ms`},

	"Envoy":            {"an Envoy log", "", envoy + `0 12 5 4 "IP,10.0.0.1" "say "hi"" "id-PORT" "example.com" "10.0.0.2:80"`},
	"Istio":            {"an Envoy log", "", envoy + `via_upstream - "-" 0 12 5 4 "-" "curl" "id" "web" "10.0.0.2:80" inbound|80|| 127.0.0.6:41 10.0.0.2:80 HOST:PORT - default`},
	"HAProxy":          {"an HAProxy log", "", `IP:PORT [05/Mar/2024:10:00:SEC.250] in~ web/s1 0/0/1/4/5 200 12 - - ---- 1/1/0/0/0 0/0 {a b|c} "GET https://example.com/a?q=1 HTTP/2.0"`},
	"HAProxy over TCP": {"an HAProxy log", "", `IP:PORT [05/Mar/2024:10:00:SEC.250] in db/s1 1/0/9 12 -- 1/1/0/0/0 0/0`},
	"AWS Application": {"an AWS load balancer's log", "", `h2 2024-03-05T10:00:59.000001Z app/web/01 IP:PORT - -1 -1 -1 503 - 30 12 "GET https://example.com:443/a?q=1 HTTP/2.0" ` +
		`"curl 8" ECDHE TLSv1.2 arn:aws:tg "Root=1-0" "example.com" "arn:aws:cert" 0 ` + iso + ` "forward" "-" "-"`},
	"AWS Classic": {"an AWS load balancer's log", "", iso + ` web IP:PORT 10.0.0.2:80 0.0001 0.002 0.0001 200 200 0 12 "GET http://example.com:80/a HTTP/1.1" "curl" - -`},
	"AWS Network": {"an AWS Network Load Balancer's log", "", `tls 2.0 2024-03-05T10:00:SEC net/web/01 0a IP:PORT 10.0.0.2:443 9 3 30 12 - arn:aws:cert - ECDHE tlsv12 - example.com`},

	"IIS": {"a W3C log", "#Software: Microsoft Internet Information Services 10.0\n#Date: 2024-03-05 10:00:00\n#Fields: date time s-ip cs-method cs-username c-ip cs(User-Agent) time-taken\n",
		"2024-03-05 10:00:SEC 10.0.0.2 GET - IP curl+8 15"},
	"CloudFront": {"a W3C log", "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs(Host) x-forwarded-for c-port\n",
		"2024-03-05\t10:00:SEC\tAMS1-C1\t12\tIP\td1.example.net\t-\tPORT"},

	"Caddy":             {"JSON Lines", "", `{"level":"info","ts":17096328SEC.25,"request":{"remote_ip":"10.0.0.1","remote_port":"PORT","client_ip":"IP","host":"example.com"},"user_id":"","duration":0.1}`},
	"an older Caddy":    {"JSON Lines", "", `{"ts":17096328SEC.25,"request":{"remote_addr":"HOST:PORT","host":"example.com"},"user_id":""}`},
	"Traefik":           {"JSON Lines", "", `{"ClientAddr":"10.0.0.1:PORT","ClientHost":"IP","ClientUsername":"-","StartUTC":"` + iso + `","time":"2024-03-05T10:00:59Z"}`},
	"Cloudflare":        {"JSON Lines", "", `{"ClientIP":"IP","EdgeEndTimestamp":1709632859000000000,"EdgeStartTimestamp":17096328SEC250000000,"RayID":"PORT"}`},
	"CloudFront's JSON": {"JSON Lines", "", `{"date":"2024-03-05","time":"10:00:SEC","c-ip":"IP","x-forwarded-for":"-"}`},
	"Google Cloud":      {"JSON Lines", "", `{"httpRequest":{"remoteIp":"IP","serverIp":"10.0.0.2"},"timestamp":"` + iso + `"}`},
	"Azure Front Door":  {"JSON Lines", "", `{"time":"` + iso + `","properties":{"clientIp":"IP","clientPort":"PORT"}}`},
	"Akamai":            {"JSON Lines", "", `{"reqTimeSec":"17096328SEC.250","cliIP":"IP","reqHost":"example.com"}`},
	"Kong":              {"JSON Lines", "", `{"started_at":17096328SEC250,"client_ip":"IP"}`},
	"Istio's JSON":      {"JSON Lines", "", `{"start_time":"` + iso + `","x_forwarded_for":null,"downstream_remote_address":"HOST:PORT"}`},
	"nginx's JSON":      {"JSON Lines", "", `{"time_iso8601":"` + iso + `","host":"example.com","user":"-","remote_addr":"IP"}`},
}

// fill writes three requests, of which the first and the last are one client's, from two ports.
func (s sample) fill(collect func(line string) string) string {
	log := s.header
	for i, ip := range []string{"192.0.2.1", "2001:db8::1", "192.0.2.1"} {
		host := ip
		if strings.Contains(ip, ":") {
			host = "[" + ip + "]"
		}
		log += collect(strings.NewReplacer("ClientIP", "ClientIP", "cliIP", "cliIP", "IP", ip, "HOST", host, "PORT", fmt.Sprint(4001+i), "SEC", fmt.Sprintf("%02d", 2*i)).Replace(s.line)) + "\n"
	}
	return log
}

func plain(line string) string { return line }

func collectors() map[string]func(string) string {
	all := map[string]func(string) string{"Docker's JSON": func(line string) string {
		wrapped, _ := json.Marshal(map[string]string{"log": line + "\n", "host": "node-1", "time": "2024-03-05T10:00:59Z"})
		return string(wrapped)
	}}
	for _, prefix := range []string{
		"web-1  | ",
		"\x1b[36mweb-1  | \x1b[0m",
		"web-1  | 2024-03-05T10:00:59.123456789Z ",
		"[pod/web-5d/proxy] ",
		"2024-03-05T10:00:59.123456789Z stdout F ",
		"Mar  5 10:00:59 10.0.0.9 proxy[71]: ",
		"<190>1 2024-03-05T10:00:59Z node-1 proxy 71 - - ",
	} {
		all[prefix] = func(line string) string { return prefix + line }
	}
	return all
}

const threeRequests = "0s 192.0.2.1 1, 2s 2001:db8::1 1, 4s 192.0.2.1 1"

func TestEveryFormatFromEveryCollector(t *testing.T) {
	for name, s := range samples {
		t.Run(name, func(t *testing.T) {
			all := map[string]func(string) string{}
			if s.header == "" {
				all = collectors()
			}
			all["none"] = plain
			for collector, collect := range all {
				trace, err := read(t, s.fill(collect), Options{})
				require.NoError(t, err, collector)
				assert.Equal(t, threeRequests, story(trace), collector)
				assert.Equal(t, s.format, trace.Format, collector)
				assert.Nil(t, trace.FirstBad, collector)
			}
		})
	}
}

func TestTheOtherFieldsOfTextFormats(t *testing.T) {
	for _, name := range []string{"nginx", "Envoy", "Istio", "HAProxy", "AWS Application", "AWS Classic"} {
		trace := mustRead(t, samples[name].fill(plain), Options{Fields: Fields{Key: "path", Cost: "bytes"}})
		assert.Equal(t, "0s /a 12, 2s /a 12, 4s /a 12", story(trace), name)
	}
	key := func(log, field string) string {
		return strings.TrimSuffix(strings.Split(story(mustRead(t, log, Options{Fields: Fields{Key: field}})), ", ")[0], " 1")
	}
	assert.Equal(t, "0s Mary Ann Lee", key(samples["a user with spaces"].fill(collectors()["web-1  | "]), "user"))
	assert.Equal(t, "0s 192.0.2.7", key(`10.0.0.1 - - [05/Mar/2024:10:00:00 +0000] "GET / HTTP/1.1" 200 1 "-" "-" "192.0.2.7, 10.0.0.2"`, "forwarded"))
	assert.Equal(t, "0s visitor.example.com", key(`web-1  | visitor.example.com - a b [05/Mar/2024:10:00:00 +0000] "GET /" 200 1`, ""))
	assert.Equal(t, "0s k1", key(`{"ts":1,"request":{"headers":{"X-Api-Key":["k1"]}}}`, "request.headers.x-api-key"))
	assert.Equal(t, "0s 10.0.0.1:80", key("time,key\n1,10.0.0.1:80\n", ""), "only a client's address loses its port")
	assert.Equal(t, threeRequests, story(mustRead(t, samples["nginx"].fill(func(line string) string { return "access.log.1:" + line }), Options{})))
}

func TestTheFormatOfMostLinesIsTaken(t *testing.T) {
	log := `api-1 | {"time":1,"user":"root","msg":"started"}` + "\n" + samples["nginx"].fill(collectors()["web-1  | "])
	trace := mustRead(t, log, Options{})
	assert.Equal(t, threeRequests, story(trace))
	assert.EqualValues(t, 1, trace.BadLines)

	table := samples["nginx"].fill(func(line string) string { return "7\ta\t" + line })
	assert.Equal(t, "CSV", mustRead(t, "time\tkey\tline\n"+table, Options{}).Format)
}

func TestAW3CLogMayChangeItsFields(t *testing.T) {
	log := "#Fields: date time c-ip\n2024-03-05 10:00:00 a\n#Fields: date time s-ip c-ip\n2024-03-05 10:00:01 s b\n"
	assert.Equal(t, "0s a 1, 1s b 1", story(mustRead(t, log, Options{})))
}

func TestAUserIsTheKeyOnlyIfRequestsHaveOne(t *testing.T) {
	for signedIn, want := range map[int]string{0: "ip", 6: "ip", 10: "user_id"} {
		jsonLog, table := "", "ts,user_id,ip\n"
		for i := range 10 {
			user := strings.Repeat("u", min(1, max(0, signedIn-i)))
			jsonLog += fmt.Sprintf(`{"ts":%d,"user_id":%q,"ip":"192.0.2.1"}`+"\n", i, user)
			table += fmt.Sprintf("%d,%s,192.0.2.1\n", i, user)
		}
		assert.Equal(t, want, mustRead(t, jsonLog, Options{}).Fields.Key)
		assert.Equal(t, want, mustRead(t, table, Options{}).Fields.Key)
	}
}

func TestWarningsNameTheFlag(t *testing.T) {
	for _, c := range []struct {
		line    func(i int) string
		options Options
		want    string
	}{
		{line: func(i int) string { return fmt.Sprintf("%d,k%d", i, i%7) }},
		{line: func(i int) string { return fmt.Sprintf("%d,k%d", 1709632800+i*i%101*9000, i%7) }},
		{line: func(i int) string { return fmt.Sprintf("%d,k", i) }, options: Options{Fields: Fields{Key: None}}},
		{line: func(i int) string { return fmt.Sprintf("%d,k%d", i*36_000, i%7) }, options: Options{TimeFormat: "ms"}},
		{line: func(i int) string { return fmt.Sprintf("%d,k", i) }, want: `the same "key".*--key-field; the log has "time, key"`},
		{line: func(i int) string { return fmt.Sprintf("%d,k%d", i, i) }, want: `a new "key".*--key-field`},
		{line: func(i int) string { return fmt.Sprintf("%d,%c", i, "-abc"[i%4]) }, want: `25% of the requests have no "key".*--key-field`},
		{line: func(i int) string { return fmt.Sprintf("%d,k%d", i*36_000, i%7) }, want: `41.2 days.*--time-format ms`},
		{line: func(i int) string { return fmt.Sprintf("0.%03d,k%d", i*i%101, i%7) }, want: `how long a request took.*--time-field`},
		{line: func(i int) string { return fmt.Sprintf("%d,k%d", min(i, 1)*1709632800+i, i%7) }, want: `54.2 years.*--time-field`},
		{line: func(i int) string { return fmt.Sprintf("200,k%d", i%7) }, want: `within 0s.*--time-field`},
	} {
		log := "time,key\n"
		for i := range 100 {
			log += c.line(i) + "\n"
		}
		if warnings := mustRead(t, log, c.options).Warnings; c.want == "" {
			assert.Empty(t, warnings)
		} else if assert.Len(t, warnings, 1, c.want) {
			assert.Regexp(t, c.want, warnings[0])
		}
	}
}

func TestBusiest(t *testing.T) {
	busiest, err := mustRead(t, "time,key\n0,a\n5,b\n9,c\n9.5,d\n10,e\n12,f\n", Options{}).Busiest(t.Context(), 3)
	require.NoError(t, err)
	defer busiest.Close()
	assert.Equal(t, "0s c 1, 500ms d 1, 1s e 1", story(busiest))
}
