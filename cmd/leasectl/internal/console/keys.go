package console

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/lease"
)

// topKeys is the length of each list of keys, and of the other short lists on a page.
const topKeys = 10

// keyName is a bucket's ID as the page spells it.
type keyName struct {
	Limiter string `json:"limiter"`
	Key     string `json:"key"`
}

func nameOf(id admin.ID) keyName { return keyName{display.Quote(id.Limiter), display.Quote(id.Key)} }

func (n keyName) id() (admin.ID, error) {
	limiter, err := unquote(n.Limiter)
	if err != nil {
		return admin.ID{}, err
	}
	key, err := unquote(n.Key)
	if err != nil {
		return admin.ID{}, err
	}
	if limiter == "" || max(len(limiter), len(key)) > lease.MaxKeyLength {
		return admin.ID{}, badInputf("a key needs a limiter, and each is at most %d bytes long", lease.MaxKeyLength)
	}
	return admin.ID{Limiter: limiter, Key: key}, nil
}

func unquote(text string) (string, error) {
	plain, err := display.Unquote(text)
	if err != nil {
		return "", badInput(err)
	}
	return plain, nil
}

// keyRate is a key's decisions a second, summed over the nodes that have it among their top keys.
type keyRate struct {
	keyName
	Admitted float32 `json:"admitted"`
	Refused  float32 `json:"refused"`
	Shadow   bool    `json:"shadow"`
}

// keyRates returns the top keys of a limiter, or with an empty name of all.
func (v *view) keyRates(only string) map[admin.ID]keyRate {
	rates := map[admin.ID]keyRate{}
	for name, l := range v.limiters {
		if only != "" && name != only {
			continue
		}
		for _, n := range l.nodes {
			for _, reported := range n.Keys {
				id := admin.ID{Limiter: name, Key: string(reported.Key)}
				sum := rates[id]
				rates[id] = keyRate{nameOf(id), sum.Admitted + reported.Admitted, sum.Refused + reported.Refused, l.shadow()}
			}
		}
	}
	return rates
}

type keysPage struct {
	Names []string `json:"names"`
	// Limiter is nil unless the page asked about one.
	Limiter *limiterRow `json:"limiter"`
	Busiest []keyRate   `json:"busiest"`
	Refused []keyRate   `json:"refused"`
	// Scanned stands in for the two lists where a limiter makes no reports.
	Scanned []bucketRow `json:"scanned"`
	Scan    scanStatus  `json:"scan"`
}

func (f *fleet) keys(ctx context.Context, in struct{ Limiter string }) (keysPage, error) {
	only, err := unquote(in.Limiter)
	if err != nil {
		return keysPage{}, err
	}
	v, err := f.view(ctx)
	if err != nil {
		return keysPage{}, err
	}
	out := keysPage{Scan: v.scanStatus}
	scanned := admin.Ranking{Size: topKeys}
	for _, name := range slices.Sorted(maps.Keys(v.limiters)) {
		if out.Names = append(out.Names, display.Quote(name)); !v.limiters[name].reported && (only == "" || only == name) {
			for _, e := range v.scan.top[name] {
				if only != "" || e.Pressure() != admin.Relaxed || e.Demand() > 0 {
					scanned.Add(e)
				}
			}
		}
	}
	for _, e := range scanned.Entries() {
		out.Scanned = append(out.Scanned, newBucketRow(e))
	}
	if v.limiters[only] != nil {
		out.Limiter = new(v.row(only))
	}
	rates := slices.Collect(maps.Values(v.keyRates(only)))
	out.Busiest = topBy(rates, func(r keyRate) float32 { return r.Admitted + r.Refused })
	out.Refused = topBy(rates, func(r keyRate) float32 { return r.Refused })
	return out, nil
}

func topBy(rates []keyRate, score func(keyRate) float32) []keyRate {
	rates = slices.DeleteFunc(slices.Clone(rates), func(r keyRate) bool { return score(r) == 0 })
	slices.SortFunc(rates, func(a, b keyRate) int {
		return cmp.Or(cmp.Compare(score(b), score(a)), cmp.Compare(a.Limiter, b.Limiter), cmp.Compare(a.Key, b.Key))
	})
	return first(topKeys, rates)
}

// bucketRow is a bucket in a list.
type bucketRow struct {
	keyName
	Limit    string `json:"limit"`
	Level    string `json:"level"`
	State    string `json:"state"`
	Pressure string `json:"pressure"`
}

func newBucketRow(e admin.Entry) bucketRow {
	b := display.NewBucket(e)
	return bucketRow{nameOf(e.ID), b.LimitText(), b.LevelText(), b.State(), b.Pressure}
}
