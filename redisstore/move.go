package redisstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/tokenlease/tokenlease/internal/protocol"
)

// Move adds what the bucket from has used to the bucket to, with its pause, and with
// its override unless to has one. Then it deletes from. A missing from is no error, and
// a move that failed half way can be made again.
//
// No node should be using from: its leases count as spent.
func (s *Store) Move(ctx context.Context, name, from, to string) error {
	if from == to {
		return nil
	}
	// The two keys may be on different servers, so no one script call can see both.
	exported, err := s.operate(ctx, name, from, request{Op: opExport})
	if err != nil || exported == "" {
		return err
	}
	lastWrite, bucket, _ := strings.Cut(exported, " ")
	seq, err := strconv.ParseInt(lastWrite, 10, 64)
	if err != nil {
		return malformed(err)
	}
	// The old key signs the import as a node signs a sync, so that it counts once.
	hash := sha256.Sum256([]byte(from))
	signer := spellNode(protocol.NewNodeID(binary.BigEndian.Uint64(hash[:])))
	if err := s.change(ctx, name, to, request{Op: opImport, Bucket: bucket, Node: signer, Seq: seq}); err != nil {
		return err
	}
	return s.client.Del(ctx, s.Key(name, from)).Err()
}
