package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// Phase is what a copy or a table is doing.
type Phase string

// The phases. A table is in one of the first three, or has failed.
const (
	Waiting   Phase = "waiting" // for its backfill to begin
	Loading   Phase = "loading"
	Streaming Phase = "streaming"
	Starting  Phase = "starting"
	Retrying  Phase = "retrying"
	Failed    Phase = "failed"
	Done      Phase = "done"
)

// Table is what is stored of a table.
type Table struct {
	// Source is its definition at the checkpoint, and Excluded and Text are the columns that the mask has matched.
	Source   change.Definition `json:"source"`
	Excluded mask.Marks        `json:"excluded,omitempty"`
	Text     mask.Marks        `json:"text,omitempty"`
	// Copied is the source's table under the mask.
	Copied  *schema.Table  `json:"copied"`
	Mapping typing.Mapping `json:"mapping,omitempty"`
	Phase   Phase          `json:"phase"`
	// Live takes the stream's changes, and Shown is what readers see. Either may be nil.
	Live     *contract.Generation `json:"live,omitempty"`
	Shown    *contract.Generation `json:"shown,omitempty"`
	Backfill Backfill             `json:"load,omitzero"`
	// Why and Since explain a phase other than Streaming. Since also dates Suspect.
	Why     string    `json:"why,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Failure string    `json:"failure,omitempty"`
	// Rewound says that it keeps its rows from before the source was restored.
	Rewound bool `json:"rewound,omitempty"`
	// Suspect says that cascades may have left rows wrong, and Ahead that rows have been corrected
	// from a later state of the source than the checkpoint's.
	Suspect bool `json:"suspect,omitempty"`
	Ahead   bool `json:"ahead,omitempty"`
}

// Backfill is the progress of a table in the phase Loading.
type Backfill struct {
	Version change.Version `json:"version"` // of the Reload row
	Time    time.Time      `json:"time"`
	// Cursor is the last of the chunks that are stored without a gap, and Rows counts their rows.
	Cursor contract.Chunk `json:"cursor,omitempty"`
	Rows   int64          `json:"rows"`
	Total  int64          `json:"total"`
}

// ID is the table's id in the source.
func (t *Table) ID() schema.TableID { return t.Source.Table.ID }

// Name is the table's name in the source.
func (t *Table) Name() schema.Name { return t.Source.Table.Name }

// unfollowedPrefix begins an id that no table of a source can have.
const unfollowedPrefix = "rewound "

// UnfollowedID is the id of the table of a name that keeps its rows although the stream has no table for it.
func UnfollowedID(name schema.Name) schema.TableID {
	return schema.TableID(unfollowedPrefix + name.String())
}

// IsUnfollowed reports whether the table has an UnfollowedID.
func (t *Table) IsUnfollowed() bool { return strings.HasPrefix(string(t.ID()), unfollowedPrefix) }

// Unfollow gives the table its UnfollowedID. It keeps what readers see.
func (t *Table) Unfollow() {
	table := *t.Source.Table
	table.ID = UnfollowedID(table.Name)
	t.Source = change.Definition{Table: &table}
	t.Live = nil
}

// WhyStale says why readers do not see the table as it was at the checkpoint.
func (t *Table) WhyStale() string {
	switch {
	case t.Failure != "":
		return t.Failure
	case t.Suspect && t.Phase == Streaming:
		return "rows that a foreign key may have changed are yet to be read again"
	}
	return t.Why
}

// MappingUnder is the mapping that the table goes on with, given the source's present version of it or nil.
// It is the current one wherever that makes no difference.
func (t *Table) MappingUnder(rules typing.Rules, present *schema.Table) typing.Mapping {
	if len(rules.Outdated(typing.WithNumbers(t.Source.Table, present), t.Excluded, t.Text)) == 0 {
		return typing.CurrentMapping
	}
	return t.Mapping
}

// HasCopied tells which columns of a source's table this copy has had so far: by id if it is that
// table's copy, and else by name.
func (t *Table) HasCopied(id schema.TableID) func(schema.Column) bool {
	return func(c schema.Column) bool {
		switch {
		case t.Shown == nil && t.Phase != Streaming:
			return false
		case t.Copied != nil && t.Copied.ID == id:
			return t.Copied.Index(c.ID) >= 0
		}
		return t.Shown != nil && mask.HasColumn(t.Shown.Table, c.Name)
	}
}

// SortByName sorts tables by schema and name.
func SortByName(tables []*Table) {
	slices.SortFunc(tables, func(a, b *Table) int { return cmp.Compare(a.Name().String(), b.Name().String()) })
}

// Matching returns the tables that some patterns choose.
func Matching(tables []*Table, chosen mask.Patterns) []*Table {
	return slices.DeleteFunc(slices.Clone(tables), func(t *Table) bool { return !chosen.Match(t.Name()) })
}
