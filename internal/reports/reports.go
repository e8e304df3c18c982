// Package reports is how a process tells the console what its limiters are doing.
//
// All the limiters and rules that share a store are one node here, and make one report a second
// between them. A report goes straight to the store, and not through a limiter's queue or
// breaker, so one that fails or hangs affects no decision.
package reports

import "net/url"

// Text is a name or a key. It is percent-encoded in JSON, which cannot carry every byte.
type Text string

// MarshalText implements encoding.TextMarshaler.
func (t Text) MarshalText() ([]byte, error) { return []byte(url.PathEscape(string(t))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(encoded []byte) error {
	text, err := url.PathUnescape(string(encoded))
	*t = Text(text)
	return err
}

// Status is a node as it is now.
type Status struct {
	Host     string    `json:"host"`
	PID      int       `json:"pid"`
	Limiters []Limiter `json:"limiters,omitempty"`
	Rules    []Rules   `json:"rules,omitempty"`
}

// Limiter is one limiter of a node.
type Limiter struct {
	Name Text `json:"name"`
	// Limit is empty if each key has its own.
	Limit    string    `json:"limit,omitempty"`
	Shadow   bool      `json:"shadow,omitempty"`
	Standing bool      `json:"standing,omitempty"`
	Outage   bool      `json:"outage,omitempty"`
	Keys     []KeyRate `json:"keys,omitempty"`
}

// KeyRate is an estimate of a key's recent decisions a second.
type KeyRate struct {
	Key      Text    `json:"key"`
	Admitted float32 `json:"admitted,omitempty"`
	Refused  float32 `json:"refused,omitempty"`
}

// Rules says which rules a node enforces.
type Rules struct {
	// Version is their number in Redis. It is 0 if they come from elsewhere, and Digest then names their File.
	Version int    `json:"version,omitempty"`
	Digest  string `json:"digest,omitempty"`
	// Path is the file that the node follows, if any.
	Path string `json:"path,omitempty"`
	// Problem is why the node could not read its rules when it last tried.
	Problem string `json:"problem,omitempty"`
	// File is the text that Digest names. It travels apart from the status, and only when it changes.
	File string `json:"-"`
}

// Step is what a node's limiters did in a few seconds, which end when the store gets it.
type Step struct {
	Seconds float64 `json:"seconds"`
	// Limiters leaves out those that did nothing.
	Limiters []NamedCounts `json:"limiters,omitempty"`
}

// NamedCounts is one limiter's part of a Step.
type NamedCounts struct {
	Name Text `json:"name"`
	Counts
}

// Counts has the meanings of lease.Stats, except that in shadow mode Refused and Failed count what would have been.
type Counts struct {
	Admitted float64 `json:"a,omitempty"`
	Refused  float64 `json:"r,omitempty"`
	Failed   float64 `json:"f,omitempty"`
	Degraded float64 `json:"d,omitempty"`
	Syncs    float64 `json:"s,omitempty"`
}

// Add adds a multiple of other.
func (c *Counts) Add(other Counts, times float64) {
	c.Admitted += times * other.Admitted
	c.Refused += times * other.Refused
	c.Failed += times * other.Failed
	c.Degraded += times * other.Degraded
	c.Syncs += times * other.Syncs
}

// Decisions is all of them, whatever their result.
func (c Counts) Decisions() float64 { return c.Admitted + c.Refused + c.Failed }
