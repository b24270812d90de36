package sink

import (
	"instep/internal/replicate/contract"
)

// What the sink can do. The stream loop finds these by type assertion.
var (
	_ contract.Transactional   = (*Sink)(nil)
	_ contract.Versioned       = (*Sink)(nil)
	_ contract.CommitScheduler = (*Sink)(nil)
)

// KeepsVersions implements contract.Versioned. A reload is one more snapshot of the same Iceberg table.
func (s *Sink) KeepsVersions() bool { return true }

// CommitSchedule implements contract.CommitScheduler.
func (s *Sink) CommitSchedule() contract.CommitSchedule {
	return contract.CommitSchedule{Every: s.config.CommitEvery}
}
