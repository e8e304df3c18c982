// Package luaredis runs the product's Lua script in process, on gopher-lua,
// over just the Redis commands that the script calls. It is some ten times as
// fast as miniredis and takes its clock from the caller, which is what the
// simulator and users' tests need.
package luaredis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"
	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"
)

// Server is a Redis client whose only working methods are Scan, and Process for
// EVAL and EVALSHA of one script. It is safe for concurrent use.
type Server struct {
	redis.UniversalClient

	mu     sync.Mutex
	now    func() time.Time
	vm     *lua.LState
	script *lua.LFunction
	data   keyspace
}

// New returns an empty server that reads the time from now.
func New(now func() time.Time) *Server {
	s := &Server{now: now, vm: lua.NewState(), data: keyspace{keys: map[string]*value{}}}
	s.vm.SetGlobal("redis", s.vm.SetFuncs(s.vm.NewTable(), map[string]lua.LGFunction{"call": s.data.call, "pcall": s.data.call}))
	s.vm.SetGlobal("cjson", s.vm.SetFuncs(s.vm.NewTable(), map[string]lua.LGFunction{"decode": decodeJSON}))
	return s
}

type redisError string

func (e redisError) Error() string { return string(e) }
func (redisError) RedisError()     {}

// Process runs a script call as package redisstore sends it.
func (s *Server) Process(_ context.Context, cmd redis.Cmder) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	args := cmd.Args()
	result, ok := cmd.(interface{ SetVal([]string) })
	switch {
	case !ok || !strings.HasPrefix(cmd.Name(), "eval"):
		return fmt.Errorf("unsupported command %s", cmd.Name())
	case cmd.Name() == "eval":
		script, err := compile(args[1].(string))
		if err != nil {
			return err
		}
		s.script = s.vm.NewFunctionFromProto(script)
	case s.script == nil:
		return redisError("NOSCRIPT No matching script")
	}
	keys := args[2].(int)
	s.vm.SetGlobal("KEYS", s.list(args[3:3+keys]))
	s.vm.SetGlobal("ARGV", s.list(args[3+keys:]))
	s.data.advance(s.now())
	if err := s.vm.CallByParam(lua.P{Fn: s.script, NRet: 1, Protect: true}); err != nil {
		return err
	}
	defer s.vm.Pop(1)
	table, ok := s.vm.Get(-1).(*lua.LTable)
	if !ok {
		return errors.New("the script returned no list")
	}
	replies := make([]string, table.Len())
	for i := range replies {
		replies[i] = table.RawGetInt(i + 1).String()
	}
	result.SetVal(replies)
	return nil
}

// compiled holds each script's bytecode, which servers can share.
var compiled = xsync.NewMap[string, *lua.FunctionProto]()

func compile(source string) (*lua.FunctionProto, error) {
	if script, ok := compiled.Load(source); ok {
		return script, nil
	}
	chunk, err := parse.Parse(strings.NewReader(source), "script")
	if err != nil {
		return nil, err
	}
	script, err := lua.Compile(chunk, "script")
	if err == nil {
		compiled.Store(source, script)
	}
	return script, err
}

func (s *Server) list(args []any) *lua.LTable {
	table := s.vm.CreateTable(len(args), 0)
	for _, arg := range args {
		table.Append(lua.LString(*arg.(*string)))
	}
	return table
}

// Scan returns every key in one page. The store picks out those that are its own.
func (s *Server) Scan(context.Context, uint64, string, int64) *redis.ScanCmd {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.data.advance(s.now())
	s.data.purge()
	return redis.NewScanCmdResult(slices.Sorted(maps.Keys(s.data.keys)), 0, nil)
}

// Len returns the number of keys that have not expired.
func (s *Server) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.data.advance(s.now())
	s.data.purge()
	return len(s.data.keys)
}
