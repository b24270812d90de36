package plan

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres/syntax"
)

// Atomic reports whether the transaction can be both online and one commit. That takes at most one slow
// statement, and beside it only brief DDL that does not bear on its preparation.
func (t *Transaction) Atomic() bool {
	slow := t.FirstSlow()
	if slow < 0 {
		return true
	}
	knownSlow := func(d Decision) bool { return d.Slow && d.Step.Method != migrate.Undecided }
	if t.provisional && !slices.ContainsFunc(t.Decisions, knownSlow) {
		return true
	}
	for place, d := range t.Decisions {
		if place != slow && !fitsBeside(d, t.Decisions[slow], place < slow) {
			return false
		}
	}
	return true
}

// fitsBeside reports whether a statement can share the brief transaction in which a slow one takes effect.
func fitsBeside(d, slow Decision, comesFirst bool) bool {
	st, method := d.Statement, slow.Step.Method
	switch {
	case st.Kind() == syntax.Setting:
		return true
	case d.Slow || d.Step.Blocking || st.Kind() != syntax.Definition:
		return false
	case method != migrate.Rebuild && method != migrate.Concurrent:
		return false
	case comesFirst:
		dropsView := st.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_VIEW
		return dropsView || st.Node.GetCommentStmt() != nil && method == migrate.Concurrent
	case method == migrate.Rebuild:
		// A rebuilt table's foreign keys are validated afterwards, by name.
		return !st.Renames() && !st.Has(pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_DropColumn)
	}
	return true
}

// RefuseAsNotAtomic returns the error for a transaction that cannot run online in one commit.
func (t *Transaction) RefuseAsNotAtomic() error {
	var steps string
	for _, step := range t.Steps() {
		steps += fmt.Sprintf("\n    %s  %-10s  %s", step.Origin, step.Method, migrate.Abridge(step.SQL))
	}
	wayOut := "a file is one transaction; pass --split to commit each statement by itself"
	if t.Written.Begin != "" {
		wayOut = "instep never splits a written BEGIN ... COMMIT; move the slow statements out of it"
	}
	return fmt.Errorf("this can only run online in several commits:%s\n  %s", steps, wayOut)
}
