package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// textFields names the parts of a line in every text format. A part that a format lacks is empty.
var textFields = strings.Fields("ip user time method path status bytes referer agent forwarded")

// A textLine is those parts. The request is the method, the target and the protocol.
type textLine struct{ ip, user, time, request, status, bytes, referer, agent, forwarded string }

func (l textLine) row() row {
	method, target, _ := strings.Cut(l.request, " ")
	target, _, _ = strings.Cut(target, " ")
	path, _, _ := strings.Cut(target, "?")
	if _, rest, absolute := strings.Cut(path, "://"); absolute && !strings.HasPrefix(path, "/") {
		_, path, _ = strings.Cut(rest, "/")
		path = "/" + path
	}
	if l.bytes == "-" {
		l.bytes = "0"
	}
	return columns{textFields, []string{l.ip, l.user, l.time, method, path, l.status, l.bytes, l.referer, l.agent, l.forwarded}}
}

// text makes a format of a function that recognises its words. That is tried at each word
// in turn, so it does not matter what a collector has put in front of the line.
func text(whose string, match func(before []string, w wordList) (textLine, bool)) func() reader {
	errOther := fmt.Errorf("not in %s log format", whose)
	return func() reader {
		var all []string
		return func(line string) (row, error) {
			all = words(all[:0], line)
			for i := range all {
				if l, ok := match(all[:i], all[i:]); ok {
					return l.row(), nil
				}
			}
			return nil, errOther
		}
	}
}

// accessLine matches the common and combined formats of nginx, Apache and Traefik:
//
//	client ident user [time] "request" status bytes "referer" "agent" "forwarded"
func accessLine(before []string, w wordList) (textLine, bool) {
	if len(before) < 3 || !w.bracketed(0) || !w.quoted(1) || len(w.at(2)) != 3 || !w.whole(2) || w.at(3) == "" {
		return textLine{}, false
	}
	l := textLine{time: w.inside(0), request: w.inside(1), status: w[2], bytes: w[3], referer: w.inside(4), agent: w.inside(5), forwarded: w.inside(6)}
	l.ip, l.user = whoCalled(before)
	return l, true
}

// whoCalled finds the client and the user at the end of the words before the time. A prefix
// or a host may come first, the client may be a forwarded list, and the user may be several words.
func whoCalled(w []string) (client, user string) {
	i := len(w) - 3
	for j := i; j >= 0; j-- {
		if w[j+1] == "-" || addressIn(w[j]) != "" { // the ident is nearly always a dash
			i = j
			break
		}
	}
	user = strings.Join(w[i+2:], " ")
	if i > 0 && addressIn(w[i]) == "" && addressIn(w[i-1]) != "" {
		i-- // a host stands between the client and the ident
	}
	for i > 0 && strings.HasSuffix(w[i-1], ",") && addressIn(w[i-1]) != "" {
		i--
	}
	return cmp.Or(addressIn(w[i]), w[i]), user
}

// addressIn returns the address in a word, or "". A prefix may be joined to it, as grep joins the file's name.
func addressIn(word string) string {
	for range 4 { // few prefixes have more parts, and a long word must not take long
		address := clientAddress(strings.Trim(word, `"`))
		if address = strings.Trim(address, "[]"); isAddress(address) {
			return address
		}
		end := strings.IndexAny(word, ":|")
		if end < 0 {
			break
		}
		word = word[end+1:]
	}
	return ""
}

// envoyLine matches Envoy's default format, and Istio's, which has the parts in parentheses:
//
//	[time] "request" status flags (details "failure") received sent duration upstream-time
//	"forwarded" "agent" "id" "authority" "upstream" (cluster upstream-local local client ...)
func envoyLine(_ []string, w wordList) (textLine, bool) {
	if !w.bracketed(0) || !w.quoted(1) || !w.whole(2) {
		return textLine{}, false
	}
	for i := 8; i < len(w); i++ {
		if w.whole(i-4) && w.whole(i-3) && w.whole(i-2) && w.quoted(i) && w.quoted(i+1) {
			l := textLine{time: w.inside(0), request: w.inside(1), status: w[2], bytes: w[i-3], forwarded: w.inside(i), agent: w.inside(i + 1)}
			if l.ip = l.forwarded; l.ip == "-" {
				l.ip = cmp.Or(hostOf(w.at(i+8)), "-")
			}
			return l, true
		}
	}
	return textLine{}, false
}

// haproxyLine matches HAProxy's HTTP format, and its TCP format, which has no status and no request:
//
//	client:port [time] frontend backend/server timers status bytes ... "request"
func haproxyLine(_ []string, w wordList) (textLine, bool) {
	if !w.bracketed(1) || !strings.Contains(w.at(3), "/") || strings.Count(w.at(4), "/") < 2 || hostOf(w[0]) == "" {
		return textLine{}, false
	}
	l := textLine{ip: hostOf(w[0]), time: w.inside(1), bytes: w.at(5)}
	if i := slices.IndexFunc(w, func(word string) bool { return word[0] == '"' }); i > 0 {
		l.status, l.bytes, l.request = w.at(5), w.at(6), w.inside(i)
	}
	return l, true
}

// awsLine matches the logs of Application and Classic Load Balancers. The first time is that of
// the response, and an Application Load Balancer also gives that of the request.
//
//	time balancer client:port target:port 3 x seconds status status received sent "request" "agent" 7 x other time
func awsLine(_ []string, w wordList) (textLine, bool) {
	if !w.quoted(11) || !w.whole(10) || !dateLike(w[0]) || hostOf(w[2]) == "" {
		return textLine{}, false
	}
	l := textLine{time: w[0], ip: hostOf(w[2]), status: w[7], bytes: w[10], request: w.inside(11), agent: w.inside(12)}
	if dateLike(w.at(20)) {
		l.time = w[20]
	}
	return l, true
}

// awsNetworkLine matches the log of a Network Load Balancer, which has a line for each connection:
//
//	tls version time balancer listener client:port target:port 2 x milliseconds received sent
func awsNetworkLine(_ []string, w wordList) (textLine, bool) {
	return textLine{time: w.at(2), ip: hostOf(w.at(5)), bytes: w.at(10)}, w[0] == "tls" && strings.HasPrefix(w.at(3), "net/")
}

func isAddress(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil
}

// hostOf returns the address of an address and a port, or "". Load balancers write IPv6 without brackets.
func hostOf(s string) string {
	colon := strings.LastIndexByte(s, ':')
	if host := strings.Trim(s[:max(0, colon)], "[]"); colon > 0 && isDigits(s[colon+1:]) && isAddress(host) {
		return host
	}
	return ""
}

// clientAddress returns the first of a forwarded list, without its port. Any other text stays as it is.
func clientAddress(s string) string {
	first, _, _ := strings.Cut(s, ",")
	if isAddress(first) {
		return first
	}
	return cmp.Or(hostOf(first), s)
}
