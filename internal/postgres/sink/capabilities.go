package sink

import (
	"context"

	"instep/internal/change"
	"instep/internal/replicate/contract"
)

// What the sink can do. The stream loop finds these by type assertion.
var (
	_ contract.Transactional   = (*Sink)(nil)
	_ contract.KeyReader       = (*Sink)(nil)
	_ contract.CommitScheduler = (*Sink)(nil)
)

// ReadByKey implements contract.KeyReader. The primary key makes it cheap.
func (s *Sink) ReadByKey(ctx context.Context, g *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	return s.Scan(ctx, g, keys, emit)
}

// CommitSchedule implements contract.CommitScheduler. Readers see no row before its commit, which costs little.
func (s *Sink) CommitSchedule() contract.CommitSchedule {
	return contract.CommitSchedule{AfterWrites: true}
}
