package console

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/tokenlease/tokenlease/internal/reportstore"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

// rulesCache fetches and parses each text of the rules once.
type rulesCache struct {
	mu      sync.Mutex
	version leaserules.Version
	inRedis *leaserules.Rules // nil if there are none that can be read
	files   map[string]*leaserules.Rules
}

// allRules returns the rules in Redis, and then those that live nodes have from elsewhere.
// With an error it returns those that it knows all the same.
func (f *fleet) allRules(ctx context.Context, traffic *snapshot) ([]*leaserules.Rules, error) {
	c := &f.rules
	c.mu.Lock()
	defer c.mu.Unlock()
	failure := c.readRedis(ctx, f.Rules)
	var all []*leaserules.Rules
	if c.inRedis != nil {
		all = append(all, c.inRedis)
	}
	files := map[string]*leaserules.Rules{}
	for _, n := range traffic.live {
		for _, reported := range n.Rules {
			if reported.Digest == "" || files[reported.Digest] != nil {
				continue
			}
			rules, err := c.readFile(ctx, f.traffic.store, n.id, reported.Digest)
			if failure = cmp.Or(failure, err); rules != nil {
				files[reported.Digest], all = rules, append(all, rules)
			}
		}
	}
	c.files = files
	return all, failure
}

func (c *rulesCache) readRedis(ctx context.Context, repository *leaserules.Repository) error {
	history, err := repository.History(ctx)
	if err != nil {
		return err
	}
	if len(history) == 0 {
		c.version, c.inRedis = leaserules.Version{}, nil
		return nil
	}
	if history[0].Time.Equal(c.version.Time) && history[0].Number == c.version.Number {
		return nil
	}
	current, err := repository.Current(ctx)
	if err == nil {
		c.version = current
		c.inRedis, _ = current.Parse() // the editor shows the fault
	}
	return err
}

// readFile returns nil if the node's file has not arrived, or cannot be read.
func (c *rulesCache) readFile(ctx context.Context, store reportstore.Store, node, digest string) (*leaserules.Rules, error) {
	if rules := c.files[digest]; rules != nil {
		return rules, nil
	}
	text, err := store.File(ctx, node, digest)
	if errors.Is(err, reportstore.ErrUnreadable) || err == nil && text == "" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	rules, _ := leaserules.Parse([]byte(text)) // a later release may know fields that this one does not
	return rules, nil
}
