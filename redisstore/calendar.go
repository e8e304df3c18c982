package redisstore

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Redis's clock decides when a calendar quota is filled, but Redis knows no time zones. So a
// request lists the resets around the present, and the script picks its period from those. If
// this machine's clock is so far off that none fits, the script replies with its own time.

// wrongPeriod starts that reply.
const wrongPeriod = "?"

var errUnsteadyClock = errors.New("the server's clock jumps by more than a calendar period between two calls")

// resetsAround lists the resets that bound the period of a time and its two neighbours, in seconds.
func resetsAround(c *protocol.Calendar, t protocol.StoreTime) []int64 {
	resets := make([]int64, 0, 4)
	for periods := -1; periods <= 2; periods++ {
		resets = append(resets, time.UnixMicro(int64(c.Start(t, periods))).Unix())
	}
	return resets
}

// resets lists a request's resets by the best guess at Redis's clock, or nil if it has no calendar.
func (s *Store) resets(r *protocol.Request) []int64 {
	if r.Calendar == nil {
		return nil
	}
	return resetsAround(r.Calendar, protocol.StoreTime(time.Now().UnixMicro()+s.clockAhead.Load()))
}

// correctPeriods runs the calls that named the wrong periods again, and remembers how far
// off the clock is, so that later calls name the right ones.
func (s *Store) correctPeriods(ctx context.Context, syncs []*protocol.Exchange, calls []scriptCall, once bool) {
	var again []scriptCall
	var places []int
	for i := range calls {
		text, wrong := strings.CutPrefix(calls[i].reply, wrongPeriod)
		if !wrong {
			continue
		}
		now, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			calls[i].err = malformed(err)
			continue
		}
		s.clockAhead.Store(now - time.Now().UnixMicro())
		r := &syncs[i].Request
		again = append(again, scriptCall{key: calls[i].key, request: encodeSync(r, resetsAround(r.Calendar, protocol.StoreTime(now)))})
		places = append(places, i)
	}
	if len(again) == 0 {
		return
	}
	s.run(ctx, again, once)
	for j, i := range places {
		if calls[i] = again[j]; strings.HasPrefix(calls[i].reply, wrongPeriod) {
			calls[i].err = errUnsteadyClock
		}
	}
}

// resetAfter returns the reset that follows a time, as the script's cold path has just stored it.
func resetAfter(c *protocol.Calendar, now protocol.StoreTime) protocol.Reset {
	if c == nil {
		return protocol.Reset{}
	}
	at := c.Next(now)
	return protocol.Reset{At: at, In: time.Duration(at-now) * time.Microsecond}
}
