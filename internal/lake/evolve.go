package lake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/lake/catalog"
	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// Evolve gives the table another schema, and writes its rows again if the plan says so. It trusts
// that the rows meet NOT NULL and the key.
func (w *Writer) Evolve(ctx context.Context, to *schema.Table, fill map[schema.ColumnID]schema.Value) (evolution.Plan, error) {
	plan, err := w.Table.Plan(to, fill)
	if err != nil || plan.Schema == w.Table.Schema() {
		return plan, err
	}
	return plan, w.do(ctx, func() error { return w.evolve(ctx, plan, fill) })
}

// EvolveLike is Evolve for a draft that will replace a table, which may be nil. A column that gets the
// type that it has there gets its field too, so that a reload alone makes no new version of that table.
func (w *Writer) EvolveLike(ctx context.Context, to *schema.Table, replaced *Writer) error {
	plan, err := w.Table.Plan(to, nil)
	if err != nil || plan.Schema == w.Table.Schema() {
		return err
	}
	if replaced != nil {
		plan.ReuseFields(replaced.Table.Schema())
	}
	return w.do(ctx, func() error { return w.evolve(ctx, plan, nil) })
}

func (w *Writer) evolve(ctx context.Context, plan evolution.Plan, fill map[schema.ColumnID]schema.Value) error {
	if err := w.finalize(ctx); err != nil {
		return err
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	from := w.Table.Schema()
	if err := w.tx.addSchema(plan); err != nil {
		return err
	}
	if !from.SameIdentity(plan.Schema) {
		w.upserts.ResetIndex()
	}
	if plan.Rewrite == "" || len(w.tx.files.Data) == 0 {
		return w.tx.snapshot(ctx, metadata.Evolved)
	}
	convert := evolution.NewConverter(from, plan.Schema, fill)
	if err := w.tx.output.Rewrite(ctx, slices.Clone(w.tx.files.Data), from, plan.Schema, convert); err != nil {
		return err
	}
	return w.tx.snapshot(ctx, metadata.Rewritten)
}

// checkRows makes sure of what the schema demands and an earlier one did not.
func (w *Writer) checkRows(ctx context.Context, before *evolution.Schema) error {
	s := w.Table.Schema()
	if required := s.NewlyRequired(before); len(required) > 0 {
		err := w.Table.lake.content().ScanLive(ctx, w.tx.files.Data, required, func(row []schema.Value, _ uint64) error {
			if i := slices.IndexFunc(row, func(v schema.Value) bool { return v == nil }); i >= 0 {
				return evolution.Incompatiblef("column %s would be not null, and a row has no value in it; "+
					"a new column needs a default for old rows", required[i].Name)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	sameKeys := slices.Equal(s.Key, before.Key) && w.Table.Current().Cause() != metadata.Rewritten
	if !s.Keyed() || sameKeys {
		return nil
	}
	repeated, err := w.upserts.CountRepeatedKeys(ctx, s)
	if err != nil || repeated == 0 {
		return err
	}
	return evolution.Incompatiblef("the key (%s) would not be unique: %d of its values are in several rows",
		strings.Join(s.KeyNames(), ", "), repeated)
}

// Mismatch says that a table is not at the version that a change expects.
type Mismatch struct {
	Expected int
	// Current is nil if there is no such table.
	Current *evolution.Schema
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
// evolution.Incompatible. Of several that expect one version, one wins.
func (l *Lake) CompareAndEvolve(ctx context.Context, name schema.Name, expect int, edit Edit) (plan evolution.Plan, err error) {
	for range attempts {
		plan, err = l.tryEvolve(ctx, name, expect, edit)
		if !errors.Is(err, catalog.ErrConflict) {
			break
		}
	}
	return plan, err
}

func (l *Lake) tryEvolve(ctx context.Context, name schema.Name, expect int, edit Edit) (evolution.Plan, error) {
	t, err := l.unowned(ctx, name)
	switch {
	case errors.Is(err, ErrNoTable) && expect == 0:
		return l.createTable(ctx, name, edit)
	case errors.Is(err, ErrNoTable):
		return evolution.Plan{}, Mismatch{Expected: expect}
	case err != nil:
		return evolution.Plan{}, err
	case t.Schema().Version != expect:
		return evolution.Plan{}, Mismatch{expect, t.Schema()}
	}
	to := t.Schema().Table()
	fill, err := edit(to)
	if err != nil {
		return evolution.Plan{}, err
	}
	w := t.Writer()
	defer w.Close()
	plan, err := w.Evolve(ctx, to, fill)
	if err == nil && plan.Schema != t.Schema() {
		err = w.do(ctx, func() error { return w.checkRows(ctx, t.Schema()) })
	}
	if err != nil {
		w.discard(ctx)
		return evolution.Plan{}, err
	}
	if w.Table.Current().Cause() != metadata.Rewritten || plan.Schema == t.Schema() {
		plan.Rewrite = ""
	}
	err = w.CommitAlone(ctx, name, Fence{})
	if errors.Is(err, catalog.ErrConflict) {
		w.discard(ctx)
	}
	return plan, err
}

func (l *Lake) createTable(ctx context.Context, name schema.Name, edit Edit) (evolution.Plan, error) {
	table := &schema.Table{Name: name}
	if _, err := edit(table); err != nil {
		return evolution.Plan{}, err
	}
	w := l.emptyWriter(warehouse.NewTableFolder(name), "")
	defer w.Close()
	plan, err := w.Table.Plan(table, nil)
	if err != nil {
		return evolution.Plan{}, err
	}
	if err := w.tx.addSchema(plan); err != nil {
		return evolution.Plan{}, err
	}
	err = w.CommitAlone(ctx, name, Fence{})
	if errors.Is(err, catalog.ErrConflict) {
		w.discard(ctx)
	}
	return evolution.Plan{Schema: plan.Schema}, err
}

// unowned returns a table that users may write to.
func (l *Lake) unowned(ctx context.Context, name schema.Name) (*Table, error) {
	t, err := l.Table(ctx, name)
	if err == nil && t.Owner() != "" {
		return nil, fmt.Errorf("%s is fed by the pipeline and copy %s\n  nothing was changed; change the table in its source instead",
			name, t.Owner())
	}
	return t, err
}
