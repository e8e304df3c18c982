package console

import (
	"math"
	"time"

	"github.com/tokenlease/tokenlease/internal/reports"
)

const (
	// The page shows the last shownSeconds, as one point for each pointSeconds. The last point is "now".
	shownSeconds, pointSeconds = 300, 5
	// A second is shown once settleSeconds have passed, by when every node has reported it.
	settleSeconds = 2

	keptSeconds = shownSeconds + 2*pointSeconds
)

// A series is a limiter's counts for the whole fleet in each of the last few minutes' seconds.
type series struct {
	newest  int64 // a Unix time
	seconds [keptSeconds]reports.Counts
}

func (s *series) has(second int64) bool { return s.newest-keptSeconds < second && second <= s.newest }

// add spreads counts evenly over the span of seconds that ends at a time.
func (s *series) add(counts reports.Counts, span float64, at time.Time) {
	for second := max(s.newest, at.Unix()-keptSeconds) + 1; second <= at.Unix(); second++ {
		s.seconds[second%keptSeconds], s.newest = reports.Counts{}, second
	}
	end := float64(at.UnixMilli()) / 1000
	for second := at.Unix(); s.has(second) && float64(second+1) > end-span; second-- {
		overlap := math.Min(end, float64(second+1)) - math.Max(end-span, float64(second))
		s.seconds[second%keptSeconds].Add(counts, overlap/span)
	}
}

// points is the counts a second at each point of a chart, oldest first.
type points [shownSeconds / pointSeconds]reports.Counts

// pointsUntil returns the points of the minutes before a Unix time.
func (s *series) pointsUntil(end int64) (p points) {
	for i := range int64(shownSeconds) {
		if second := end - shownSeconds + i; s.has(second) {
			p[i/pointSeconds].Add(s.seconds[second%keptSeconds], 1.0/pointSeconds)
		}
	}
	return p
}

// total is the counts of the whole time.
func (p *points) total() (total reports.Counts) {
	for _, point := range p {
		total.Add(point, pointSeconds)
	}
	return total
}
