package localcache

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

// shortcutsPerKey makes it rare for two keys to share a slot: at most one in eight does.
const shortcutsPerKey = 8

// shortcuts lead from a key straight to its fast path. With many busy keys, the way through the
// table and the entry misses the processor's cache so often that it takes half of a decision.
//
// They are only hints. Each key has one slot, chosen by its hash, and the key that last opened
// its fast path holds that slot. Any other key is found through the table.
type shortcuts struct {
	seed  maphash.Seed
	slots atomic.Pointer[[]atomic.Pointer[FastPath]] // nil until a key has a fast path; its length is a power of 2
	keys  atomic.Int64                               // that have a fast path
}

func (s *shortcuts) slot(slots []atomic.Pointer[FastPath], key string) *atomic.Pointer[FastPath] {
	return &slots[maphash.String(s.seed, key)&uint64(len(slots)-1)]
}

// find returns nil if the key has no shortcut.
func (s *shortcuts) find(key string) *FastPath {
	if slots := s.slots.Load(); slots != nil {
		if f := s.slot(*slots, key).Load(); f != nil && f.key == key {
			return f
		}
	}
	return nil
}

// makeRoom counts a new fast path. Larger slots start empty, and fill as fast paths open again.
func (s *shortcuts) makeRoom() {
	old, wanted := s.slots.Load(), shortcutsPerKey*int(s.keys.Add(1))
	if old == nil || len(*old) < wanted {
		slots := make([]atomic.Pointer[FastPath], 1<<bits.Len(uint(wanted-1)))
		s.slots.CompareAndSwap(old, &slots)
	}
}

// add gives a fast path its key's slot. makeRoom must have counted it.
func (s *shortcuts) add(f *FastPath) {
	// Writing the same value again would take the cache line from the other cores.
	if slot := s.slot(*s.slots.Load(), f.key); slot.Load() != f {
		slot.Store(f)
	}
}

// remove forgets a fast path that will not open again.
func (s *shortcuts) remove(f *FastPath) {
	s.keys.Add(-1)
	s.slot(*s.slots.Load(), f.key).CompareAndSwap(f, nil)
}
