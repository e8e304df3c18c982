// Package reportstore keeps the reports of package reports in Redis, and reads them back.
// Each call names one key, so it works on a Cluster and behind a proxy.
package reportstore

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/internal/protocol"
	"github.com/tokenlease/tokenlease/internal/reports"
)

//go:embed reports.lua
var source string

var script = redis.NewScript(source)

// ErrUnreadable says that what Redis holds for a node is not a report that this release can read.
var ErrUnreadable = errors.New("unreadable report")

// Store is the reports of the fleet whose Redis keys start with Prefix.
type Store struct {
	Client redis.UniversalClient
	Prefix string
}

// These keys look like those of a limiter with an empty name. None has one, so they clash with no bucket.
func (s Store) listKey() string            { return s.Prefix + ":nodes" }
func (s Store) nodeKey(node string) string { return s.Prefix + ":node:" + node }

// Write stores a report, and sets its Fresh.
func (s Store) Write(ctx context.Context, r *protocol.NodeReport) error {
	reply, err := script.Run(ctx, s.Client, []string{s.nodeKey(r.Node)}, "write", r.StepNumber, r.Step, r.Status, r.Files).StringSlice()
	if r.Fresh = slices.Contains(reply, "fresh"); err != nil || !r.Fresh && !r.Enlist {
		return err
	}
	return script.Run(ctx, s.Client, []string{s.listKey()}, "enlist", r.Node).Err()
}

// Nodes returns the IDs of the nodes that have reported in the last few minutes.
func (s Store) Nodes(ctx context.Context) ([]string, error) {
	list, err := s.Client.HGetAll(ctx, s.listKey()).Result()
	delete(list, "pruneAt")
	return slices.Sorted(maps.Keys(list)), err
}

// DatedStep is a step as Redis has it.
type DatedStep struct {
	reports.Step
	Number int64
	// End is on the reader's clock, however far that is from Redis's.
	End time.Time
}

// Read returns a node's status, and its steps from a number on, oldest first. There are none if its reports have expired.
func (s Store) Read(ctx context.Context, node string, from int64) (status reports.Status, steps []DatedStep, err error) {
	for {
		reply, err := script.Run(ctx, s.Client, []string{s.nodeKey(node)}, "read", from).StringSlice()
		if err != nil || len(reply) < 4 {
			return status, nil, err
		}
		for _, text := range reply[3:] {
			step, err := decodeStep(text, reply[0])
			if err != nil {
				return status, nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
			}
			steps, from = append(steps, step), max(from, step.Number+1)
		}
		if reply[1] == "more" {
			continue
		}
		if err := json.Unmarshal([]byte(reply[2]), &status); err != nil {
			return status, nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		return status, steps, nil
	}
}

func decodeStep(text, redisNow string) (step DatedStep, err error) {
	numberText, text, _ := strings.Cut(text, " ")
	endText, text, _ := strings.Cut(text, " ")
	number, badNumber := strconv.ParseInt(numberText, 10, 64)
	end, badEnd := strconv.ParseInt(endText, 10, 64)
	now, badNow := strconv.ParseInt(redisNow, 10, 64)
	step.Number, step.End = number, time.Now().Add(-time.Duration(max(0, now-end))*time.Millisecond)
	return step, errors.Join(badNumber, badEnd, badNow, json.Unmarshal([]byte(text), &step.Step))
}

// File returns the rules file that a node's status names by its digest, or "" if that has not arrived yet.
func (s Store) File(ctx context.Context, node, digest string) (string, error) {
	text, err := s.Client.HGet(ctx, s.nodeKey(node), "files").Bytes()
	if errors.Is(err, redis.Nil) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var files map[string]string
	if err := json.Unmarshal(text, &files); err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return files[digest], nil
}
