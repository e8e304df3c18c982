package localcache

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATakeThatIsUndoneBesideARefundLosesNeither(t *testing.T) {
	p, f := leased(), new(FastPath)
	f.open(&opening{tokens: 100, until: time.Second})
	require.True(t, f.Hold())
	_, taken := f.Take(0, 5)
	require.True(t, taken)
	require.True(t, f.Settle(0, -5))
	f.Release(5)

	var u fastUsage
	f.close(&u)
	p.advance(0, u.taken)
	assert.Equal(t, [2]float64{100, -5}, [2]float64{p.tokens, p.owed})
}

func TestTheCounterStartsACacheLineOfItsOwn(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) != 8 {
		t.Skip("the layout is tuned for 64-bit machines")
	}
	assert.Equal(t, [2]uintptr{64, 192}, [2]uintptr{unsafe.Offsetof(FastPath{}.left), unsafe.Sizeof(FastPath{})})
}
