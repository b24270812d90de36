package metadata

import (
	"time"
)

// DefaultRetention is how long a table keeps its earlier states unless it is told otherwise.
const DefaultRetention = 7 * 24 * time.Hour

// keepAllUpTo is the number of snapshots up to which all stay for as long as the retention.
const keepAllUpTo = 100

// Retention is how long the table keeps a state after the next has replaced it.
func (t *Table) Retention() time.Duration {
	if t.Properties[RetentionProperty] == "" {
		return DefaultRetention
	}
	return time.Duration(t.Number(RetentionProperty)) * time.Millisecond
}

// HasExpired reports whether a snapshot is past the table's retention, or can be thinned out.
func (t *Table) HasExpired(now time.Time) bool {
	return len(surviving(t.Snapshots, now, t.Retention())) < len(t.Snapshots)
}

// grain is the time within which one snapshot of an age is kept. Every commit writes the whole list,
// so a week of commits a second apart cannot stay.
func grain(age time.Duration) time.Duration {
	switch {
	case age < 5*time.Minute:
		return time.Millisecond
	case age < time.Hour:
		return time.Minute
	case age < DefaultRetention:
		return time.Hour
	}
	return 24 * time.Hour
}

// surviving returns the snapshots that have not expired. The last state before each change of schema
// and each load is never thinned out.
func surviving(all []Snapshot, now time.Time, retention time.Duration) (kept []Snapshot) {
	for i, s := range all[:len(all)-1] {
		next := all[i+1]
		age := max(now.Sub(next.Time()), 0)
		thinned := len(all) > keepAllUpTo && s.Version == next.Version && next.Cause() != Loaded &&
			s.Time().Truncate(grain(age)).Equal(next.Time().Truncate(grain(age)))
		if age < retention && !thinned {
			kept = append(kept, s)
		}
	}
	return append(kept, all[len(all)-1])
}
