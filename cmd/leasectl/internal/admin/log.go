package admin

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/internal/reports"
	"github.com/tokenlease/tokenlease/lease"
)

const (
	// KeptChanges is how many records the log keeps.
	KeptChanges = 1000
	// MaxNoteLength is the most characters of a note that a record keeps.
	MaxNoteLength = 500
	// recordsInCall keeps each read of the log to about a millisecond.
	recordsInCall = 250
)

// Author is who makes a change, by their own machine's account.
type Author struct {
	User string `json:"user"`
	Host string `json:"host"`
	// Via is "command" or "console".
	Via string `json:"via"`
}

// ThisUser is the user who runs the process. What the system will not tell is left empty.
func ThisUser(via string) Author {
	author := Author{Via: via}
	if u, err := user.Current(); err == nil {
		author.User = u.Username
	}
	author.Host, _ = os.Hostname()
	return author
}

// A Record is one change in the log.
type Record struct {
	// Number counts from 1, and Time is on Redis's clock. The log sets both.
	Number int       `json:"-"`
	Time   time.Time `json:"-"`
	ID     string    `json:"id"`
	Author

	// Action is the name of the command that makes such a change, such as "pause" or "rules".
	Action  string       `json:"action"`
	Limiter reports.Text `json:"limiter,omitempty"`
	// Key is nil unless the change is to one key.
	Key    *reports.Text `json:"key,omitempty"`
	Detail string        `json:"detail,omitempty"`
	Note   string        `json:"note,omitempty"`
}

// Bucket returns the bucket that was changed, if there is one.
func (r *Record) Bucket() (ID, bool) {
	if r.Key == nil {
		return ID{}, false
	}
	return ID{string(r.Limiter), string(*r.Key)}, true
}

func recordOf(id ID, change lease.Change, note string) Record {
	r := Record{Action: string(change.Op), Limiter: reports.Text(id.Limiter), Key: new(reports.Text(id.Key)), Note: note}
	lasts := "for " + strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(change.For.String())
	if change.For == lease.Never {
		lasts = "until cleared"
	}
	switch change.Op {
	case lease.OpOverride:
		r.Detail = change.Limit.String() + " " + lasts
	case lease.OpPause:
		r.Detail = lasts
	case lease.OpGrant:
		r.Detail = fmt.Sprint(change.Tokens, " tokens")
	}
	return r
}

// Record adds a change to the log in the author's name. The change has been made by then, so a
// failure is only a warning: an error would invite the user to make it again.
func (a *Admin) Record(ctx context.Context, r Record) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.Timeout)
	defer cancel()
	r.Author = a.Author
	if err := a.Log.add(ctx, r); err != nil {
		a.Audit.Warn("the change was made, but may be missing from the log of changes", "error", err)
	}
}

//go:embed log.lua
var logLua string

var logScript = redis.NewScript(logLua)

// A Log is the last KeptChanges changes to a fleet's keys and rules.
type Log struct {
	client redis.UniversalClient
	key    string
}

func (l *Log) add(ctx context.Context, r Record) error {
	r.ID, r.Note = rand.Text()[:8], fmt.Sprintf("%.*s", MaxNoteLength, r.Note)
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return logScript.Run(ctx, l.client, []string{l.key}, "add", KeptChanges, text).Err()
}

// Read returns the records, newest first. Those of an earlier Read, if given, save reading them again.
func (l *Log) Read(ctx context.Context, known []Record) ([]Record, error) {
	var records []Record
	for before, count := 0, 1; ; count = recordsInCall {
		page, err := logScript.Run(ctx, l.client, []string{l.key}, "read", KeptChanges, before, count).StringSlice()
		if err != nil || len(page) == 0 {
			return records, err
		}
		for _, text := range page {
			r, err := decodeRecord(text)
			if err != nil {
				return nil, fmt.Errorf("the log of changes is damaged: %w", err)
			}
			if len(known) > 0 && r.ID == known[0].ID {
				records = slices.Concat(records, known)
				return records[:min(len(records), KeptChanges)], nil
			}
			records, before = append(records, r), r.Number
		}
	}
}

func decodeRecord(text string) (r Record, err error) {
	numberText, text, _ := strings.Cut(text, " ")
	timeText, text, _ := strings.Cut(text, " ")
	number, badNumber := strconv.Atoi(numberText)
	milliseconds, badTime := strconv.ParseInt(timeText, 10, 64)
	r.Number, r.Time = number, time.UnixMilli(milliseconds).UTC()
	return r, errors.Join(badNumber, badTime, json.Unmarshal([]byte(text), &r))
}
