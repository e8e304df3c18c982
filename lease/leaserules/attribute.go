package leaserules

import (
	"fmt"
	"net/http"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/tokenlease/tokenlease/internal/headerkey"
)

// An attribute is something that a rule reads from a request.
type attribute struct {
	kind kind
	name string // in its one spelling, such as "header.x-api-key"
	// field is the name in an http.Header or a query.
	field string
	// key turns values into a key, and hashes them if the name suggests a credential.
	key func(values []string) string
}

type kind uint8

const (
	kindOther kind = iota
	kindIP
	kindMethod
	kindHost
	kindPath
	kindHeader
	kindQuery
)

const (
	headerPrefix = "header."
	queryPrefix  = "query."
)

// classify returns an attribute's kind and its one spelling. The names of query
// parameters and of callers' own attributes keep their case.
func classify(name string) (kind, string) {
	switch lower := strings.ToLower(name); {
	case lower == "ip":
		return kindIP, lower
	case lower == "method":
		return kindMethod, lower
	case lower == "host", lower == headerPrefix+"host":
		return kindHost, "host"
	case lower == "path":
		return kindPath, lower
	case strings.HasPrefix(lower, headerPrefix):
		return kindHeader, lower
	case strings.HasPrefix(lower, queryPrefix):
		return kindQuery, queryPrefix + name[len(queryPrefix):]
	}
	return kindOther, name
}

// parseAttribute rejects the slips that would make a rule quietly match nothing.
func parseAttribute(written string) (attribute, error) {
	var a attribute
	a.kind, a.name = classify(written)
	a.key = headerkey.For(a.name)
	switch lower := strings.ToLower(a.name); {
	case a.kind == kindHeader:
		a.field = http.CanonicalHeaderKey(a.name[len(headerPrefix):])
		a.key = headerkey.For(a.field)
		if !httpguts.ValidHeaderFieldName(a.field) {
			return a, fmt.Errorf("%q does not name a header", written)
		}
	case strings.ContainsFunc(a.name, func(r rune) bool { return r == ',' || r == ':' || unicode.IsSpace(r) || !unicode.IsPrint(r) }):
		return a, fmt.Errorf("%q is not an attribute's name, which has no space, comma or colon; write several as [ip, path]", written)
	case strings.HasPrefix(lower, "headers."), lower == "header", lower == "headers", lower == queryPrefix:
		return a, fmt.Errorf("%q is not an attribute; write header.NAME or query.NAME", written)
	case a.kind == kindQuery:
		a.field = a.name[len(queryPrefix):]
	}
	return a, nil
}
