package plan

import (
	"fmt"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// role is what a statement does to its table.
type role int

const (
	bystander role = iota // it has no live table
	defines               // it changes what a shadow has, and so can be absorbed
	attaches              // it changes what is carried over at the swap, such as a trigger or the table's name
	modifies              // it is an UPDATE or a DELETE
)

// finding is what the rehearsal has shown of one statement.
type finding struct {
	place     int
	statement syntax.Statement
	// step is what the user is shown.
	step migrate.Step
	role role
	// table is the live table, or for a partition the one that it has been cloned with.
	table uint32
	large bool
	// result is nil unless the statement has been run as an ALTER TABLE or a CREATE INDEX.
	result  *rehearsal.Result
	objects []rehearsal.Object
	// failure is why it could not be rehearsed, if it may be slow.
	failure error

	// works says that it goes through every row, and slow that the table is not small.
	works, slow bool
	// reshapes says that it adds or drops a column, and nothing outside the table with it.
	reshapes bool
	// moves says that it gives the table another name or schema.
	moves bool
	// changed names the columns whose name, type or existence it changes.
	changed []string
	// locks says that writers of an existing table wait from here to the commit.
	locks bool

	// A slow statement has a recipe, unless it is refused, or needs a shadow of its own table.
	recipe  *statementRecipe
	needs   []uint32 // the tables that must have a shadow
	refusal error
	// repacks are all the tables of a VACUUM FULL or a CLUSTER.
	repacks []uint32

	dml dml
}

func newFinding(place int, st syntax.Statement, target rehearsal.Target, opts Options) *finding {
	f := &finding{place: place, statement: st, objects: target.Objects, moves: target.Moves, step: migrate.Step{
		Origin:  st.Origin,
		SQL:     st.Shown,
		Table:   target.Name,
		Rows:    target.Size.Rows,
		Method:  migrate.AsWritten,
		Locks:   fmt.Sprintf("those of the statement; each attempt waits at most %s", opts.LockTimeout),
		Drops:   drops(st),
		Changes: target.Changes,
	}}
	switch {
	case st.Blocks():
		f.markBlocking("it has no online form, and holds its locks for as long as it runs")
	case st.RunsCode():
		f.markBlocking("instep cannot see what this does, so an ALTER inside it is not made online")
	case target.Kind == rehearsal.NewTable:
		f.step.Why = "this script creates the table"
	}
	return f
}

func (f *finding) markBlocking(note string) {
	f.step.Blocking = true
	f.step.Notes = append(f.step.Notes, note)
}

// postpone leaves the method to be chosen once the earlier transactions have run.
func (f *finding) postpone(failure error) {
	f.failure = failure
	f.step.Blocking = false
	f.step.Method = migrate.Undecided
	f.step.Why = "what the table will look like depends on an earlier statement"
}

func (f *finding) isUndecided() bool { return f.failure != nil }

// runBlocking gives up a slow statement's online form.
func (f *finding) runBlocking() {
	f.step.Method = migrate.AsWritten
	f.markBlocking("its transaction cannot be online, and --allow-blocking lets it run as written")
}
