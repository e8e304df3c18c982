package console

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

type keyPage struct {
	keyName
	Bucket  display.Bucket `json:"bucket"`
	Verdict verdict        `json:"verdict"`
	Limit   string         `json:"limit"`
	// OwnLimits are the limiter's, which an override replaces.
	OwnLimits []string `json:"ownLimits"`
	// Left includes the tokens in leases. It is nil if Redis knows no finite limit for the key.
	Left *int `json:"left"`
	// Rate is nil unless the key is among some node's top keys.
	Rate *keyRate `json:"rate"`
	// Known says that the console has seen the limiter's name elsewhere, so it is not misspelt.
	Known   bool               `json:"known"`
	Rule    []leaserules.Field `json:"rule"`
	Changes []changeRow        `json:"changes"`
}

func (f *fleet) key(ctx context.Context, in keyName) (keyPage, error) {
	id, err := in.id()
	if err != nil {
		return keyPage{}, err
	}
	v, err := f.view(ctx)
	if err != nil {
		return keyPage{}, err
	}
	entry, err := f.Inspect(ctx, id)
	if err != nil {
		return keyPage{}, err
	}
	records, err := f.log.read(ctx, f.Log)
	if err != nil {
		return keyPage{}, err
	}

	out := keyPage{keyName: nameOf(id), Bucket: display.NewBucket(entry), Known: entry.Stored || v.limiters[id.Limiter] != nil}
	l := v.limiter(id.Limiter)
	out.Limit, out.OwnLimits = out.Bucket.LimitText(), l.limits()
	facts := evidence{Entry: entry, ownLimits: out.OwnLimits, shadow: l.shadow(), outage: v.row(id.Limiter).Outage}
	if out.Bucket.Level != nil {
		next, err := f.Peek(ctx, entry)
		if err != nil {
			return keyPage{}, err
		}
		out.Left, facts.next = &next.Remaining, &next
	} else if out.Bucket.Limit == nil && len(out.OwnLimits) > 0 {
		out.Limit = strings.Join(out.OwnLimits, " or ")
	}
	if rate, busy := v.keyRates(id.Limiter)[id]; busy {
		out.Rate, facts.rate = &rate, rate
	}
	if out.Verdict = facts.verdict(); l.rule != nil {
		out.Rule = l.rule.Fields()
	}
	for _, r := range records {
		if changed, ok := r.Bucket(); ok && changed == id && len(out.Changes) < topKeys {
			out.Changes = append(out.Changes, newChangeRow(r))
		}
	}
	return out, nil
}

// keyChange is a form as the user has filled it in.
type keyChange struct {
	keyName
	Action                   lease.Op
	Limit, For, Tokens, Note string
}

func (in keyChange) change() (admin.Change, error) {
	switch in.Action {
	case lease.OpOverride:
		limit, err := lease.ParseLimit(in.Limit)
		var ttl time.Duration
		if err == nil && strings.TrimSpace(in.For) != "" {
			ttl, err = admin.ParseDuration(in.For)
		}
		return admin.Override(limit, ttl), err
	case lease.OpPause:
		return admin.ParsePause(in.For)
	case lease.OpGrant:
		return admin.ParseGrant(in.Tokens)
	case lease.OpReset:
		return (*lease.Limiter).Reset, nil
	case lease.OpClear:
		return (*lease.Limiter).ClearOverride, nil
	}
	return nil, errors.New("no such action: " + strconv.Quote(string(in.Action)))
}

func (f *fleet) changeKey(ctx context.Context, in keyChange) (bucketRow, error) {
	id, err := in.id()
	if err != nil {
		return bucketRow{}, err
	}
	change, err := in.change()
	if err != nil {
		return bucketRow{}, badInput(err)
	}
	entry, err := f.Change(ctx, id, change, in.Note)
	if err != nil && !errors.Is(err, lease.ErrUnavailable) && ctx.Err() == nil {
		err = badInput(err) // the limiter has turned it down
	}
	return newBucketRow(entry), err
}
