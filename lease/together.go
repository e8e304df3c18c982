package lease

import (
	"sync/atomic"

	"github.com/tokenlease/tokenlease/internal/transport"
)

// This file lets the cold checks of AllowAll share a round trip. Each limiter has its
// own transport, so one limiter carries the syncs of the others.
//
// A limiter that closes stops its transport, and fails whatever is still in it. It waits
// only for its own syncs. So the syncs of a group get their answers together, when the last
// has left the transport: until then the carrier's own is open, and keeps its Close waiting.
// A group is all for one shard, so a slow shard delays no other's answers.

// sharedSync is a sync that holds its answer back until its whole group has one.
type sharedSync struct {
	ownedSync
	group  *syncGroup
	answer func(s ownedSync, cause error)
	cause  error
}

type syncGroup struct {
	members    []sharedSync
	unanswered atomic.Int64
}

func (s *sharedSync) Finish()            { s.end(func(s ownedSync, _ error) { s.Finish() }, nil) }
func (s *sharedSync) Fail(cause error)   { s.end(ownedSync.Fail, cause) }
func (s *sharedSync) Reject(cause error) { s.end(ownedSync.Reject, cause) }

func (s *sharedSync) end(answer func(ownedSync, error), cause error) {
	if s.answer, s.cause = answer, cause; s.group.unanswered.Add(-1) > 0 {
		return
	}
	for _, member := range s.group.members {
		member.answer(member.ownedSync, member.cause)
	}
}

// sendTogether sends the syncs in groups, each carried by the owner of its first. It reorders them.
func sendTogether(syncs []sharedSync) {
	for len(syncs) > 0 {
		n := gatherGroup(syncs)
		sendGroup(syncs[:n])
		syncs = syncs[n:]
	}
}

// gatherGroup moves the syncs that can go with the first to the front, and returns the group's size.
func gatherGroup(syncs []sharedSync) (n int) {
	carrier := syncs[0].owner
	if len(syncs) == 1 || carrier.closed() { // its Close may be past waiting for this sync
		return 1
	}
	shard := syncs[0].shard()
	n = 1
	for i := 1; i < len(syncs); i++ {
		if l := syncs[i].owner; l.timeout == carrier.timeout && sameStore(l.store, carrier.store) && syncs[i].shard() == shard {
			syncs[n], syncs[i] = syncs[i], syncs[n]
			n++
		}
	}
	return n
}

func (s *sharedSync) shard() string { return s.owner.store.Shard(s.Request.Name, s.Request.Key) }

func sendGroup(members []sharedSync) {
	group := &syncGroup{members: members}
	group.unanswered.Store(int64(len(members)))
	batch := make([]transport.Sync, 0, fewChecks)
	for i := range members {
		members[i].group = group
		batch = append(batch, &members[i])
	}
	members[0].owner.transport.Send(batch...)
}
