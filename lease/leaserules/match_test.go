package leaserules

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
)

// request takes attributes as NAME=VALUE.
func request(t testing.TB, attributes ...string) *Request {
	var r Request
	for _, attribute := range attributes {
		name, value, _ := strings.Cut(attribute, "=")
		require.NoError(t, r.Set(name, value))
	}
	return &r
}

func TestConditions(t *testing.T) {
	for _, c := range []struct{ rule, matches, passes string }{
		{"match: {path: /login}",
			"path=/login path=//login path=/a/../%6cogin path=/login/ path=/login?a=/b path=/%2e%2e/login path=/%zz/../%6Cogin path=http://h/login path=/login#a",
			"path=/Login path=/login/a path=/%256cogin path= plan=/login"},
		{"match: {path: /v1/*}", "path=/v1/a/b path=/v1/ path=/v1", "path=/v10 path=/v1/../a"},
		{"match: {path: [/u/*/posts, '*.php']}", "path=/u/1/posts path=/a/b.php", "path=/u/posts path=/u/1/posts/2"},
		{"match: {method: [post, PUT]}", "method=POST method=put", "method=GET"},
		{"match: {host: '*.Example.com'}", "host=A.example.COM host=a.example.com.:8443 header.Host=a.example.com", "host=example.com"},
		{"match: {ip: [10.0.0.0/8, '2001:db8::1', '::ffff:192.0.2.0/120']}",
			"ip=10.1.2.3 ip=::ffff:10.1.2.3 ip=10.1.2.3:80 ip=2001:db8::1 ip=192.0.2.9", "ip=11.0.0.1 ip=2001:db8::2 ip=2002:a00:1:: ip="},
		{"match: {ip: '*'}", "ip=10.1.2.3 ip=::1", "ip="},
		{"match: {header.X-Plan: '*'}", "header.x-plan=a HEADER.X-PLAN=a", "header.x-plan= x-plan=a"},
		{"match: {query.Q: a b}", "path=/?Q=a+b path=/?x=%&%51=a%20b", "path=/?q=a+b path=/?Q=c&Q=a+b"},
		{"match: {tenant: 007}", "tenant=007", "tenant=7 Tenant=007"},
		{"match: {a: x, b: y}", "a=x,b=y", "a=x b=y a=x,b=x"},
		{"unless: {a: x, b: y}", "a=x b=y c=z", "a=x,b=y"},
	} {
		rules := mustParse(t, "rules: [{name: r, limit: 1/s, "+c.rule+"}]")
		for want, requests := range []string{c.passes, c.matches} {
			for attributes := range strings.FieldsSeq(requests) {
				assert.Len(t, rules.Match(request(t, strings.Split(attributes, ",")...)), want, "%s on %s", c.rule, attributes)
			}
		}
	}
}

func TestKeys(t *testing.T) {
	for _, c := range []struct{ key, attributes, want string }{
		{"[]", "a=1", ""},
		{"a", "b=1", ""},
		{"a", "a=x|%", "x|%"},
		{"[b, a]", "a=1|,b=2%", "1%7C|2%25"},
		{"ip", "ip=2001:db8::1", "2001:db8::/64"},
		{"host", "host=Example.com:1234", "example.com"},
		{"header.X-Api-Key", "header.x-api-key=s", lease.HashCredential("s")},
		{"query.access_token", "path=/?access_token=s", lease.HashCredential("s")},
		{"[api_key, user]", "api_key=s,user=u", lease.HashCredential("s") + "|u"},
	} {
		matches := mustParse(t, "rules: [{name: r, limit: 1/s, key: "+c.key+"}]").Match(request(t, strings.Split(c.attributes, ",")...))
		assert.Equal(t, c.want, matches[0].Key, c)
	}

	rules := mustParse(t, "rules: [{name: r, limit: 1/s, key: a}]")
	long := rules.Match(request(t, "a="+strings.Repeat("x", 5000)))[0].Key
	assert.LessOrEqual(t, len(long), lease.MaxKeyLength)
	assert.NotEqual(t, long, rules.Match(request(t, "a="+long))[0].Key)
}

func TestARulesOwnCostReplacesTheRequests(t *testing.T) {
	rules := mustParse(t, "rules: [{name: tokens, limit: 9000/m}, {name: calls, limit: 9/m, cost: 2}]")
	for cost, want := range map[int]int{0: 1, 900: 900} {
		matches := rules.Match(&Request{Cost: cost})
		assert.Equal(t, []int{want, 2}, []int{matches[0].Cost, matches[1].Cost})
	}
}

func TestForwardedAddressIsReadFromTheRight(t *testing.T) {
	for lines, want := range map[string]string{
		"":                              "192.0.2.1", // the gateway itself
		"junk":                          "192.0.2.1",
		"1.1.1.1, 2.2.2.2":              "2.2.2.2",
		"1.1.1.1, 192.0.2.1":            "192.0.2.1",
		"1.1.1.1, 2.2.2.2\n10.0.0.1":    "2.2.2.2",
		"10.0.0.9, 2.2.2.2:5, 10.0.0.1": "2.2.2.2",
		"1.1.1.1, junk, 10.0.0.1":       "10.0.0.1",
	} {
		r := httptest.NewRequest(http.MethodGet, "/check?from=caddy", nil)
		r.Header = http.Header{"X-Forwarded-For": strings.Split(lines, "\n"), "X-Forwarded-Method": {"GET"}, "X-Forwarded-Uri": {"/mine", "/a"}}
		got, err := ForwardedRequest(r, netip.MustParsePrefix("10.0.0.0/8"))
		require.NoError(t, err)
		assert.Equal(t, []string{want, "/a", ""}, []string{got.ip.String(), got.path, got.query}, lines)
	}
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"", "/a/../%6cogin?x#y", "//a/./b/", "http://h//a", "/%", "/%2", "/%+1", "*", "/a%2F..%2Fb", "/http://a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		cleaned, _ := splitTarget(target)
		require.Equal(t, path.Clean("/"+cleaned), cleaned)
		again, _ := splitTarget((&url.URL{Path: cleaned}).EscapedPath())
		require.Equal(t, cleaned, again)
		// A service and a gateway in front of it must see one path.
		if u, err := url.ParseRequestURI(target); err == nil && target[0] == '/' && !strings.Contains(target, "#") {
			require.Equal(t, HTTPRequest(&http.Request{URL: u}).path, cleaned)
		}
	})
}

func FuzzPattern(f *testing.F) {
	for _, seed := range [][2]string{{"a*a", "a"}, {"*ab*b", "aab"}, {"**", "x"}, {"a*b*c", "abcbc"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, written, value string) {
		expression, err := regexp.Compile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(written), `\*`, ".*") + `$`)
		if err == nil && utf8.ValidString(value) {
			require.Equal(t, expression.MatchString(value), newPattern(written).matches(value))
		}
	})
}

func FuzzDifferentValuesMakeDifferentKeys(f *testing.F) {
	f.Add("x|", "y", "x", "|y")
	f.Add("|", "", "%7C", "")
	f.Add("x", "", "", "x")
	rules := mustParse(f, "rules: [{name: r, limit: 1/s, key: [a, b]}]")
	f.Fuzz(func(t *testing.T, a1, b1, a2, b2 string) {
		one, two := rules.Match(request(t, "a="+a1, "b="+b1)), rules.Match(request(t, "a="+a2, "b="+b2))
		require.Equal(t, a1 == a2 && b1 == b2, one[0].Key == two[0].Key)
	})
}

// The index must find exactly what trying every rule does.
func FuzzIndex(f *testing.F) {
	for seed := range uint64(30) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		dice := rand.New(rand.NewPCG(seed, 0))
		value := func(name, letters string) string {
			if name == "ip" {
				return fmt.Sprintf([]string{"10.0.0.%d", "::%d"}[dice.IntN(2)], dice.IntN(8))
			}
			word := map[string]string{"path": "/"}[name]
			for range 1 + dice.IntN(4) {
				word += string(letters[dice.IntN(len(letters))])
			}
			return word
		}
		names := []string{"ip", "path", "header.h", "plan"}
		text := "rules:\n"
		for i := range 60 {
			var conditions []string
			for _, n := range dice.Perm(len(names))[:dice.IntN(3)] {
				one, other := value(names[n], "ab/*"), value(names[n], "ab/*")
				if names[n] == "ip" {
					one += fmt.Sprint("/", netip.MustParseAddr(one).BitLen()-dice.IntN(4))
				}
				conditions = append(conditions, fmt.Sprintf("%s: [%q, %q]", names[n], one, other))
			}
			text += fmt.Sprintf("- {name: r%d, limit: 1/s, match: {%s}}\n", i, strings.Join(conditions, ", "))
		}
		rules := mustParse(t, text)
		for range 100 {
			var r Request
			for _, n := range dice.Perm(len(names))[:dice.IntN(len(names)+1)] {
				require.NoError(t, r.Set(names[n], value(names[n], "ab/")))
			}
			var want, got []string
			for _, rule := range rules.list {
				if rule.appliesTo(&r) {
					want = append(want, rule.Name)
				}
			}
			for _, m := range rules.Match(&r) {
				got = append(got, m.Rule.Name)
			}
			require.Equal(t, want, got)
		}
	})
}

// shapes are ways in which many rules differ. Each has one rule for the request of forwarded.
var shapes = []struct{ name, conditions, target string }{
	{"paths", "method: GET, path: /api/items%d", "/api/items777"},
	{"prefixes", "method: GET, path: /api/items%d/*", "/api/items777/42/parts?page=2"},
	{"endings", "path: /api/*/items%d", "/api/42/items777"},
	{"hosts", "host: t%d.example.com, path: /api/*", "/api/items"},
	{"headers", "header.x-tenant: t%d, path: /api/*", "/api/items"},
	{"networks", "ip: '2001:db8:%d::/48', path: /api/*", "/api/items"},
}

func forwarded(target string) *http.Request {
	return &http.Request{Header: http.Header{
		"X-Forwarded-Method": {"GET"}, "X-Forwarded-Host": {"t777.example.com"}, "X-Forwarded-Uri": {target},
		"X-Forwarded-For": {"2001:db8:777::1"}, "X-Tenant": {"t777"},
	}}
}

func TestOnlyOneOfManyRulesIsTried(t *testing.T) {
	for _, shape := range shapes {
		r, err := ForwardedRequest(forwarded(shape.target))
		require.NoError(t, err)
		assert.Equal(t, []int{777}, mustParse(t, manyRules(1000, shape.conditions)).index.candidates(nil, &r), shape.name)
	}
}

// BenchmarkMatch goes from a gateway's headers to the matching rule and its key.
func BenchmarkMatch(b *testing.B) {
	for _, shape := range shapes {
		for _, n := range []int{1000, MaxRules} {
			b.Run(fmt.Sprint(shape.name, "/", n), func(b *testing.B) {
				rules, headers := mustParse(b, manyRules(n, shape.conditions)), forwarded(shape.target)
				b.ReportAllocs()
				for b.Loop() {
					if r, _ := ForwardedRequest(headers); len(rules.Match(&r)) != 1 {
						b.Fatal("the request must match one rule")
					}
				}
			})
		}
	}
}
