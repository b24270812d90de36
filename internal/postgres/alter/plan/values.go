package plan

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// valueTracker collects what the statements of a span do to the values that a copy holds.
type valueTracker struct {
	converted string
	constant  []int16 // the added columns that have one value in every row
}

// convertedColumns returns those that a USING gives other values.
func convertedColumns(r *rehearsal.Result) (names []string) {
	for _, was := range r.Before.Columns {
		if retyped := retypes(r.Statement, was.Name); retyped != nil && !was.Generated && converts(retyped, was) {
			names = append(names, was.Name)
		}
	}
	return names
}

func (v *valueTracker) alter(r *rehearsal.Result) {
	for _, name := range convertedColumns(r) {
		v.converted = "USING has changed the values of column " + name
	}
	for _, c := range r.Statement.Commands() {
		recomputes := c.Subtype == pg.AlterTableType_AT_SetExpression || c.Subtype == pg.AlterTableType_AT_AlterColumnType
		if was, _ := r.Before.Named(c.Name); recomputes && was.Generated {
			v.converted = "column " + c.Name + " has been computed anew"
		}
	}
	for _, now := range r.After.Columns {
		if _, existed := r.Before.Column(now.Number); existed {
			continue
		}
		given := syntax.ConstraintOf(addition(r.Statement, now.Name), pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
		if syntax.IsConstant(given) || given == nil && !now.Defaulted {
			v.constant = append(v.constant, now.Number)
		}
	}
}

func (v *valueTracker) modify(st syntax.Statement) {
	v.converted = "an UPDATE has changed its rows"
	if st.Node.GetDeleteStmt() != nil {
		v.converted = "a DELETE has removed some of its rows"
	}
}

// change is what the copies are told.
func (v *valueTracker) change(shadow catalog.Definition) *rehearsal.ValueChange {
	change := &rehearsal.ValueChange{Converted: v.converted}
	for _, now := range shadow.Columns {
		if slices.Contains(v.constant, now.Number) {
			change.Constant = append(change.Constant, now.Name)
		}
	}
	return change
}
