package leaserules

import (
	"path"
	"strconv"
	"strings"
)

// splitTarget returns the clean path and the raw query of a request's target, such as
// "/a/../%6cogin?next=1" or "http://example.com/login".
func splitTarget(target string) (cleaned, query string) {
	target, _, _ = strings.Cut(target, "#")
	target, query, _ = strings.Cut(target, "?")
	if slash := strings.IndexByte(target, '/'); slash > 0 && strings.HasPrefix(target[slash-1:], "://") {
		_, target, _ = strings.Cut(target[slash+len("//"):], "/")
	}
	return cleanPath(target), query
}

// cleanPath gives one spelling to the paths that a server takes for the same. It decodes
// once, as servers do, and then drops dot segments, doubled slashes and a final slash.
func cleanPath(raw string) string { return cleanDecodedPath(unescape(raw)) }

func cleanDecodedPath(decoded string) string {
	if !strings.HasPrefix(decoded, "/") {
		decoded = "/" + decoded
	}
	return path.Clean(decoded)
}

// unescape keeps a malformed escape as it is, and decodes the rest. Package url gives up
// on the whole text, so one stray % would hide "/%6cogin" from the rules.
func unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) {
			if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, i = byte(n), i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

// queryValue returns the first value of a parameter.
func queryValue(query, name string) string {
	decode := func(text string) string { return unescape(strings.ReplaceAll(text, "+", " ")) }
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); decode(key) == name {
			return decode(value)
		}
	}
	return ""
}
