package console

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
)

// logCache holds the log of changes, so that a look at it mostly reads one record.
type logCache struct {
	mu      sync.Mutex
	records []admin.Record
}

func (c *logCache) read(ctx context.Context, log *admin.Log) ([]admin.Record, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	records, err := log.Read(ctx, c.records)
	if err == nil {
		c.records = records
	}
	return records, err
}

type changeRow struct {
	Time time.Time `json:"time"`
	admin.Author
	Action string `json:"action"`
	// Its Limiter and Key are empty if the change has none.
	keyName
	Detail string `json:"detail"`
	Note   string `json:"note"`
}

func newChangeRow(r admin.Record) changeRow {
	row := changeRow{Time: r.Time, Author: r.Author, Action: r.Action, Detail: r.Detail, Note: r.Note}
	if id, ok := r.Bucket(); ok {
		row.keyName = nameOf(id)
	} else if r.Limiter != "" {
		row.Limiter = display.Quote(string(r.Limiter))
	}
	return row
}

func (r *changeRow) mentions(text string) bool {
	all := strings.Join([]string{r.User, r.Host, r.Via, r.Action, r.Limiter, r.Key, r.Detail, r.Note}, " ")
	return strings.Contains(strings.ToLower(all), strings.ToLower(text))
}

type changesPage struct {
	Changes []changeRow `json:"changes"`
	Kept    int         `json:"kept"`
}

func (f *fleet) changes(ctx context.Context, in struct{ Filter string }) (changesPage, error) {
	records, err := f.log.read(ctx, f.Log)
	out := changesPage{Changes: []changeRow{}, Kept: admin.KeptChanges}
	for _, r := range records {
		if row := newChangeRow(r); row.mentions(in.Filter) {
			out.Changes = append(out.Changes, row)
		}
	}
	return out, err
}
