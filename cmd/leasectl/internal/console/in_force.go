package console

import (
	"context"
	"slices"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
)

type inForceQuery struct {
	// Limiter is empty for all of them.
	Limiter string
	Rescan  bool
}

type inForcePage struct {
	Keys []bucketRow `json:"keys"`
	// More says that there may be others.
	More bool       `json:"more"`
	Scan scanStatus `json:"scan"`
}

// inForce lists overrides, pauses and grants. The last scan and the log say where to look, and each
// of those buckets is read afresh, so the list shows an operator's change at once.
func (f *fleet) inForce(ctx context.Context, in inForceQuery) (inForcePage, error) {
	only, err := unquote(in.Limiter)
	if err != nil {
		return inForcePage{}, err
	}
	records, err := f.log.read(ctx, f.Log)
	if err != nil {
		return inForcePage{}, err
	}
	scan, status := f.scanner.latest(in.Rescan)
	ids := slices.Clone(scan.changed)
	for _, r := range first(maxRows, records) {
		if id, ok := r.Bucket(); ok {
			ids = append(ids, id)
		}
	}
	ids = slices.DeleteFunc(ids, func(id admin.ID) bool { return only != "" && id.Limiter != only })
	slices.SortFunc(ids, admin.ID.Compare)
	ids = slices.Compact(ids)

	const mostRead = 2 * maxRows
	entries, err := f.inspectEach(ctx, first(mostRead, ids))
	out := inForcePage{Keys: []bucketRow{}, More: scan.tooMany || len(ids) > mostRead, Scan: status}
	for _, e := range entries {
		if e.Changed() {
			out.Keys = append(out.Keys, newBucketRow(e))
		}
	}
	return out, err
}
