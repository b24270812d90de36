package contract

import (
	"context"

	"instep/internal/change"
	"instep/internal/schema"
)

// Sink stores one copy. It is safe for concurrent use. Every method can be repeated, also after it
// was cut short. Package sinktest holds this contract as tests.
//
// A sink must also be either Transactional or a ViewSwitcher, and not both.
type Sink interface {
	StateStore
	TableStore
	Close()
}

// StateStore keeps a copy's checkpoint and the rest of its state, as text by key.
type StateStore interface {
	// Records returns the committed state, and changes nothing.
	Records(context.Context) (Records, error)
	// Claim makes this the copy's writer, and returns the state. The epoch rises with every claim. What
	// an earlier writer commits afterwards has no effect, and it can show and sweep nothing.
	Claim(context.Context) (epoch uint32, state Records, err error)
	// Commit stores records, all or none. An empty value removes a record or a request.
	Commit(context.Context, Records) error
	// Request leaves a record for the writer, from any process. No key is used twice.
	Request(ctx context.Context, key, value string) error
	// Requests returns those that no Commit has removed yet.
	Requests(context.Context) (Records, error)
}

// TableStore keeps a copy's rows, in generations.
type TableStore interface {
	// Create makes an empty generation that readers do not see.
	Create(context.Context, *Generation) error
	// Evolve makes a generation accept rows of a later version of its table too. Rows that it holds
	// read the fill in new columns. It returns ErrReload if it cannot do that in place.
	Evolve(ctx context.Context, from, to *Generation, fill map[schema.ColumnID]schema.Value) error
	// Write stores a batch durably. Of a key's rows the one with the highest version counts, in whatever
	// order they are written, and a row that is written twice counts once. Transactional asks for less.
	Write(context.Context, *Generation, *change.Batch) error
	// Scan reads the current rows of a shown generation: those that have the keys of a batch's
	// rows, or all if it is nil. The copy's writer also reads what it has not committed yet, and
	// generations that are not shown. The batch's table may have other columns as its key, for a cascade.
	Scan(ctx context.Context, g *Generation, keys *change.Batch, emit Emit) error
	// Sweep removes the names that are not shown, and the generations and dropped columns that
	// nothing in either list needs. It comes now and then, directly after a commit.
	Sweep(ctx context.Context, shown, hidden []*Generation) error
}

// TableAtCommit is what a Transactional sink is told of a table before a commit.
type TableAtCommit struct {
	ID schema.TableID
	// Shown is what readers see until the commit, under the name and the exclusions that hold from
	// then on. A table that has taken another's name has that one's generation, so two can share it.
	Shown *Generation
	// Live takes the stream's changes. Either may be nil.
	Live *Generation
	// Current says that Live is complete, and is what readers see from the commit on.
	Current bool
}

// Records are a copy's stored state, by key.
type Records map[string]string

// Generation is one backfill of a table and the changes since, at one version of the table.
// It is never modified once it has been shared.
type Generation struct {
	// ID is unique in the copy, and has only digits and underscores.
	ID string `json:"id"`
	// Born is the name that the table had when the generation began.
	Born  schema.Name   `json:"born"`
	Table *schema.Table `json:"table"`
	// Excluded are the columns of which the sink must keep no value.
	Excluded []schema.ColumnID `json:"excluded,omitempty"`
	// Dropped is set once the source has dropped the table. Its name is then one in schema.DroppedSchema.
	// The table that takes the old name may show the same generation until it is loaded.
	Dropped *schema.Dropped `json:"dropped,omitempty"`
	// RefusesNullArrays says that a NullArrayEmptier must return a Fault for one.
	RefusesNullArrays bool `json:"refuses_null_arrays,omitempty"`
}

// Renamed returns the generation under another name of its table, or nil for nil.
func (g *Generation) Renamed(name schema.Name) *Generation {
	if g == nil {
		return nil
	}
	next := *g
	table := *g.Table
	table.Name = name
	next.Table = &table
	return &next
}
