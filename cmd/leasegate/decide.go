package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// An answer is the body of every response of /v1/decide.
type answer struct {
	Allowed bool   `json:"allowed"`
	Error   string `json:"error,omitempty"`
	// Rule refused the request, or else has the least remaining.
	Rule       string        `json:"rule,omitempty"`
	RetryAfter *float64      `json:"retry_after_seconds,omitempty"`
	Limits     []limitAnswer `json:"limits"`
}

type limitAnswer struct {
	Rule       string   `json:"rule"`
	Allowed    bool     `json:"allowed"`
	Reason     string   `json:"reason"`
	Limit      string   `json:"limit"`
	Remaining  int      `json:"remaining"`
	RetryAfter *float64 `json:"retry_after_seconds,omitempty"`
	ResetAfter *float64 `json:"reset_after_seconds,omitempty"`
}

// seconds is nil for a wait that is over, or never will be.
func seconds(d time.Duration) *float64 {
	if d == 0 || d == lease.Never {
		return nil
	}
	return new(d.Seconds())
}

func (g *gate) decide(w http.ResponseWriter, r *http.Request) {
	status, a := g.answer(w, r)
	if a.Limits == nil {
		a.Limits = []limitAnswer{}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(a) // this fails only if the caller has left
}

func (g *gate) answer(w http.ResponseWriter, r *http.Request) (status int, a answer) {
	request, err := readQuestion(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil {
		return http.StatusBadRequest, answer{Error: err.Error()}
	}
	checks, err := g.rules.Checks(&request)
	if err != nil {
		return leasehttp.StatusOf(err), answer{Error: g.explain(err)}
	}
	results := make([]lease.Decision, len(checks))
	d, err := lease.AllowAllInto(r.Context(), results, checks...)
	if err != nil {
		return leasehttp.StatusOf(err), answer{Error: g.explain(err), Rule: d.Name}
	}
	leasehttp.SetHeaders(w.Header(), d, checks, results)

	a = answer{Allowed: d.Allowed}
	if !d.Shadow {
		a.Rule, a.RetryAfter = d.Name, seconds(d.RetryAfter)
	}
	for _, result := range results {
		if isToldOf(&result) {
			a.Limits = append(a.Limits, limitAnswer{
				Rule: result.Name, Allowed: result.Allowed, Reason: result.Reason.String(), Limit: result.Limit.String(),
				Remaining: result.Remaining, RetryAfter: seconds(result.RetryAfter), ResetAfter: seconds(result.ResetAfter),
			})
		}
	}
	if !d.Allowed {
		return http.StatusTooManyRequests, a
	}
	return http.StatusOK, a
}

// isToldOf leaves out shadow rules, which callers must not act on, and rules that gave no answer.
func isToldOf(result *lease.Decision) bool { return !result.Shadow && result.Reason != lease.Undecided }

const questionForm = `the body must be like {"attributes": {"team": "a"}, "cost": 900}`

// readQuestion rejects what it does not understand, since a request that loses an
// attribute to a slip would pass the rules that match on it.
func readQuestion(body io.Reader) (request leaserules.Request, err error) {
	var question struct {
		Attributes map[string]any `json:"attributes"`
		Cost       json.Number    `json:"cost"`
	}
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	decoder.UseNumber() // a float would give two long user numbers one bucket
	if err = decoder.Decode(&question); err == nil {
		if _, err = decoder.Token(); err == nil {
			err = errors.New("there is more after the first value")
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
	}
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return request, fmt.Errorf("the body is over %d KiB", maxBodyBytes>>10)
	case errors.Is(err, io.EOF), errors.As(err, new(*json.UnmarshalTypeError)), err == nil && question.Attributes == nil:
		return request, errors.New(questionForm)
	case err != nil:
		return request, fmt.Errorf("%s: %w", questionForm, err)
	}

	if question.Cost != "" {
		cost, err := question.Cost.Float64()
		if request.Cost = int(cost); err != nil || cost < 1 || cost > lease.MaxTokens || float64(request.Cost) != cost {
			return request, fmt.Errorf("the cost must be a whole number from 1 to %g", float64(lease.MaxTokens))
		}
	}
	// In order, so that of two spellings of one name the same always counts.
	for _, name := range slices.Sorted(maps.Keys(question.Attributes)) {
		var text string
		switch value := question.Attributes[name].(type) {
		case string:
			text = value
		case json.Number:
			text = value.String()
		case bool:
			text = strconv.FormatBool(value)
		case nil:
		default:
			return request, fmt.Errorf("the attribute %q must be a string, a number or a boolean", name)
		}
		if err := request.Set(name, text); err != nil {
			return request, err
		}
	}
	return request, nil
}
