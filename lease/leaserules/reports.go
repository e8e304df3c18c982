package leaserules

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/tokenlease/tokenlease/internal/reports"
)

// WithoutReports keeps the enforcer out of "leasectl console". By default its limiters have
// lease.WithReports, and it also reports which rules it has, with their text if that is not from Redis.
func WithoutReports() Option { return func(e *Enforcer) { e.unreported = true } }

// lastReportWait bounds how long Close waits for the last report.
const lastReportWait = 250 * time.Millisecond

// startReports returns the function that ends them.
func (e *Enforcer) startReports() (stop func()) {
	if e.unreported {
		return func() {}
	}
	var digested *Rules
	var digest string
	leave := reports.Join(e.store, reports.Source{Rules: func() reports.Rules {
		status := e.Status()
		r := reports.Rules{Version: status.Version, Path: e.path}
		if status.Problem != nil {
			r.Problem = status.Problem.Error()
		}
		if status.Rules != nil && status.Version == 0 {
			if status.Rules != digested {
				digested, digest = status.Rules, fmt.Sprintf("%.8x", sha256.Sum256([]byte(status.Rules.Text())))
			}
			r.Digest, r.File = digest, status.Rules.Text()
		}
		return r
	}})
	return sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), lastReportWait)
		defer cancel()
		leave(ctx)
	})
}
