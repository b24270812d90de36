// Package sinktest is the contract of a sink, as tests that every sink runs against its real store.
//
// To run it for a new sink, write a type that implements Copy, and one test:
//
//	func TestContract(t *testing.T) {
//		sinktest.Run(t, func(t *testing.T) sinktest.Copy { return newEmptyCopy(t) })
//	}
//
// Copy.Open connects the sink under test. Copy.Read reads a table as a user would, and so must not go
// through the sink. Return the sink itself from Open, since a wrapper would hide its optional interfaces.
//
// The tests drive the sink as package replicate does, and allow for no difference between sinks but
// the optional interfaces of package contract. Rows are checked twice: as Scan gives them, and as a
// reader sees them. A good order in which to make them pass is state, rows, generations, scan, evolve,
// sweep and then the rest; `go test -run TestContract/state` runs one group. INSTEP_TEST_SEED chooses
// another history for the group random.
package sinktest

import (
	"context"
	"errors"
	"testing"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Copy is one copy in the store under test.
type Copy interface {
	// Open returns a new connection, as another process would have.
	Open(context.Context) (contract.Sink, error)
	// Read returns what a reader sees under a table's name, without the help of a Sink.
	Read(context.Context, schema.Name) (View, error)
}

// ErrNoTable is what Read returns if readers see nothing under the name.
var ErrNoTable = errors.New("no such table")

// View is what a reader sees, less the bookkeeping columns of a log.
type View struct {
	Columns []string
	Rows    []Row
}

// Row is a row of a View. Only a change log gives an operation and a version.
type Row struct {
	Values  []schema.Value
	Op      change.Op
	Version change.Version
}

// Run runs the tests in parallel, each on a fresh copy of which nothing exists yet.
func Run(t *testing.T, fresh func(*testing.T) Copy) {
	for _, test := range []struct {
		name string
		run  func(*subject)
	}{
		{"state/reading changes nothing", readingChangesNothing},
		{"state/records", recordsAreKept},
		{"state/commits are atomic", commitsAreAtomic},
		{"state/claims", claimsRise},
		{"state/an earlier writer is shut out", earlierWriterIsShutOut},
		{"state/requests", requestsWaitForTheWriter},
		{"crash/nothing shows before the commit", nothingShowsBeforeTheCommit},
		{"crash/a backfill outlives a crash", backfillOutlivesACrash},
		{"rows/highest version wins", highestVersionWins},
		{"rows/changes outrank a backfill", changesOutrankBackfill},
		{"rows/concurrent writes", concurrentWrites},
		{"rows/keyless", keylessKeepsDuplicates},
		{"generations/hidden until shown", hiddenUntilShown},
		{"generations/another table takes the name", anotherTableTakesTheName},
		{"generations/renamed table", renamedTable},
		{"generations/dropped table", droppedTableIsKept},
		{"evolve/columns", evolveColumns},
		{"evolve/nullability", evolveNullability},
		{"evolve/widening", evolveWidening},
		{"evolve/key", evolveKey},
		{"evolve/keyless", evolveKeyless},
		{"evolve/replay", evolveAgainFromOlderVersion},
		{"sweep/names and generations", sweepKeepsWhatIsNeeded},
		{"sweep/excluded values", sweepRemovesExcludedValues},
		{"scan/by keys", scanByKeys},
		{"scan/by other columns", scanByOtherColumns},
		{"scan/stamps and stopping", scanStampsAndStops},
		{"types/values", valuesRoundTrip},
		{"types/fills", fillsRoundTrip},
		{"names/columns", oddColumnNames},
		{"names/columns like ours", columnNamesLikeOurs},
		{"names/tables", oddTableNames},
		{"random/keyed", func(s *subject) { randomHistory(s, true) }},
		{"random/keyless", func(s *subject) { randomHistory(s, false) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := &subject{t: t, copy: fresh(t), tables: map[schema.TableID]contract.TableAtCommit{}}
			s.sink = s.open()
			s.must(contract.CheckSink(s.sink))
			test.run(s)
		})
	}
}
