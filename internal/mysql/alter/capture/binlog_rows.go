package capture

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/syntax"
)

// rowReader turns logged rows into the keys of changed rows and parents. Its tables' names are folded.
type rowReader struct {
	table     *shadow.Table
	name      syntax.Name // the table's
	width     int         // how many columns its rows are logged with
	positions []int       // of the key's columns
	defaults  []string    // what they hold if an insert does not log them; "" if unknown
	watched   map[syntax.Name][]*watch

	// altered are the watched tables that have had DDL, so that positions in their rows may be wrong.
	altered map[syntax.Name]bool
	// count is how many rows have been read. It is the only field that changes and that another goroutine reads.
	count atomic.Int64
}

func newRowReader(base *baseline, defaults []string) *rowReader {
	before := base.table.Spec.Before
	r := &rowReader{
		table:    base.table,
		name:     base.db.Fold(before.Name),
		width:    len(before.Columns),
		defaults: defaults,
		watched:  map[syntax.Name][]*watch{},
		altered:  map[syntax.Name]bool{},
	}
	for _, index := range before.Indexes {
		if index.Unique && !index.BTree { // MariaDB keeps long values unique by a hidden column, which is logged last
			r.width++
		}
	}
	for _, column := range base.table.Mapping.Key {
		_, i := before.Column(column.Name)
		r.positions = append(r.positions, i)
	}
	for _, w := range base.watches {
		parent := base.db.Fold(w.fk.Parent)
		r.watched[parent] = append(r.watched[parent], w)
	}
	return r
}

func (r *rowReader) follows(table syntax.Name) bool {
	return table == r.name || r.watched[table] != nil
}

// tables returns the table and those that are watched for it.
func (r *rowReader) tables() []syntax.Name {
	return slices.AppendSeq([]syntax.Name{r.name}, maps.Keys(r.watched))
}

// noteRows notes the rows of one event, which has logged so many columns.
func (r *rowReader) noteRows(cs *changeSet, table syntax.Name, changes []rowChange, width int) {
	for _, change := range changes {
		if table == r.name && width != r.width {
			cs.doubt = "rows logged with columns that the catalog does not show"
		} else if table == r.name {
			r.noteOwnRow(cs, change)
		}
		for _, w := range r.watched[table] {
			if change.before.values != nil {
				w.noteParentRow(cs, change, r.altered[table] || width != w.width)
			}
		}
	}
}

func (r *rowReader) noteOwnRow(cs *changeSet, change rowChange) {
	mark := func(defaults []string, images ...image) {
		if key, state := readKey(r.table.Mapping.Key, r.positions, defaults, images...); state == keyKnown {
			cs.add(cs.keys, key)
		} else {
			cs.doubt = "rows logged without the columns of index " + r.table.Mapping.KeyIndex + " (binlog_row_image is not FULL)"
		}
	}
	switch {
	case change.before.values == nil:
		mark(r.defaults, change.after)
	case change.after.values == nil:
		mark(nil, change.before)
	default:
		mark(nil, change.before)
		mark(nil, change.after, change.before)
	}
}

// noteParentRow notes what the delete or update of a parent may have done to the table.
func (w *watch) noteParentRow(cs *changeSet, change rowChange, altered bool) {
	deleted := change.after.values == nil
	if deleted && !w.onDelete || !deleted && !w.onUpdate {
		return
	}
	if altered || len(w.positions) != len(w.fk.ParentColumns) {
		cs.scan = true
		return
	}
	old, oldState := readKey(w.columns, w.positions, nil, change.before)
	now, nowState := readKey(w.columns, w.positions, nil, change.after, change.before)
	untouched := !slices.ContainsFunc(w.positions, change.after.has) || oldState == keyKnown && old == now
	switch {
	case oldState == keyNull, !deleted && untouched:
	case oldState == keyUnknown || w.inShadow == nil:
		cs.scan = true
	default:
		cs.addLookup(lookup{watch: w}, old)
		if !deleted && w.movesKey && nowState == keyKnown {
			cs.addLookup(lookup{watch: w, inSource: true}, now)
		}
	}
}

// image is one logged row. A minimal image skips the columns that were not needed or not written.
type image struct {
	values  []any
	skipped []int
}

func (im image) has(position int) bool {
	return position < len(im.values) && !slices.Contains(im.skipped, position)
}

// rowChange is one row's insert, update or delete; the image that it lacks has no values.
type rowChange struct {
	before, after image
}

func rowChanges(e *replication.RowsEvent) []rowChange {
	var changes []rowChange
	for i := 0; i < len(e.Rows); i++ {
		im := image{e.Rows[i], e.SkippedColumns[i]}
		switch e.Type() {
		case replication.EnumRowsEventTypeInsert:
			changes = append(changes, rowChange{after: im})
		case replication.EnumRowsEventTypeDelete:
			changes = append(changes, rowChange{before: im})
		default: // an update, or a partial one
			i++
			changes = append(changes, rowChange{im, image{e.Rows[i], e.SkippedColumns[i]}})
		}
	}
	return changes
}

type keyState int

const (
	keyKnown keyState = iota
	keyNull           // a column is NULL, so nothing refers to the row
	keyUnknown
)

// readKey takes each column from the first image that has it, or else from the defaults.
func readKey(columns []mysql.Column, positions []int, defaults []string, images ...image) (rebuild.Key, keyState) {
	values := make([]string, len(columns))
	for i, position := range positions {
		from := slices.IndexFunc(images, func(im image) bool { return im.has(position) })
		known := false
		switch {
		case from >= 0 && images[from].values[position] == nil:
			return "", keyNull
		case from >= 0:
			values[i], known = rowkey.FormatLogged(columns[i], images[from].values[position])
		case defaults != nil:
			values[i] = defaults[i]
			known = defaults[i] != ""
		}
		if !known {
			return "", keyUnknown
		}
	}
	return rebuild.Key(strings.Join(values, ",")), keyKnown
}
