package luaredis

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	lua "github.com/yuin/gopher-lua"
)

// value is a string, or if fields is set a hash.
type value struct {
	text    string
	fields  map[string]string
	expires time.Time // zero for never
}

type keyspace struct {
	now     time.Time
	keys    map[string]*value
	purgeAt int
}

// advance sets the clock, and purges each time the keys have doubled, so that
// memory follows the live ones.
func (k *keyspace) advance(now time.Time) {
	if k.now = now; len(k.keys) > k.purgeAt {
		k.purge()
		k.purgeAt = 2*len(k.keys) + 1024
	}
}

func (k *keyspace) expired(v *value) bool { return !v.expires.IsZero() && k.now.After(v.expires) }

func (k *keyspace) purge() {
	maps.DeleteFunc(k.keys, func(_ string, v *value) bool { return k.expired(v) })
}

func (k *keyspace) expiry(vm *lua.LState, arg int) time.Time {
	ms, err := strconv.ParseInt(vm.CheckString(arg), 10, 64)
	if err != nil || ms <= 0 {
		vm.RaiseError("ERR invalid expire time")
	}
	return time.UnixMilli(k.now.UnixMilli() + ms)
}

// call is redis.call. It returns only the results that the script reads.
func (k *keyspace) call(vm *lua.LState) int {
	command := vm.CheckString(1)
	if command == "TIME" {
		return pushList(vm, strconv.FormatInt(k.now.Unix(), 10), strconv.Itoa(k.now.Nanosecond()/1000))
	}
	key := vm.CheckString(2)
	v := k.keys[key]
	if v != nil && k.expired(v) {
		v = nil
	}
	switch command {
	case "TYPE":
		kind := "none"
		if v != nil && v.fields != nil {
			kind = "hash"
		} else if v != nil {
			kind = "string"
		}
		status := vm.CreateTable(0, 1)
		status.RawSetString("ok", lua.LString(kind))
		vm.Push(status)
		return 1
	case "GET":
		vm.Push(lua.LString(v.text))
		return 1
	case "HGET":
		if v == nil {
			v = &value{}
		}
		if text, ok := v.fields[vm.CheckString(3)]; ok {
			vm.Push(lua.LString(text))
		} else {
			vm.Push(lua.LFalse)
		}
		return 1
	case "HGETALL":
		var all []string
		for _, field := range slices.Sorted(maps.Keys(v.fields)) { // the same order in every run
			all = append(all, field, v.fields[field])
		}
		return pushList(vm, all...)
	case "SET":
		v = &value{text: vm.CheckString(3)}
		if vm.GetTop() == 5 {
			v.expires = k.expiry(vm, 5)
		}
		k.keys[key] = v
	case "HSET":
		if v == nil {
			v = &value{fields: map[string]string{}}
			k.keys[key] = v
		}
		for i := 3; i < vm.GetTop(); i += 2 {
			v.fields[vm.CheckString(i)] = vm.CheckString(i + 1)
		}
	case "HDEL":
		if delete(v.fields, vm.CheckString(3)); len(v.fields) == 0 {
			delete(k.keys, key)
		}
	case "DEL":
		delete(k.keys, key)
	case "PEXPIRE":
		if v != nil {
			v.expires = k.expiry(vm, 3)
		}
	case "PERSIST":
		v.expires = time.Time{}
	default:
		vm.RaiseError("ERR unknown command %s", command)
	}
	return 0
}

func pushList(vm *lua.LState, items ...string) int {
	list := vm.CreateTable(len(items), 0)
	for _, item := range items {
		list.Append(lua.LString(item))
	}
	vm.Push(list)
	return 1
}

func decodeJSON(vm *lua.LState) int {
	var decoded any
	if err := json.Unmarshal([]byte(vm.CheckString(1)), &decoded); err != nil {
		vm.RaiseError("%v", err)
	}
	vm.Push(toLua(vm, decoded))
	return 1
}

func toLua(vm *lua.LState, decoded any) lua.LValue {
	switch v := decoded.(type) {
	case float64:
		return lua.LNumber(v)
	case string:
		return lua.LString(v)
	case bool:
		return lua.LBool(v)
	case []any:
		table := vm.CreateTable(len(v), 0)
		for _, item := range v {
			table.Append(toLua(vm, item))
		}
		return table
	case map[string]any:
		table := vm.CreateTable(0, len(v))
		for name, item := range v {
			table.RawSetString(name, toLua(vm, item))
		}
		return table
	}
	return lua.LNil
}
