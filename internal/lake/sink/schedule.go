package sink

import (
	"errors"
	"time"

	"instep/internal/schema"
)

// Compaction runs between commits, so it never races with a delete. The stream waits meanwhile, and so
// compaction gets only a share of the time.
const (
	compactionShare = 5 // a fifth
	// A run begins with firstCredit to spend, and saves no more than mostCredit.
	firstCredit = 200 * time.Millisecond
	mostCredit  = 10 * time.Second
	// compactionRate is about how many bytes of files a second of compaction reads.
	compactionRate = 16 << 20
	// failurePause is how long a table is left alone after its maintenance has failed.
	failurePause = 5 * time.Minute
)

// schedule says when there is time for maintenance, and which tables are left alone.
type schedule struct {
	// credit is the time that compaction may take. It has grown since streamingSince.
	credit         time.Duration
	streamingSince time.Time
	pausedUntil    map[schema.Name]time.Time
	// failures are those that the next sweep reports.
	failures []error
}

func newSchedule() schedule {
	return schedule{credit: firstCredit, streamingSince: time.Now(), pausedUntil: map[schema.Name]time.Time{}}
}

// beginCompaction credits the time since the last endCompaction.
func (s *schedule) beginCompaction() {
	s.credit = min(s.credit+time.Since(s.streamingSince)/compactionShare, mostCredit)
}

func (s *schedule) endCompaction() { s.streamingSince = time.Now() }

// budget is the credit in bytes.
func (s *schedule) budget() int64 { return int64(s.credit.Seconds() * compactionRate) }

func (s *schedule) paused(name schema.Name) bool { return time.Now().Before(s.pausedUntil[name]) }

func (s *schedule) pause(name schema.Name, failure error) {
	s.pausedUntil[name] = time.Now().Add(failurePause)
	s.failures = append(s.failures, failure)
}

// takeFailures returns each failure once.
func (s *schedule) takeFailures() error {
	err := errors.Join(s.failures...)
	s.failures = nil
	return err
}
