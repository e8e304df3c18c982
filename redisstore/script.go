package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/lease"
)

// scriptCall is one key's request to the script, and what came of it.
type scriptCall struct {
	key, request string
	reply        string
	err          error
}

func (c scriptCall) lacksScript() bool {
	return c.err != nil && redis.HasErrorPrefix(c.err, "NOSCRIPT")
}

// command is a run of the script, which go-redis sends again after a lost reply
// unless once is set.
type command struct {
	*redis.StringSliceCmd
	once bool
}

func (c command) NoRetry() bool { return c.once }

func newCommand(ctx context.Context, calls []scriptCall, once, withSource bool) command {
	args := make([]any, 3, 3+2*len(calls))
	args[0], args[1], args[2] = "evalsha", digest, len(calls)
	if withSource {
		args[0], args[1] = "eval", source
	}
	for i := range calls {
		args = append(args, &calls[i].key)
	}
	for i := range calls {
		args = append(args, &calls[i].request)
	}
	return command{redis.NewStringSliceCmd(ctx, args...), once}
}

// read looks at the value before the error, because a Cluster pipeline can mark
// a command that succeeded as failed.
func (c command) read(calls []scriptCall) {
	replies, err := c.Result()
	if len(replies) == len(calls) {
		err = nil
	} else if err == nil {
		err = fmt.Errorf("the script gave %d replies for %d keys", len(replies), len(calls))
	}
	for i := range calls {
		call := &calls[i]
		switch call.err = err; {
		case err != nil:
		case len(replies[i]) > 0 && replies[i][0] == '!':
			call.err = fmt.Errorf("%w: %s", lease.ErrBadBucket, replies[i][1:])
		case len(replies[i]) > 0 && replies[i][0] == '-':
			call.err = serverFault(replies[i][1:])
		default:
			call.reply = replies[i]
		}
	}
}

// serverFault is the error of a command that failed inside the script. There Redis
// words an ACL denial as a plain ERR, in one way in version 7.0 and in another later,
// so it gets the code that the same denial has outside a script.
func serverFault(text string) error {
	if strings.HasPrefix(text, "ERR The user executing the script") || strings.HasPrefix(text, "ERR ACL failure in script") {
		text = "NOPERM" + strings.TrimPrefix(text, "ERR")
	}
	return errors.New(text)
}

// run makes the calls in one round trip, and a second if Redis lacks the script.
func (s *Store) run(ctx context.Context, calls []scriptCall, once bool) {
	if s.shardOf != nil && !s.mapped.Load() {
		_, err := s.shardOf(ctx, calls[0].key)
		s.mapped.Store(err == nil)
	}
	s.withClient(ctx, func(client redis.UniversalClient) {
		send := callEach
		if len(calls) == 1 || s.inProcess || s.oneServer.holds(ctx, client, s.prefix) {
			send = callTogether
		}
		send(ctx, client, calls, once, false)
		if slices.ContainsFunc(calls, scriptCall.lacksScript) {
			send(ctx, client, calls, once, true)
		}
	})
}

// callTogether puts all the keys in one call.
func callTogether(ctx context.Context, client redis.UniversalClient, calls []scriptCall, once, withSource bool) {
	cmd := newCommand(ctx, calls, once, withSource)
	cmd.SetErr(client.Process(ctx, cmd))
	cmd.read(calls)
}

// callEach makes a call for each key, in a pipeline. With the source, it repeats only those
// that found no script.
func callEach(ctx context.Context, client redis.UniversalClient, calls []scriptCall, once, withSource bool) {
	pipe := client.Pipeline()
	commands := make([]command, len(calls))
	for i := range calls {
		if !withSource || calls[i].lacksScript() {
			commands[i] = newCommand(ctx, calls[i:i+1], once, withSource)
			_ = pipe.Process(ctx, commands[i]) // only queues
		}
	}
	_, err := pipe.Exec(ctx)
	for i, cmd := range commands {
		if cmd.StringSliceCmd == nil {
			continue
		}
		if cmd.Err() == nil {
			cmd.SetErr(err)
		}
		cmd.read(calls[i : i+1])
	}
}
