package reports

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// A key's rate is an average in which a call's weight falls to a third in about rateMemory.
	rateMemory = 10 * time.Second
	// leastRate keeps a key with a single call listed for about a minute.
	leastRate = 0.0003
	// ratesKept is how many keys each of a limiter's two rankings remembers between reports.
	ratesKept = 64
)

// keyRates is the recent rates of one limiter's top keys.
type keyRates struct {
	rates map[string]KeyRate
	// weight is that of all the time so far. It starts at 0 and nears 1, so that a young node's rates are not too low.
	weight float64
}

// update takes in what a tally has counted over the time elapsed.
func (k *keyRates) update(t *Tally, elapsed time.Duration) {
	fresh := -math.Expm1(-elapsed.Seconds() / rateMemory.Seconds())
	k.weight += fresh * (1 - k.weight)
	fresh /= k.weight
	if k.rates == nil {
		k.rates = map[string]KeyRate{}
	}
	for key, r := range k.rates {
		k.rates[key] = KeyRate{r.Key, r.Admitted * float32(1-fresh), r.Refused * float32(1-fresh)}
	}
	perCall := float32(fresh / elapsed.Seconds())
	for key, count := range t.admitted.drain() {
		r := k.rates[key]
		k.rates[key] = KeyRate{Text(key), r.Admitted + perCall*float32(*count), r.Refused}
	}
	for key, count := range t.refused.drain() {
		r := k.rates[key]
		k.rates[key] = KeyRate{Text(key), r.Admitted, r.Refused + perCall*float32(*count)}
	}
	kept := k.top(ratesKept)
	k.rates = make(map[string]KeyRate, len(kept))
	for _, r := range kept {
		k.rates[string(r.Key)] = r
	}
}

// top returns the n busiest keys, and the n most refused of the others.
func (k *keyRates) top(n int) []KeyRate {
	all := slices.DeleteFunc(slices.Collect(maps.Values(k.rates)), func(r KeyRate) bool { return r.Admitted+r.Refused < leastRate })
	if len(all) <= n {
		return all
	}
	slices.SortFunc(all, func(a, b KeyRate) int { return cmp.Compare(b.Admitted+b.Refused, a.Admitted+a.Refused) })
	refused := slices.DeleteFunc(all[n:], func(r KeyRate) bool { return r.Refused < leastRate })
	slices.SortFunc(refused, func(a, b KeyRate) int { return cmp.Compare(b.Refused, a.Refused) })
	return all[:n+min(n, len(refused))]
}
