package lease

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/localcache"
)

// SetLimit changes this node's limit for all keys. A raised burst can be spent
// at once, and a lowered one cuts a bucket down to it. Of nodes that disagree the larger limit stands, so a lower
// one binds one lease TTL after the last node has adopted it.
func (l *Limiter) SetLimit(limit Limit) error {
	if l.closed() {
		return ErrClosed
	}
	if err := limit.Validate(); err != nil {
		return err
	}
	if err := l.checkReset(limit); err != nil {
		return err
	}
	if l.limit.Load().Limit != limit {
		l.limit.Store(&datedLimit{limit, l.now()})
		l.logger.Info("rate limit changed", "limiter", l.name, "change", "set limit", "limit", limit.String())
		l.cache.Reconsider()
	}
	return nil
}

// Override sets one key's limit for the whole fleet, for ttl, or with a ttl of 0
// until ClearOverride. Like the other changes below it holds on this node when
// it returns, and on the others within about one lease TTL. A node whose own limit
// for the key is Unlimited never asks the store, and so sees none of them.
func (l *Limiter) Override(ctx context.Context, key string, limit Limit, ttl time.Duration) error {
	if err := limit.Validate(); err != nil {
		return err
	}
	if ttl < 0 {
		return fmt.Errorf("invalid TTL: %v, and must be 0 or more", ttl)
	}
	change := Change{Op: OpOverride, Limit: limit, For: ttl}
	if ttl == 0 {
		change.For = Never
	}
	return l.apply(ctx, key, change, slog.String("limit", limit.String()), slog.Duration("ttl", ttl))
}

// ClearOverride ends the key's override and its pause, if any.
func (l *Limiter) ClearOverride(ctx context.Context, key string) error {
	return l.apply(ctx, key, Change{Op: OpClear})
}

// Pause refuses the key on every node for d, and holds its waiters. The bucket
// keeps refilling. A pause that has longer to run stays as it is.
func (l *Limiter) Pause(ctx context.Context, key string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("invalid pause: %v, and must be more than 0", d)
	}
	return l.apply(ctx, key, Change{Op: OpPause, For: d}, slog.Duration("ttl", d))
}

// Reset fills the key's bucket, forgives its debt and ends its grants. Overrides and pauses
// stay. On a key that Allow has just used and this node does not lease, it is one call to the store.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	if l.cache.Holds(key) {
		l.refresh(ctx, key) // the part under this node's lease would not be filled
	}
	return l.apply(ctx, key, Change{Op: OpReset})
}

// Grant gives the key n tokens on top of what it has, even if its bucket is full. They last
// until they are spent, or until Reset or a reset of WithReset. A limit with a rate uses them
// only when its own tokens run out, and no one call can take more than the burst.
//
// A grant is never sent twice, so after an error Inspect tells whether it arrived.
func (l *Limiter) Grant(ctx context.Context, key string, n int) error {
	if err := within("the count", int64(n), 1, MaxTokens); err != nil {
		return fmt.Errorf("invalid grant: %w", err)
	}
	return l.apply(ctx, key, Change{Op: OpGrant, Tokens: n}, slog.Int("tokens", n))
}

// Inspect reads the key's bucket from the store.
func (l *Limiter) Inspect(ctx context.Context, key string) (Bucket, error) {
	b, err := bounded(ctx, l, key, func(ctx context.Context) (Bucket, error) {
		return l.store.Inspect(ctx, l.name, key)
	})
	if err != nil || b.Overridden || b.Limit != Blocked {
		return b, err
	}
	// No node has named a limit for the key, so its first call finds this one's, full.
	limit, _, err := l.limitOf(key)
	b.Limit, b.Level = publicLimit(limit), float64(limit.Burst)
	return b, err
}

func (l *Limiter) apply(ctx context.Context, key string, change Change, details ...slog.Attr) error {
	_, err := bounded(ctx, l, key, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, l.store.Apply(ctx, l.name, key, change)
	})
	if err != nil {
		return err
	}
	l.logger.LogAttrs(ctx, slog.LevelInfo, "rate limit changed", append([]slog.Attr{
		slog.String("limiter", l.name), slog.String("change", string(change.Op)), keyHash(key),
	}, details...)...)
	if change.Op != OpClear && change.Op != OpGrant {
		l.cache.NoteChange(key, change.Op == OpReset)
	}
	if l.cache.Knows(key) && !l.cache.Holds(key) {
		// This waits for a sync in flight, whose reply may be from before the change.
		l.ask(context.WithoutCancel(ctx), localcache.AwaitReturn, key, 1)
	}
	if l.cache.Holds(key) {
		l.refresh(ctx, key)
	} else {
		l.cache.Learn(key, change.local())
	}
	return nil
}

func (c Change) local() localcache.Change {
	switch {
	case c.Op == OpOverride && c.Limit.unlimited():
		return localcache.Change{Override: c.For, Limit: protocol.Limit{Rate: MaxTokens, Burst: min(MaxTokens, math.MaxInt)}}
	case c.Op == OpOverride:
		return localcache.Change{Override: c.For, Limit: c.Limit.local()}
	case c.Op == OpPause:
		return localcache.Change{Pause: c.For}
	}
	return localcache.Change{Clear: c.Op == OpClear}
}

// keyHash stands for a key in the log, since keys are personal data.
func keyHash(key string) slog.Attr {
	hash := sha256.Sum256([]byte(key))
	return slog.String("key_hash", hex.EncodeToString(hash[:8]))
}

// refresh brings this node's lease and waiters up to date with a change. If
// it fails, the node stops using its lease, and learns of the change at its next sync.
func (l *Limiter) refresh(ctx context.Context, key string) {
	l.ask(context.WithoutCancel(ctx), localcache.Refresh, key, 1)
}

// bounded runs an operator's request, and stops waiting for it at the store timeout.
func bounded[T any](ctx context.Context, l *Limiter, key string, request func(context.Context) (T, error)) (T, error) {
	var none T
	if err := l.check(ctx, localcache.Refresh, key, 1); err != nil {
		return none, err
	}
	limited, cancel := l.transport.WithTimeout(ctx, l.name, key)
	defer cancel()
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = request(limited)
		done <- err
	}()
	var cause error
	select {
	case cause = <-done:
		if cause == nil {
			return value, nil
		}
	case <-limited.Done():
	}
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	if limited.Err() != nil {
		cause = context.Cause(limited)
	}
	return none, fmt.Errorf("%w: %w", ErrUnavailable, cause)
}
