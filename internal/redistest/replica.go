package redistest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Twin starts another, empty server from the same binary as a real one.
func (s *Server) Twin(t testing.TB) *Server {
	t.Helper()
	return start(t, s.process.binary, plain(nil))
}

// Follow makes a real server a replica of primary, and waits until it has caught up.
func (s *Server) Follow(t testing.TB, primary *Server) {
	t.Helper()
	require.NoError(t, primary.Client(t).ConfigSet(t.Context(), "repl-diskless-sync-delay", "0").Err())
	require.NoError(t, s.Client(t).Do(t.Context(), "REPLICAOF", host, primary.port()).Err())
	s.CatchUp(t, primary)
}

// CatchUp waits until a replica has all that its primary has written so far.
func (s *Server) CatchUp(t testing.TB, primary *Server) {
	t.Helper()
	ours, theirs := s.Client(t), primary.Client(t)
	require.Eventually(t, func() bool {
		want := theirs.InfoMap(t.Context(), "replication").Item("Replication", "master_repl_offset")
		info := ours.InfoMap(t.Context(), "replication")
		return info.Item("Replication", "master_link_status") == "up" && info.Item("Replication", "master_repl_offset") == want
	}, patience, pollInterval, "the replica did not catch up")
}
