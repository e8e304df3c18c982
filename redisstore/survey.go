package redisstore

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/tokenlease/tokenlease/lease"
)

// surveyBatch keeps each script call of a survey to a few milliseconds.
const surveyBatch = 64

// survey tells a limiter's roster of every key whose shares may not be used.
func (s *Store) survey(ctx context.Context, limiter string) error {
	var keys []string
	flush := func() error {
		calls := make([]scriptCall, len(keys))
		for i, key := range keys {
			calls[i] = scriptCall{key: s.Key(limiter, key), request: (&request{Op: opInspect}).encode()}
		}
		if len(calls) > 0 {
			s.run(ctx, calls, false)
		}
		var notes []note
		for i, c := range calls {
			if c.err != nil && !errors.Is(c.err, lease.ErrBadBucket) {
				return c.err
			}
			if b, err := decodeBucket(c.reply); err == nil {
				if n := surveyNote(keys[i], b); n.Held > 0 || n.Period > 0 {
					notes = append(notes, n)
				}
			}
		}
		keys = keys[:0]
		if len(notes) == 0 {
			return nil
		}
		_, err := s.askRoster(ctx, limiter, rosterRequest{Op: "note", Notes: notes})
		return err
	}
	err := s.Scan(ctx, func(name, key string) error {
		if name == limiter {
			keys = append(keys, key)
		}
		if len(keys) < surveyBatch {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// surveyNote says for how long a bucket keeps nodes from their shares of it.
//
// A bucket that was used without a standing lease has kept nothing back for the shares, and
// refills at the whole rate. If it lacks much, they wait until it is full.
func surveyNote(key string, b lease.Bucket) note {
	const muchOfBurst = 1.0 / 8
	n := note{Key: keyBytes(key), Held: span(toMicrosUp(max(b.OverrideFor, b.PausedFor))), Period: toMicrosUp(b.RecalledFor)}
	missing := float64(b.Limit.Burst) - b.Level
	if !b.Standing && b.Limit.Rate > 0 && missing > muchOfBurst*float64(b.Limit.Burst) {
		n.Period = micros(math.Ceil(min(missing/float64(b.Limit.Rate)*float64(toMicros(time.Second)), float64(toMicros(lease.Never)))))
	}
	return n
}
