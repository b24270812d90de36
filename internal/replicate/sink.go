package replicate

import (
	"context"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

// Sink stores one copy. It is safe for concurrent use. Every method can be repeated, also after it
// was cut short. Package sinktest holds the contract as tests.
//
// Every commit is Prepare, Commit, Show for each table that has changed, and now and then Sweep. A
// sink with transactions does its work in the first two, and one without in the last two.
type Sink interface {
	Traits() Traits

	// Records returns the committed state, and changes nothing.
	Records(context.Context) (Records, error)
	// Claim makes this the copy's writer, and returns the state. What an earlier writer commits
	// afterwards has no effect, and it can show and sweep nothing.
	Claim(context.Context) (epoch uint32, state Records, err error)
	// Prepare tells of all that the next Commit stands for. It comes between two transactions of the
	// source, after their rows are written. An Atomic sink readies what readers will see, and leaves
	// out the tables that are not listed. One that it cannot bring up to date stays as it is, and has
	// its error among the faults.
	Prepare(ctx context.Context, at change.Position, tables []Standing) (faults map[schema.TableID]error, err error)
	// Commit stores records, all or none. An empty value removes a record or a request. A sink that is
	// not Atomic also gets records at any other time, with no Prepare.
	Commit(context.Context, Records) error
	// Request leaves a record for the writer, from any process. No key is used twice.
	Request(ctx context.Context, key, value string) error
	Requests(context.Context) (Records, error)

	// Create makes an empty generation that readers do not see.
	Create(context.Context, *Generation) error
	// Evolve makes a generation accept rows of a later version of its table too. Rows that it holds
	// read the fill in new columns. It returns ErrReload if it cannot do that in place.
	Evolve(ctx context.Context, from, to *Generation, fill map[schema.ColumnID]schema.Value) error
	// Write stores a batch durably. Of a key's rows the one with the highest version counts, in
	// whatever order they are written, and a row that is written twice counts once. But see Atomic.
	Write(context.Context, *Generation, *change.Batch) error
	// Show makes a generation what readers see under its table's name.
	Show(context.Context, *Generation) error
	// Sweep removes the names that are not shown, and the generations and dropped columns that
	// nothing in either list needs.
	Sweep(ctx context.Context, shown, hidden []*Generation) error
	// Scan reads the current rows of a shown generation: those that have the keys of a batch's
	// rows, or all if it is nil. The copy's writer also reads what it has not committed yet, and
	// generations that are not shown. The batch's table may have other columns as its key, for a cascade.
	Scan(ctx context.Context, g *Generation, keys *change.Batch, emit Emit) error
	Close()
}

// Traits are the ways in which sinks differ.
type Traits struct {
	// History says that the sink keeps every change. All generations of a name are then one log,
	// which is always shown, and in which a Reload, Truncate or Drop row supersedes what precedes it.
	History bool
	// NoNullArrays says that a NULL array is stored as an empty one.
	NoNullArrays bool
	// Atomic says that rows, definitions and records reach readers together, at Commit, and that a
	// crash undoes all since the last one. So no change is written twice, or after a commit that
	// holds a later one. Between two commits they come in any order. Loaded rows may still repeat,
	// at any time until their generation is first Current.
	Atomic bool
	// Versioned says that a name's earlier states can be read after a reload, for the retention.
	Versioned bool
	// CommitEvery is the time between routine commits, if it is not a second.
	CommitEvery time.Duration
	// CommitsWrites says that a commit costs so little that one follows each routine write.
	CommitsWrites bool
	// Recalls says that an Atomic sink reads rows by key so cheaply that the unchanged values which a
	// log leaves out are taken from it.
	Recalls bool
}

// Standing is a table at a commit.
type Standing struct {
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

// Generation is one filling of a table's copy, at one version of the table.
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
	// RefusesNullArrays says that a sink with NoNullArrays must return a Fault for one.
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
