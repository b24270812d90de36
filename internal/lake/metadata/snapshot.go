package metadata

import (
	"strconv"
	"time"
)

// Snapshot is a state that a table has had.
type Snapshot struct {
	ID             int64             `json:"snapshot-id"`
	Parent         int64             `json:"parent-snapshot-id,omitempty"`
	SequenceNumber int64             `json:"sequence-number"`
	Timestamp      int64             `json:"timestamp-ms"`
	ManifestList   string            `json:"manifest-list"`
	Summary        map[string]string `json:"summary"`
	// Version is that of its schema.
	Version int `json:"schema-id"`
}

// Cause is what a snapshot was made for.
type Cause string

// The causes.
const (
	Created   Cause = "create"
	Written   Cause = "write"
	Loaded    Cause = "load"
	Evolved   Cause = "evolve"
	Rewritten Cause = "rewrite"
	Compacted Cause = "compact"
	Moved     Cause = "move"
)

const causeKey = "instep.cause"

// Time is when it was made.
func (s Snapshot) Time() time.Time { return time.UnixMilli(s.Timestamp).UTC() }

// Cause is what it was made for.
func (s Snapshot) Cause() Cause { return Cause(s.Summary[causeKey]) }

// Position is the place in the source's log with which it was committed, if a pipeline made it.
func (s Snapshot) Position() string { return s.Summary[PositionProperty] }

func (s Snapshot) count(key string) int64 {
	n, _ := strconv.ParseInt(s.Summary[key], 10, 64) // one that is left out is 0
	return n
}

// Rows is the number of rows that a reader sees.
func (s Snapshot) Rows() int64 { return s.count("total-records") - s.DeletedRows() }

// Files is the number of its data and delete files.
func (s Snapshot) Files() int64 { return s.count("total-data-files") + s.count("total-delete-files") }

// DeletedRows is the number of rows that its data files hold and its delete files take away.
func (s Snapshot) DeletedRows() int64 { return s.count("total-position-deletes") }

// Size is that of its data and delete files, in bytes.
func (s Snapshot) Size() int64 { return s.count("total-files-size") }

// summarize makes a snapshot's summary from the counts of its files, which have Iceberg's names.
func summarize(cause Cause, counts map[string]int64) map[string]string {
	takesRows := counts["deleted-data-files"]+counts["added-delete-files"]+counts["removed-delete-files"] > 0
	operation := "overwrite"
	switch {
	case cause == Compacted || cause == Moved:
		operation = "replace"
	case !takesRows:
		operation = "append"
	case counts["added-data-files"] == 0:
		operation = "delete"
	}
	summary := map[string]string{"operation": operation, causeKey: string(cause)}
	for key, n := range counts {
		summary[key] = strconv.FormatInt(n, 10)
	}
	return summary
}
