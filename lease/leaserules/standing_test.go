package leaserules

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tokenlease/tokenlease/lease"
	"github.com/tokenlease/tokenlease/lease/leasetest"
)

func TestChangesToAStandingRuleGiveNoFreshBurst(t *testing.T) {
	const plain, standing = "limit: 1000/h burst 100", "limit: 1000/h burst 100, standing: true"
	for _, c := range []struct {
		before, after string
		least, most   int
	}{
		{standing, standing + ", on_outage: admit", 100, 102},
		{standing, "limit: 1000/h burst 110, standing: true", 110, 112},
		// Limiters that disagree on the option may admit the standing lease, here 12, on top.
		{standing, plain, 100, 114},
		{plain, standing, 100, 114},
	} {
		synctest.Test(t, func(t *testing.T) {
			store, file := leasetest.NewStore(), "rules: [{name: a, key: user, %s}]"
			nodes := []*Enforcer{enforcing(t, store, fmt.Sprintf(file, c.before)), enforcing(t, store, fmt.Sprintf(file, c.before))}
			calls := 0
			allow := func(user string) bool {
				calls++
				checks, err := nodes[calls%2].Checks(request(t, "user="+user))
				require.NoError(t, err)
				d, err := lease.AllowAll(t.Context(), checks...)
				require.NoError(t, err)
				return d.Allowed
			}
			admitted := map[string]int{}
			burst := func(user string, n int) {
				for range n {
					if allow(user) {
						admitted[user]++
					}
				}
			}
			// Enough other users to make both nodes take a share.
			crowd := func() {
				for range 1200 {
					assert.True(t, allow(fmt.Sprint(calls)))
					time.Sleep(6 * time.Millisecond)
				}
			}
			crowd()
			burst("light", 20)
			burst("heavy", 120)
			assert.Equal(t, c.before != plain, nodes[0].Limiters()[0].Stats().Standing.Share > 0)
			for _, node := range nodes {
				require.NoError(t, node.Use(mustParse(t, fmt.Sprintf(file, c.after))))
			}
			crowd()
			assert.Equal(t, c.after != plain, nodes[0].Limiters()[0].Stats().Standing.Share > 0)
			burst("light", 120)
			burst("heavy", 120)
			// The crowd takes 7 s, in which the bucket gains two tokens.
			for _, user := range []string{"light", "heavy"} {
				assert.GreaterOrEqual(t, admitted[user], c.least, c)
				assert.LessOrEqual(t, admitted[user], c.most, c)
			}
		})
	}
}
