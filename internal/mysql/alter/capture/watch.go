package capture

import (
	"context"
	"slices"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
)

// A foreign key's action changes rows without logging them, so the parents are watched instead.
// When a parent is deleted or rekeyed, the shadow's rows that refer to its old key are replayed.
//
// Where that lookup cannot be made, a scan compares the two tables' foreign key columns in full.
// The usual reason is a cascade over several levels, whose middle rows are not logged either.

// watch is an interest in the deletes and key changes of one parent or ancestor.
type watch struct {
	fk                 mysql.ForeignKey
	onDelete, onUpdate bool
	// inShadow is the shadow's referring columns, or nil if a scan is needed.
	inShadow []string
	// movesKey is set if an update cascades into the table's own key.
	movesKey bool

	columns   []mysql.Column // the parent's, that the key refers to
	positions []int          // of those in the parent
	width     int            // how many columns the parent has
}

func (w *watch) equal(other *watch) bool {
	return w.fk.Child == other.fk.Child && slices.Equal(w.fk.Columns, other.fk.Columns) &&
		w.fk.Parent == other.fk.Parent && slices.Equal(w.fk.ParentColumns, other.fk.ParentColumns) &&
		w.onDelete == other.onDelete && w.onUpdate == other.onUpdate && slices.Equal(w.inShadow, other.inShadow)
}

// findWatches works out what must be watched beside a table.
func findWatches(ctx context.Context, db *mysql.DB, table *shadow.Table) ([]*watch, error) {
	watches := slices.Concat(cascadeWatches(table), newKeyWatches(table))
	for i := 0; i < len(watches); i++ { // the list grows
		if err := watches[i].readParent(ctx, db); err != nil {
			return nil, err
		}
		ancestors, err := watches[i].ancestors(ctx, db)
		if err != nil {
			return nil, err
		}
		for _, w := range ancestors {
			if !slices.ContainsFunc(watches, w.equal) {
				watches = append(watches, w)
			}
		}
	}
	return watches, nil
}

// cascadeWatches are for the table's foreign keys that have an action.
func cascadeWatches(table *shadow.Table) []*watch {
	var watches []*watch
	r := table.Spec
	for _, fk := range r.Before.Parents {
		// The server never cascades an update into the table that it came from.
		w := &watch{fk: fk, onDelete: fk.ActsOnDelete(), onUpdate: fk.ActsOnUpdate() && fk.Parent != fk.Child}
		if !w.onDelete && !w.onUpdate {
			continue
		}
		w.movesKey = w.onUpdate && spec.Overlap(fk.Columns, table.SourceKey().Names())
		for _, name := range fk.Columns {
			old, _ := r.Before.Column(name)
			if now, kept := r.TargetColumn(name); kept && spec.KeepsKeys(old, now) {
				w.inShadow = append(w.inShadow, now.Name)
			}
		}
		indexed := slices.ContainsFunc(r.After.Parents, func(now mysql.ForeignKey) bool { return slices.Equal(now.Columns, w.inShadow) })
		if len(w.inShadow) != len(fk.Columns) || !indexed {
			w.inShadow = nil
		}
		watches = append(watches, w)
	}
	return watches
}

// newKeyWatches are for the foreign keys that the change adds. Those are not enforced yet, so their
// parents' rows can go without the table hearing of it.
func newKeyWatches(table *shadow.Table) []*watch {
	var watches []*watch
	for _, fk := range table.Spec.ValidatedKeys() {
		if fk.Parent == table.Source() {
			fk.ParentColumns = slices.Clone(fk.ParentColumns)
			for i, name := range fk.ParentColumns {
				old, _ := table.Spec.SourceColumn(name)
				fk.ParentColumns[i] = old.Name
			}
		}
		watches = append(watches, &watch{fk: fk, onDelete: true, onUpdate: true, inShadow: fk.Columns})
	}
	return watches
}

// readParent sets columns, positions and width.
func (w *watch) readParent(ctx context.Context, db *mysql.DB) error {
	columns, err := db.Columns(ctx, w.fk.Parent)
	if err != nil {
		return err
	}
	parent := mysql.Table{Columns: columns}
	w.width = len(columns)
	for _, name := range w.fk.ParentColumns {
		if c, i := parent.Column(name); i >= 0 {
			w.columns = append(w.columns, c)
			w.positions = append(w.positions, i)
		}
	}
	return nil
}

// ancestors returns watches for the keys through which the parent's own rows can be deleted or
// rekeyed without being logged.
func (w *watch) ancestors(ctx context.Context, db *mysql.DB) ([]*watch, error) {
	keys, err := db.Parents(ctx, w.fk.Parent)
	if err != nil {
		return nil, err
	}
	var ancestors []*watch
	for _, fk := range keys {
		rekeys := w.onUpdate && spec.Overlap(fk.Columns, w.fk.ParentColumns)
		next := &watch{
			fk:       fk,
			onUpdate: rekeys && fk.ActsOnUpdate() && fk.Parent != fk.Child,
			onDelete: w.onDelete && fk.OnDelete == "CASCADE" || rekeys && fk.OnDelete == "SET NULL",
		}
		if next.onDelete || next.onUpdate {
			ancestors = append(ancestors, next)
		}
	}
	return ancestors, nil
}

// lookup stands for the rows that refer to one parent key.
type lookup struct {
	watch *watch
	// inSource is set for a parent's new key: rows whose own key it changed are not in the shadow.
	inSource bool
}

func (l lookup) reference() shadow.Reference {
	if l.inSource {
		return shadow.Reference{InSource: true, Columns: l.watch.fk.Columns, ParentColumns: l.watch.columns}
	}
	return shadow.Reference{Columns: l.watch.inShadow, ParentColumns: l.watch.columns}
}
