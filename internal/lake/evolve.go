package lake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/lake/catalog"
	"instep/internal/lake/keyindex"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

// Evolve gives the table another schema, and writes its rows again if the plan says so. It trusts
// that the rows meet NOT NULL and the key.
func (w *Writer) Evolve(ctx context.Context, to *schema.Table, fill map[schema.ColumnID]schema.Value) (Plan, error) {
	plan, err := w.Plan(to, fill)
	if err != nil || plan.Schema == w.Schema() {
		return plan, err
	}
	return plan, w.carryOut(ctx, plan, fill)
}

// EvolveLike is Evolve for a draft that will replace home, which may be nil. A column that gets the
// type that it has there gets its field too, so that a reload alone makes no new version of that table.
func (w *Writer) EvolveLike(ctx context.Context, to *schema.Table, home *Writer) error {
	plan, err := w.Plan(to, nil)
	if err != nil || plan.Schema == w.Schema() {
		return err
	}
	columns := plan.Schema.Columns
	for i := 0; home != nil && i < len(columns); i++ {
		theirs, _ := home.Schema().counterpart(to.ID, columns[i].ID, columns[i].Name)
		taken := slices.ContainsFunc(columns, func(c Column) bool { return c.Field == theirs.Field })
		if theirs.Type == columns[i].Type && !taken {
			columns[i].Field = theirs.Field
		}
	}
	return w.carryOut(ctx, plan, nil)
}

func (w *Writer) carryOut(ctx context.Context, plan Plan, fill map[schema.ColumnID]schema.Value) error {
	return w.do(ctx, func() error {
		if err := w.settle(ctx); err != nil {
			return err
		}
		if err := w.flush(ctx); err != nil {
			return err
		}
		from := w.Schema()
		if err := w.addSchema(plan); err != nil {
			return err
		}
		before, _ := from.identity()
		after, _ := plan.Schema.identity()
		if !slices.EqualFunc(before, after, func(a, b Column) bool { return a.Field == b.Field && a.Type == b.Type }) {
			w.forgetIndex()
		}
		if plan.Rewrite == "" || len(w.data) == 0 {
			return w.snapshot(ctx, Evolved)
		}
		if err := w.rewrite(ctx, slices.Clone(w.data), from, converter(from, plan.Schema, fill)); err != nil {
			return err
		}
		return w.snapshot(ctx, Rewritten)
	})
}

// converter returns a function that makes a row of one version from a row of another.
func converter(from, to *Schema, fill map[schema.ColumnID]schema.Value) func([]schema.Value) ([]schema.Value, error) {
	places, row := make([]int, len(to.Columns)), make([]schema.Value, len(to.Columns))
	for i, c := range to.Columns {
		old, existed := from.counterpart(to.Source, c.ID, c.Name)
		places[i] = slices.Index(from.Columns, old)
		if !existed {
			places[i], row[i] = -1, fill[c.ID]
		}
	}
	var numbers values.Rescaler
	return func(old []schema.Value) (_ []schema.Value, err error) {
		numbers.Reset()
		for i, place := range places {
			if place < 0 {
				continue
			}
			was, is := &from.Columns[place].Type, &to.Columns[i].Type
			row[i] = numbers.Rescale(was, is, old[place])
			if row[i] != nil {
				continue
			}
			row[i], err = values.Convert(*was, *is, old[place])
			if err != nil {
				return nil, incompatible("column %s: %v", to.Columns[i].Name, err)
			}
		}
		return row, nil
	}
}

// Mismatch says that a table is not at the version that a change expects.
type Mismatch struct {
	Expected int
	// Current is nil if there is no such table.
	Current *Schema
}

func (m Mismatch) Error() string {
	if m.Current == nil {
		return fmt.Sprintf("mismatch: version %d was expected, but there is no such table; expect 0 to make it", m.Expected)
	}
	return fmt.Sprintf("mismatch: version %d was expected, but the schema is at version %d", m.Expected, m.Current.Version)
}

// Edit changes a copy of a table's schema, and returns what old rows read in the columns that it adds.
type Edit func(*schema.Table) (fill map[schema.ColumnID]schema.Value, err error)

// attempts bounds how often a command begins again because another has committed first.
const attempts = 20

// CompareAndEvolve changes the schema of a table that no copy owns, if it is at a version, or makes
// the table if that is 0. It returns the plan that it carried out, or else a Mismatch or an
// Incompatible. Of several that expect one version, one wins.
func (l *Lake) CompareAndEvolve(ctx context.Context, name schema.Name, expect int, edit Edit) (plan Plan, err error) {
	for range attempts {
		plan, err = l.tryEvolve(ctx, name, expect, edit)
		if !errors.Is(err, catalog.ErrConflict) {
			break
		}
	}
	return plan, err
}

func (l *Lake) tryEvolve(ctx context.Context, name schema.Name, expect int, edit Edit) (Plan, error) {
	t, err := l.unowned(ctx, name)
	switch {
	case errors.Is(err, ErrNoTable) && expect == 0:
		return l.createTable(ctx, name, edit)
	case errors.Is(err, ErrNoTable):
		return Plan{}, Mismatch{Expected: expect}
	case err != nil:
		return Plan{}, err
	case t.Schema().Version != expect:
		return Plan{}, Mismatch{expect, t.Schema()}
	}
	to := t.Schema().Table()
	fill, err := edit(to)
	if err != nil {
		return Plan{}, err
	}
	w := t.Writer()
	defer w.Close()
	plan, err := w.Evolve(ctx, to, fill)
	if err == nil && plan.Schema != t.Schema() {
		err = w.do(ctx, func() error { return w.checkRows(ctx, t.Schema()) })
	}
	if err != nil {
		w.discard(ctx)
		return Plan{}, err
	}
	if w.Current().Cause() != Rewritten || plan.Schema == t.Schema() {
		plan.Rewrite = ""
	}
	err = w.CommitAlone(ctx, name, Fence{})
	if errors.Is(err, catalog.ErrConflict) {
		w.discard(ctx)
	}
	return plan, err
}

func (l *Lake) createTable(ctx context.Context, name schema.Name, edit Edit) (Plan, error) {
	table := &schema.Table{Name: name}
	if _, err := edit(table); err != nil {
		return Plan{}, err
	}
	w, err := l.NewTable(table)
	if err != nil {
		return Plan{}, err
	}
	defer w.Close()
	err = w.CommitAlone(ctx, name, Fence{})
	if errors.Is(err, catalog.ErrConflict) {
		w.discard(ctx)
	}
	return Plan{Schema: w.Schema()}, err
}

// unowned returns a table that users may write to.
func (l *Lake) unowned(ctx context.Context, name schema.Name) (*Table, error) {
	t, err := l.Table(ctx, name)
	if err == nil && t.Owner() != "" {
		return nil, fmt.Errorf("%s is fed by the pipeline and copy %s\n  nothing was changed; change the table in its source instead", name, t.Owner())
	}
	return t, err
}

// checkRows makes sure of what the schema demands and an earlier one did not.
func (w *Writer) checkRows(ctx context.Context, before *Schema) error {
	s := w.Schema()
	required := slices.DeleteFunc(slices.Clone(s.Columns), func(c Column) bool {
		old, _ := before.column(c.ID)
		return !c.NotNull || old.NotNull && old.Type == c.Type
	})
	if len(required) > 0 {
		if err := w.lake.scanLive(ctx, w.data, required, func(row []schema.Value, _ uint64) error {
			if i := slices.IndexFunc(row, func(v schema.Value) bool { return v == nil }); i >= 0 {
				return incompatible("column %s would be not null, and a row has no value in it; a new column needs a default for old rows", required[i].Name)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	if len(s.Key) == 0 || slices.Equal(s.Key, before.Key) && w.Current().Cause() != Rewritten {
		return nil
	}
	repeated := 0
	if err := w.eachRepeated(ctx, false, func([]keyindex.Entry) { repeated++ }); err != nil || repeated == 0 {
		return err
	}
	return incompatible("the key (%s) would not be unique: %d of its values are in several rows", strings.Join(s.KeyNames(), ", "), repeated)
}
