package lake

import (
	"time"

	"instep/internal/blob"
)

// WrapStore puts another store between the lake and its own.
func (l *Lake) WrapStore(wrap func(blob.Store) blob.Store) { l.store = wrap(l.store) }

// Surviving returns the snapshots that have not expired at a time.
func Surviving(all []Snapshot, now time.Time, retention time.Duration) []Snapshot {
	return surviving(all, now, retention)
}

// SkipNumbers has the writer go on as if it had numbered so many more rows.
func (w *Writer) SkipNumbers(n int64) { w.next += n }
