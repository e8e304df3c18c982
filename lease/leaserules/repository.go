package leaserules

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// KeptVersions is how many versions of the rules a Repository keeps.
const KeptVersions = 50

var (
	// ErrNoRules says that Redis holds no rules: none were applied, or it has lost them.
	ErrNoRules = errors.New("there are no rules in Redis")
	// ErrNoVersion says that a version never existed, or is no longer kept.
	ErrNoVersion = errors.New("no such version of the rules")
)

// A StaleError refuses a write that would overwrite rules which its author has not seen.
type StaleError struct {
	// Replaces is the version that the write named.
	Replaces int
	// Current is the newest version, without its text. Its Number is 0 if there is none.
	Current Version
}

func (e *StaleError) Error() string {
	return fmt.Sprintf("the rules are at version %d, and this change replaces version %d", e.Current.Number, e.Replaces)
}

// A Version is the rules as one write left them.
type Version struct {
	// Number counts from 1.
	Number int `json:"version"`
	// Time is on Redis's clock.
	Time   time.Time `json:"time"`
	Author string    `json:"author"`
	Note   string    `json:"note"`
	// Rules is how many the file has.
	Rules int `json:"rules"`
	// Text is the file. History and StaleError leave it out.
	Text string `json:"text,omitempty"`

	stamp string
}

// Parse reads the version's text.
func (v Version) Parse() (*Rules, error) {
	return parseNamed(fmt.Sprintf("version %d of the rules", v.Number), []byte(v.Text))
}

// An Edit describes a write.
type Edit struct {
	// Replaces is the version that the author started from, or 0 if Redis had no rules.
	Replaces int
	// Author and Note are for the history, and may be empty.
	Author, Note string
}

// about is the part of a Version that is stored as JSON.
type about struct {
	Author string `json:"author"`
	Note   string `json:"note"`
	Rules  int    `json:"rules"`
}

//go:embed repository.lua
var repositoryLua string

var repositoryScript = redis.NewScript(repositoryLua)

// A Repository keeps a fleet's rules in Redis, with their last [KeptVersions] versions.
type Repository struct {
	client redis.UniversalClient
	key    string
}

// NewRepository returns the repository of the fleet whose Redis keys start with prefix,
// which as a rule is redisstore.DefaultPrefix. It does not call Redis.
func NewRepository(client redis.UniversalClient, prefix string) *Repository {
	// The key looks like one of a limiter with an empty name. None has one, so it clashes with no bucket.
	return &Repository{client: client, key: prefix + ":rules"}
}

func (r *Repository) run(ctx context.Context, operation string, args ...any) ([]string, error) {
	return repositoryScript.Run(ctx, r.client, []string{r.key}, append([]any{operation, KeptVersions}, args...)...).StringSlice()
}

// Current returns the version in force, or [ErrNoRules].
func (r *Repository) Current(ctx context.Context) (Version, error) {
	return r.get(ctx, 0, ErrNoRules)
}

// Get returns one version, or [ErrNoVersion].
func (r *Repository) Get(ctx context.Context, number int) (Version, error) {
	missing := fmt.Errorf("%w: %d is not among the last %d", ErrNoVersion, number, KeptVersions)
	if number < 1 {
		return Version{}, missing
	}
	return r.get(ctx, number, missing)
}

func (r *Repository) get(ctx context.Context, number int, missing error) (Version, error) {
	reply, err := r.run(ctx, "get", number)
	if err != nil {
		return Version{}, fmt.Errorf("reading the rules: %w", err)
	}
	if len(reply) == 0 {
		return Version{}, missing
	}
	v, err := decodeVersion(reply[1:])
	v.Text = reply[0]
	return v, err
}

// History returns the kept versions, newest first and without their text.
func (r *Repository) History(ctx context.Context) ([]Version, error) {
	reply, err := r.run(ctx, "history")
	if err != nil {
		return nil, fmt.Errorf("reading the history of the rules: %w", err)
	}
	history := []Version{}
	for fields := range slices.Chunk(reply, 2) {
		v, err := decodeVersion(fields)
		if err != nil {
			return nil, err
		}
		history = append(history, v)
	}
	return history, nil
}

// Put makes rules the newest version, and returns that. It fails with a [*StaleError]
// unless the edit replaces the current version. If the current version has the very
// same text, Put returns it and writes nothing.
func (r *Repository) Put(ctx context.Context, rules *Rules, edit Edit) (Version, error) {
	description, err := json.Marshal(about{edit.Author, edit.Note, len(rules.list)})
	if err != nil {
		return Version{}, err
	}
	reply, err := r.run(ctx, "put", edit.Replaces, rules.text, description)
	if err != nil {
		return Version{}, fmt.Errorf("writing the rules: %w", err)
	}
	var current Version
	if len(reply) > 1 {
		current, err = decodeVersion(reply[1:])
	}
	if err == nil && reply[0] == "stale" {
		return Version{}, &StaleError{Replaces: edit.Replaces, Current: current}
	}
	current.Text = rules.text
	return current, err
}

// Rollback puts the text of an earlier version as the newest, so the history loses nothing.
func (r *Repository) Rollback(ctx context.Context, number int, edit Edit) (Version, error) {
	earlier, err := r.Get(ctx, number)
	if err != nil {
		return Version{}, err
	}
	rules, err := earlier.Parse()
	if err != nil {
		return Version{}, err
	}
	if edit.Note == "" {
		edit.Note = fmt.Sprint("rollback to version ", number)
	}
	return r.Put(ctx, rules, edit)
}

// stamp tells versions apart with one short read. A number alone would not, because
// numbers start again from 1 if Redis loses its data.
func (r *Repository) stamp(ctx context.Context) (string, error) {
	stamp, err := r.client.HGet(ctx, r.key, "current").Result()
	switch {
	case errors.Is(err, redis.Nil):
		return "", ErrNoRules
	case err != nil:
		return "", fmt.Errorf("reading the rules: %w", err)
	}
	return stamp, nil
}

// decodeVersion reads a stamp and the JSON that follows it.
func decodeVersion(fields []string) (Version, error) {
	if len(fields) != 2 {
		return Version{}, errors.New("the rules in Redis are damaged: a version has no description")
	}
	var number int
	var milliseconds int64
	var a about
	_, err := fmt.Sscan(fields[0], &number, &milliseconds)
	if err = errors.Join(err, json.Unmarshal([]byte(fields[1]), &a)); err != nil {
		return Version{}, fmt.Errorf("the rules in Redis are damaged: %w", err)
	}
	return Version{
		Number: number, Time: time.UnixMilli(milliseconds).UTC(),
		Author: a.Author, Note: a.Note, Rules: a.Rules, stamp: fields[0],
	}, nil
}
