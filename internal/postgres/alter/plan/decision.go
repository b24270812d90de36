package plan

import (
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// smallTable is the size, with indexes, up to which the plain statement is brief.
const smallTable = 4 << 20

// maybeSlow are the clauses that can rewrite or scan.
var maybeSlow = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_AlterColumnType, pg.AlterTableType_AT_SetNotNull,
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_ValidateConstraint, pg.AlterTableType_AT_SetExpression,
	pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_SetLogged, pg.AlterTableType_AT_SetUnLogged,
	pg.AlterTableType_AT_SetAccessMethod,
}

func mayBeSlow(st syntax.Statement) bool {
	return st.Has(maybeSlow...) || st.Node.GetIndexStmt() != nil
}

// Decision is how one statement is carried out.
type Decision struct {
	Statement syntax.Statement
	// Step is what the user is shown. It has the method.
	Step migrate.Step
	// Slow says that as written it would hold its transaction's locks for long.
	Slow bool
	// Concurrent is the recipe for the method of that name. That of a rebuild is only checked here:
	// package shadow designs it again, for the clone that it keeps.
	Concurrent *Concurrent

	// large says that it alters a table that is not small.
	large bool
}

// asWritten is the decision for a statement until its rehearsal shows more.
func asWritten(st syntax.Statement, target rehearsal.Target, opts Options) Decision {
	d := Decision{Statement: st, Step: migrate.Step{
		Origin:   st.Origin,
		SQL:      st.Shown,
		Table:    target.Name,
		Rows:     target.Rows,
		Method:   migrate.AsWritten,
		Locks:    fmt.Sprintf("those of the statement; each attempt waits at most %s", opts.LockTimeout),
		Drops:    drops(st),
		Blocking: st.Blocks(),
		Changes:  target.Changes,
	}}
	if d.Step.Blocking {
		d.Step.Notes = []string{"it has no online form, and holds its locks for as long as it runs"}
	}
	if target.Kind == rehearsal.NewTable {
		d.Step.Why = "this script creates the table"
	}
	d.large = target.Kind == rehearsal.LiveTable && target.ReadBytes > smallTable && !opts.AssumeSmall
	return d
}

// small reports whether the statement may run as written whatever it does to its table.
func (d *Decision) small(opts Options) bool {
	return !d.large && !opts.Rebuild && !d.Statement.Concurrently()
}

// need is the kind of recipe that a statement must be given.
type need int

const (
	noRecipe  need = iota
	anyRecipe      // a Concurrent if there is one, and otherwise a Rebuild
	rebuildRecipe
)

// classify takes in what a rehearsal has shown. Unless the statement needs a recipe, that completes the decision.
func (d *Decision) classify(result *rehearsal.Result, opts Options) need {
	d.Step.Drops = append(d.Step.Drops, result.Losses...)
	d.Step.Notes = append(d.Step.Notes, result.Notes...)
	d.Step.Changes = result.Changes
	switch {
	case opts.Rebuild && d.Statement.Only(rebuildable...):
		d.Slow = true
		d.Step.Why = "--rebuild was given"
		return rebuildRecipe
	case result.Work == rehearsal.NoWork:
		d.Step.Method = migrate.Metadata
		return noRecipe
	case d.small(opts):
		d.Step.Why = "the table is small"
		return noRecipe
	case d.Statement.Only(pg.AlterTableType_AT_ValidateConstraint):
		d.Slow = true
		d.Step.Locks = "none that readers or writers wait for"
		return noRecipe
	case result.Work == rehearsal.Scan:
		d.Slow = true
		d.Step.Why = "the server would block writes while it scanned the table"
		return anyRecipe
	}
	d.Slow = true
	d.Step.Why = "the server would block reads and writes while it rewrote the table"
	return rebuildRecipe
}

func (d *Decision) useConcurrent(recipe *Concurrent, opts Options) {
	d.Concurrent = recipe
	d.Step.Method = migrate.Concurrent
	d.Step.Locks = fmt.Sprintf("none while it is built or validated; on %s for a moment; each attempt waits at most %s",
		d.Step.Table, opts.LockTimeout)
}

func (d *Decision) useRebuild(target rehearsal.Target, opts Options) {
	d.Step.Method = migrate.Rebuild
	d.Step.ExtraDisk = target.Bytes
	d.Step.Locks = fmt.Sprintf("none while copying; at the swap, exclusive on %s, its views and the tables of its foreign keys "+
		"for a moment; each attempt waits at most %s", d.Step.Table, opts.LockTimeout)
}

// postpone leaves the method to be chosen once the earlier statements have run.
func (d *Decision) postpone() {
	d.Slow = true
	d.Step.Method = migrate.Undecided
	d.Step.Why = "what the table will look like depends on an earlier statement"
}
