package metadata

import (
	"slices"
	"testing"
	"time"
)

func TestRetention(t *testing.T) {
	now := time.Date(2025, 1, 31, 12, 0, 0, 0, time.UTC)
	var all []Snapshot
	for age := 48 * time.Hour; age >= 0; age -= 10 * time.Second {
		all = append(all, Snapshot{Timestamp: now.Add(-age).UnixMilli(), Version: 1})
		if age < 100*time.Minute {
			all[len(all)-1].Version = 2
		}
	}
	kept := surviving(all, now, 24*time.Hour)
	for age, want := range map[time.Duration]bool{
		0: true, 4*time.Minute + 30*time.Second: true, 30*time.Minute + 30*time.Second: false, 30*time.Minute + 10*time.Second: true,
		100 * time.Minute: true, 101 * time.Minute: false, 23*time.Hour + 10*time.Second: true, 25*time.Hour + 10*time.Second: false,
	} {
		if got := slices.ContainsFunc(kept, func(s Snapshot) bool { return now.Sub(s.Time()) == age }); got != want {
			t.Errorf("the snapshot of %s ago is kept: %v", age, got)
		}
	}
	if len(kept) > 120 {
		t.Errorf("%d snapshots are kept", len(kept))
	}
	// A state counts from when it was replaced, however long before that it began.
	quiet := []Snapshot{all[0], all[1], all[len(all)-1]}
	if kept := surviving(quiet, now, time.Hour); len(kept) != 2 {
		t.Errorf("of a quiet table %d snapshots are kept", len(kept))
	}
}
