package sink

import "instep/internal/replicate/contract"

// What the sink can do. The stream loop finds these by type assertion.
var (
	_ contract.ViewSwitcher     = (*Sink)(nil)
	_ contract.ChangeLog        = (*Sink)(nil)
	_ contract.NullArrayEmptier = (*Sink)(nil)
)

// IsLog implements contract.ChangeLog.
func (s *Sink) IsLog() bool { return s.names.log }

// EmptiesNullArrays implements contract.NullArrayEmptier. ClickHouse has no Nullable(Array).
func (s *Sink) EmptiesNullArrays() bool { return true }
