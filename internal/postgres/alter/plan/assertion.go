package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

// A shadow's constraints see only the last values. So where a statement overwrites or removes what a
// constraint has refused in the plain transaction, the transform checks that constraint itself.

// assertion is a condition that no row may make false, the constraint that it stands for, and that one's SQLSTATE.
type assertion struct{ condition, constraint, code string }

// assertBefore checks the constraints that a statement is about to keep the shadow from checking.
func (t *transform) assertBefore(ctx context.Context, st syntax.Statement, before, after catalog.Definition, overwritten []string, deletes bool) error {
	var assertions []assertion
	for _, c := range before.Columns {
		now, _ := after.Column(c.Number)
		hidden := deletes || !now.NotNull || slices.Contains(overwritten, c.Name)
		was, _ := t.history.start.Column(c.Number)
		known := was.NotNull && !t.written[c.Number]
		if c.NotNull && hidden && !known && t.carries(c.Number) {
			assertions = append(assertions, assertion{"num_nulls(" + postgres.Ident(c.Name) + ") = 0", "the NOT NULL constraint of column " + c.Name, postgres.NotNullViolation})
		}
	}
	for _, c := range before.Constraints {
		var numbers []int16
		for _, name := range c.Columns {
			column, _ := before.Named(name)
			numbers = append(numbers, column.Number)
		}
		hidden := deletes || !hasConstraint(after, c) || overlap(c.Columns, overwritten)
		known := hasConstraint(t.history.start, c) && !slices.ContainsFunc(numbers, func(n int16) bool { return t.written[n] })
		if !c.IsForeignKey() && c.Valid && hidden && !known && t.carries(numbers...) {
			assertions = append(assertions, assertion{c.Condition, "check constraint " + c.Name, postgres.CheckViolation})
		}
	}
	return t.assert(ctx, st, before, assertions)
}

func (t *transform) assert(ctx context.Context, st syntax.Statement, table catalog.Definition, assertions []assertion) error {
	if len(assertions) == 0 {
		return nil
	}
	refuse, err := t.setup.refusingFunction(ctx)
	if err != nil {
		return err
	}
	var condition strings.Builder
	for _, a := range assertions {
		message := fmt.Sprintf("a row of %s violates %s, as it is at %s", t.history.live.Root(), a.constraint, st.Origin)
		fmt.Fprintf(&condition, " WHEN NOT (%s) THEN %s(%s, %s)", a.condition, refuse, postgres.Literal(a.code), postgres.EscapedLiteral(message))
	}
	return t.add(ctx, step{statement: st, alias: "t", from: table, to: table, condition: "CASE" + condition.String() + " ELSE true END"})
}
