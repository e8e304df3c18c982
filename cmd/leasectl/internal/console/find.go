package console

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasehttp"
)

// inspectEach reads some buckets, and leaves out those that are unreadable.
func (f *fleet) inspectEach(ctx context.Context, ids []admin.ID) ([]admin.Entry, error) {
	entries := make([]admin.Entry, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * parallelReads)
	for i, id := range ids {
		group.Go(func() (err error) {
			entries[i].ID = id
			if entries[i].Bucket, err = f.Store.Inspect(ctx, id.Limiter, id.Key); errors.Is(err, lease.ErrBadBucket) {
				return nil
			}
			return err
		})
	}
	return entries, group.Wait()
}

type search struct {
	// Limiter is empty for all of them.
	Limiter, Text string
	// Credential says that Text is a secret, which is hashed and goes no further.
	Credential bool
}

// guesses returns the keys that the text may stand for, in the order in which to try them. Hashes
// come first, so that a credential in use is found without being sent to Redis as a key, even if
// the user did not mark it as one.
func (s search) guesses() ([]string, error) {
	text := strings.TrimSpace(s.Text)
	if text == "" {
		return nil, badInputf(`type a key, or "" for the empty one`)
	}
	if lease.IsHashedCredential(text) {
		return []string{text}, nil
	}
	// A token is often pasted without its scheme.
	guesses := []string{lease.HashCredential("Bearer " + text), lease.HashCredential(text)}
	if s.Credential {
		return guesses, nil
	}
	key, err := unquote(text)
	if err != nil {
		return nil, err
	}
	if len(key) > lease.MaxKeyLength { // only a credential can be so long
		return guesses, nil
	}
	if address := leasehttp.ClientAddr(key, nil); address.IsValid() {
		return slices.Compact([]string{leasehttp.AddrKey(address), key}), nil
	}
	return append(guesses, key), nil
}

type findings struct {
	// Key is what the text stands for if nothing is found.
	Key   string      `json:"key"`
	Found []bucketRow `json:"found"`
}

// findKey lists the limiters in which a key has a bucket, or is among the top keys.
func (f *fleet) findKey(ctx context.Context, in search) (findings, error) {
	guesses, err := in.guesses()
	if err != nil {
		return findings{}, err
	}
	only, err := unquote(in.Limiter)
	if err != nil {
		return findings{}, err
	}
	v, err := f.view(ctx)
	if err != nil {
		return findings{}, err
	}
	names, rates := []string{only}, v.keyRates(only)
	if only == "" {
		names = slices.Sorted(maps.Keys(v.limiters))
	}
	out := findings{Key: display.Quote(guesses[len(guesses)-1]), Found: []bucketRow{}}
	for i, key := range guesses {
		if isSecret := len(out.Found) > 0 && lease.IsHashedCredential(guesses[i-1]); isSecret && !lease.IsHashedCredential(key) {
			break
		}
		ids := make([]admin.ID, len(names))
		for i, name := range names {
			ids[i] = admin.ID{Limiter: name, Key: key}
		}
		entries, err := f.inspectEach(ctx, ids)
		if err != nil {
			return findings{}, err
		}
		for _, e := range entries {
			if _, busy := rates[e.ID]; busy || e.Stored {
				out.Found = append(out.Found, newBucketRow(e))
			}
		}
	}
	return out, nil
}
