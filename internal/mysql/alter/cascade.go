package alter

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// A foreign key's action changes rows without logging them, so the parents are watched instead.
// When a parent is deleted or rekeyed, the shadow's rows that refer to its old key are replayed.
//
// Where that lookup cannot be made, a sweep compares the two tables' foreign key columns in full.
// The usual reason is a cascade over several levels, whose middle rows are not logged either.

const (
	lookupKeys = 500
	pageRows   = 10_000
)

// watch is an interest in the deletes and key changes of one parent or ancestor.
type watch struct {
	fk                 mysql.ForeignKey
	onDelete, onUpdate bool
	columns            []mysql.Column // the parent's
	positions          []int
	width              int // how many columns the parent has
	// inShadow is the shadow's referring columns, or nil if a sweep is needed.
	inShadow []string
	// movesKey is set if an update cascades into the table's own key.
	movesKey bool
}

// watches works out what must be watched.
func (h *shadow) watches(ctx context.Context) ([]*watch, error) {
	var watches []*watch
	for _, fk := range h.Before.Parents {
		// The server never cascades an update into the table that it came from.
		w := &watch{fk: fk, onDelete: fk.ActsOnDelete(), onUpdate: fk.ActsOnUpdate() && fk.Parent != fk.Child}
		if !w.onDelete && !w.onUpdate {
			continue
		}
		w.movesKey = w.onUpdate && overlap(fk.Columns, h.sourceKey().names())
		for _, name := range fk.Columns {
			old, _ := h.Before.Column(name)
			if now, kept := h.target(name); kept && keepsKeys(old, now) {
				w.inShadow = append(w.inShadow, now.Name)
			}
		}
		followed := slices.ContainsFunc(h.After.Parents, func(now mysql.ForeignKey) bool { return slices.Equal(now.Columns, w.inShadow) })
		if len(w.inShadow) != len(fk.Columns) || !followed {
			w.inShadow = nil
		}
		watches = append(watches, w)
	}
	// A new key is not enforced yet, so its parents' rows can go without the table hearing of it.
	for _, fk := range h.validated() {
		if fk.Parent == h.table() {
			fk.ParentColumns = slices.Clone(fk.ParentColumns)
			for i, name := range fk.ParentColumns {
				old, _ := h.source(name)
				fk.ParentColumns[i] = old.Name
			}
		}
		watches = append(watches, &watch{fk: fk, onDelete: true, onUpdate: true, inShadow: fk.Columns})
	}
	for i := 0; i < len(watches); i++ {
		further, err := h.ancestors(ctx, watches[i])
		if err != nil {
			return nil, err
		}
		for _, w := range further {
			if !slices.ContainsFunc(watches, func(known *watch) bool { return known.String() == w.String() }) {
				watches = append(watches, w)
			}
		}
	}
	return watches, nil
}

// ancestors completes a watch, and returns those for the keys through which its parent's rows
// can be deleted or rekeyed without being logged.
func (h *shadow) ancestors(ctx context.Context, w *watch) ([]*watch, error) {
	columns, err := h.db.Columns(ctx, w.fk.Parent)
	if err != nil {
		return nil, err
	}
	parent := mysql.Table{Columns: columns}
	w.width = len(columns)
	for _, name := range w.fk.ParentColumns {
		if c, i := parent.Column(name); i >= 0 {
			w.columns, w.positions = append(w.columns, c), append(w.positions, i)
		}
	}
	keys, err := h.db.Parents(ctx, w.fk.Parent)
	var further []*watch
	for _, fk := range keys {
		rekeys := w.onUpdate && overlap(fk.Columns, w.fk.ParentColumns)
		next := &watch{fk: fk, onUpdate: rekeys && fk.ActsOnUpdate() && fk.Parent != fk.Child,
			onDelete: w.onDelete && fk.OnDelete == "CASCADE" || rekeys && fk.OnDelete == "SET NULL"}
		if next.onDelete || next.onUpdate {
			further = append(further, next)
		}
	}
	return further, err
}

func (w *watch) String() string {
	return fmt.Sprint(w.fk.Child, w.fk.Columns, w.fk.Parent, w.fk.ParentColumns, w.onDelete, w.onUpdate, w.inShadow)
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(x string) bool {
		return slices.ContainsFunc(b, func(y string) bool { return strings.EqualFold(x, y) })
	})
}

// lookup stands for the rows that refer to one parent key.
type lookup struct {
	watch *watch
	// inSource is set for a parent's new key: rows whose own key it changed are not in the shadow.
	inSource bool
}

// children yields the keys of the rows that refer to any of the parent keys.
func (s *session) children(ctx context.Context, l lookup, parents []rebuild.Key) iter.Seq2[[]rebuild.Key, error] {
	table := s.at
	ks := s.shadowKey()
	columns := l.watch.inShadow
	if l.inSource {
		table = s.table()
		ks = s.sourceKey()
		columns = l.watch.fk.Columns
	}
	refers := newKeyset("", l.watch.columns).on(table.SQL(), columns)
	return func(yield func([]rebuild.Key, error) bool) {
		for batch := range slices.Chunk(parents, lookupKeys) {
			for rest, more := (rebuild.Range{}), true; more; {
				keys, err := s.keys(ctx, ks, fmt.Sprintf("%s IGNORE INDEX FOR ORDER BY (%s) WHERE %s AND %s ORDER BY %s LIMIT %d",
					table.SQL(), syntax.Ident(s.indexOf(table)), refers.in(batch), ks.within(rest), ks.list(), pageRows))
				more = len(keys) == pageRows
				if more {
					rest.After = keys[pageRows-1]
				}
				if !yield(keys, err) {
					return
				}
			}
		}
	}
}

func (h *shadow) indexOf(table syntax.Name) string {
	if table == h.at {
		return h.addressIndex
	}
	return h.keyIndex
}

// sweep yields the keys of all rows that a cascade has left different.
func (s *session) sweep(ctx context.Context) iter.Seq2[[]rebuild.Key, error] {
	columns := slices.DeleteFunc(slices.Clone(s.fills), func(f fill) bool {
		return !slices.ContainsFunc(s.Before.Parents, func(fk mysql.ForeignKey) bool { return overlap(fk.Columns, []string{f.from.Name}) })
	})
	return func(yield func([]rebuild.Key, error) bool) {
		began := time.Now()
		if !s.lockedUntil.IsZero() && began.Add(s.sweepTime).After(s.lockedUntil) {
			s.lockedUntil = began // the writers need not wait for what cannot finish in time
		}
		defer func() { s.sweepTime = time.Since(began) }()
		for r, more := (rebuild.Range{}), true; more; r.After, more = r.Through, r.Through != "" {
			var keys []rebuild.Key
			err := s.keepDeadline(ctx)
			if err == nil {
				r.Through, err = s.boundary(ctx, r.After, min(pageRows, s.maxChunkRows()))
			}
			if err == nil {
				_, keys, err = s.compare(ctx, func(ks keyset) string { return ks.within(r) }, columns)
			}
			if !yield(keys, err) {
				return
			}
		}
	}
}
