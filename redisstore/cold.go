package redisstore

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/lease"
)

// decodeCold reads a stored bucket of the kind that lua/cold.lua writes, as Inspect would at a
// time on Redis's clock. It returns false for any other text, which only the script can read.
func decodeCold(text string, now time.Time) (b lease.Bucket, ok bool) {
	rest, isVersion1 := strings.CutPrefix(text, "1,")
	levelText, rest, _ := strings.Cut(rest, ",")
	atText, rest, _ := strings.Cut(rest, ",")
	rateText, rest, _ := strings.Cut(rest, ",")
	burstText, rest, _ := strings.Cut(rest, ",{")
	extras, _, hasReceipts := strings.Cut(rest, `},"`)
	if !isVersion1 || !hasReceipts {
		return b, false
	}
	level, levelErr := strconv.ParseFloat(levelText, 64)
	at, atErr := strconv.ParseInt(atText, 10, 64)
	perSecond, rateErr := strconv.ParseFloat(rateText, 64)
	burst, burstErr := strconv.Atoi(burstText)
	idle := now.Sub(time.UnixMicro(at))
	if errors.Join(levelErr, atErr, rateErr, burstErr) != nil || idle < 0 || burst == 0 || perSecond >= lease.MaxTokens {
		return b, false
	}
	if perSecond < 0 {
		perSecond /= -time.Hour.Seconds()
	}
	b = lease.Bucket{Stored: true, Limit: lease.Limit{Rate: rate.Limit(perSecond), Burst: burst}}
	if extras, b.Refused = strings.CutPrefix(extras, `"refused":1`); b.Refused {
		extras, b.RefusedAgo = strings.TrimPrefix(extras, ","), idle
	}
	switch extras {
	case "":
	case `"standing":1`: // the key has not been recalled, so the shares have their part of the rate
		b.Standing, perSecond = true, perSecond*(1-protocol.StandingRate)
	default:
		resetAt, err := strconv.ParseInt(strings.TrimPrefix(extras, `"resetAt":`), 10, 64)
		if b.ResetIn = time.UnixMicro(resetAt).Sub(now); err != nil || b.ResetIn <= 0 {
			return lease.Bucket{}, false
		}
	}
	b.Level = min(float64(burst), level+perSecond*idle.Seconds())
	return b, true
}
