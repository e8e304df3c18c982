package redisstore

import (
	"context"
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
)

// notesInCall keeps each of a survey's calls to the roster to a few milliseconds.
const notesInCall = 256

// survey tells a limiter's roster of every key whose shares may not be used.
func (s *Store) survey(ctx context.Context, limiter string) error {
	var notes []note
	tell := func() error {
		_, err := s.askRoster(ctx, limiter, rosterRequest{Op: "note", Notes: notes})
		notes = nil
		return err
	}
	err := s.InspectAll(ctx, limiter, func(found Found) error {
		if n := surveyNote(found.Key, found.Bucket); n.Held > 0 || n.Period > 0 {
			notes = append(notes, n)
		}
		if len(notes) < notesInCall {
			return nil
		}
		return tell()
	})
	if err != nil || len(notes) == 0 {
		return err
	}
	return tell()
}

// surveyNote says for how long a bucket keeps nodes from their shares of it.
//
// A bucket that was used without a standing lease has kept nothing back for the shares, and
// refills at the whole rate. If it lacks much, they wait until it is full.
func surveyNote(key string, b lease.Bucket) note {
	const muchOfBurst = 1.0 / 8
	n := note{Key: keyBytes(key), Held: span(toMicrosUp(max(b.OverrideFor, b.PausedFor))), Period: toMicrosUp(b.RecalledFor)}
	missing := float64(b.Limit.Burst) - b.Level
	standingCap, _ := protocol.Limit{Rate: float64(b.Limit.Rate), Burst: b.Limit.Burst}.Standing()
	if !b.Standing && standingCap > 0 && missing > muchOfBurst*float64(b.Limit.Burst) {
		seconds := min(missing/float64(b.Limit.Rate), lease.Never.Seconds())
		n.Period = micros(math.Ceil(seconds * float64(toMicros(time.Second))))
	}
	return n
}
