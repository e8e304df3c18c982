package speed

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
)

// Keys gives a caller its source of keys. The source returns the next n, at
// most 1,024, in a slice that is valid until its next call.
type Keys func(caller int) func(n int) []string

// Among draws keys evenly from a fixed set of the given size. Callers take slices
// of one shared table, so getting a key costs them nothing.
func Among(size int) Keys {
	table := sync.OnceValue(func() []string {
		keys := make([]string, size, size+maxBatch)
		for i, id := range rand.Perm(size) {
			keys[i] = string(appendKey(nil, 0, id))
		}
		for i := range maxBatch { // so that a batch never wraps
			keys = append(keys, keys[i])
		}
		return keys
	})
	return func(int) func(int) []string {
		keys, at := table(), rand.N(size)
		return func(n int) []string {
			batch := keys[at : at+n]
			at = (at + n) % size
			return batch
		}
	}
}

// Fresh gives each key once.
func Fresh() Keys {
	// Keys are cut from blocks, or each would add one to the side's allocations.
	const block = 4096
	return func(caller int) func(int) []string {
		var (
			text  strings.Builder
			key   []byte
			batch []string
			id    int
		)
		return func(n int) []string {
			batch = batch[:0]
			for range n {
				key = appendKey(key[:0], caller, id)
				id++
				if text.Cap()-text.Len() < len(key) {
					text.Reset()
					text.Grow(block)
				}
				text.Write(key)
				batch = append(batch, text.String()[text.Len()-len(key):])
			}
			return batch
		}
	}
}

// appendKey appends a key such as "user:3:42".
func appendKey(key []byte, group, id int) []byte {
	key = strconv.AppendInt(append(key, "user:"...), int64(group), 10)
	return strconv.AppendInt(append(key, ':'), int64(id), 10)
}
