package plan

import (
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/syntax"
)

// Transaction is how one of a script's transactions is carried out on one server.
type Transaction struct {
	Written parse.Transaction
	// Decisions are by the statements' places.
	Decisions []Decision

	// provisional says that the rehearsal was inexact before it began. It is planned again when its turn comes.
	provisional bool
	// locksLarge says that a statement so far has locked a large table.
	locksLarge bool
}

// add appends the next decision, and marks it as blocking if it may run for long under the transaction's locks.
func (t *Transaction) add(d Decision, notes []string) {
	switch {
	case d.Statement.RunsCode():
		d.Step.Blocking = true
		d.Step.Notes = []string{"instep cannot see what this does, so an ALTER inside it is not made online"}
	case t.locksLarge && isBulk(d.Statement):
		d.Step.Blocking = true
		d.Step.Notes = []string{"it runs while its transaction keeps a large table locked; --split would commit that change first"}
	}
	d.Step.Notes = append(d.Step.Notes, notes...)
	t.Decisions = append(t.Decisions, d)
	t.locksLarge = t.locksLarge || d.large
}

// isBulk reports whether a statement reads or writes rows that it does not list.
func isBulk(st syntax.Statement) bool {
	listsRows := st.Node.GetInsertStmt().GetSelectStmt().GetSelectStmt().GetValuesLists() != nil
	isSavepoint := st.Node.GetTransactionStmt() != nil
	return st.Kind() == syntax.Data && !isSavepoint && !listsRows
}

// Steps returns the step of each decision.
func (t *Transaction) Steps() []migrate.Step {
	steps := make([]migrate.Step, len(t.Decisions))
	for i, d := range t.Decisions {
		steps[i] = d.Step
	}
	return steps
}

// FirstSlow returns the place of the first slow statement, or -1.
func (t *Transaction) FirstSlow() int {
	return slices.IndexFunc(t.Decisions, func(d Decision) bool { return d.Slow })
}
