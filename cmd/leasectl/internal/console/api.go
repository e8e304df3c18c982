package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// Every call of the page is a POST of JSON, so that no key or credential stands in a URL that is sent.
// Names and keys go both ways as display.Quote spells them, which shows every byte and hides none.

// maxRequest has room for the largest rules file with each of its bytes escaped.
const maxRequest = 8 * leaserules.MaxSize

// A refusal is an error that is not Redis's fault.
type refusal struct {
	status int
	error
}

func badInput(err error) error { return refusal{http.StatusBadRequest, err} }

func badInputf(format string, args ...any) error { return badInput(fmt.Errorf(format, args...)) }

// failure is the body of any answer but 200. With 503, Away says that Redis gave no answer at all.
type failure struct {
	Error string `json:"error"`
	Away  bool   `json:"away,omitempty"`
}

// answer serves a function as JSON.
func answer[In, Out any](c *Console, f func(context.Context, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), c.config.Timeout)
		defer cancel()
		var in In
		var out Out
		err := decode(w, r, &in)
		if err == nil {
			out, err = f(ctx, in)
		}
		w.Header().Set("Content-Type", "application/json")
		if err == nil {
			_ = json.NewEncoder(w).Encode(out) // fails only if the page has gone
			return
		}
		status := statusOf(err)
		_, answered := errors.AsType[redis.Error](err)
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(failure{c.config.Redact(err.Error()), status == http.StatusServiceUnavailable && !answered})
	})
}

func decode[In any](w http.ResponseWriter, r *http.Request, in *In) error {
	if r.Method != http.MethodPost {
		return nil
	}
	// No form can send this type, and no script of another site may without asking first.
	if r.Header.Get("Content-Type") != "application/json" {
		return refusal{http.StatusUnsupportedMediaType, errors.New("the request must be application/json")}
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(in); err != nil {
		return badInputf("reading the request: %w", err)
	}
	return nil
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.status
	}
	if _, stale := errors.AsType[*leaserules.StaleError](err); stale {
		return http.StatusConflict
	}
	if errors.Is(err, lease.ErrBadBucket) || errors.Is(err, leaserules.ErrNoVersion) {
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// reads serves a function that needs Redis.
func reads[In, Out any](c *Console, f func(*fleet, context.Context, In) (Out, error)) http.Handler {
	return answer(c, func(ctx context.Context, in In) (out Out, err error) {
		fleet, err := c.connect(ctx)
		if err != nil {
			return out, err
		}
		return f(fleet, ctx, in)
	})
}

// writes serves a function that changes something, unless the console is read-only.
func writes[In, Out any](c *Console, f func(*fleet, context.Context, In) (Out, error)) http.Handler {
	if !c.config.ReadOnly {
		return reads(c, f)
	}
	return answer(c, func(context.Context, struct{}) (struct{}, error) {
		return struct{}{}, refusal{http.StatusForbidden, errors.New("this console was started with --read-only")}
	})
}
