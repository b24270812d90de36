package alter

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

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
			values[i], known = formatLogged(columns[i], images[from].values[position])
		case defaults != nil:
			values[i], known = defaults[i], defaults[i] != ""
		}
		if !known {
			return "", keyUnknown
		}
	}
	return rebuild.Key(strings.Join(values, ",")), keyKnown
}

func (c *binlogCapture) Wants(table syntax.Name) bool {
	table = c.db.Fold(table)
	return table == c.name || c.watched[table] != nil
}

func (c *binlogCapture) Rows(table syntax.Name, e *replication.RowsEvent) error {
	table = c.db.Fold(table)
	changes, width := rowChanges(e), int(e.ColumnCount)
	c.rowsRead.Add(int64(len(changes)))
	return c.note(func(d *dirt) {
		for _, change := range changes {
			if table == c.name && width != len(c.Before.Columns)+c.hashes() {
				d.doubt = "rows logged with columns that the catalog does not show"
			} else if table == c.name {
				c.ownRow(d, change)
			}
			for _, w := range c.watched[table] {
				if change.before.values != nil {
					w.parentRow(d, change, c.reshaped[table] || width != w.width)
				}
			}
		}
	})
}

func (c *binlogCapture) ownRow(d *dirt, change rowChange) {
	mark := func(defaults []string, images ...image) {
		if key, state := readKey(c.key, c.positions, defaults, images...); state == keyKnown {
			d.add(d.keys, key)
		} else {
			d.doubt = "rows logged without the columns of index " + c.keyIndex + " (binlog_row_image is not FULL)"
		}
	}
	switch {
	case change.before.values == nil:
		mark(c.defaults, change.after)
	case change.after.values == nil:
		mark(nil, change.before)
	default:
		mark(nil, change.before)
		mark(nil, change.after, change.before)
	}
}

// parentRow notes what the delete or update of a parent may have done to the table.
func (w *watch) parentRow(d *dirt, change rowChange, reshaped bool) {
	deleted := change.after.values == nil
	if deleted && !w.onDelete || !deleted && !w.onUpdate {
		return
	}
	if reshaped || len(w.positions) != len(w.fk.ParentColumns) {
		d.sweep = true
		return
	}
	old, oldState := readKey(w.columns, w.positions, nil, change.before)
	now, nowState := readKey(w.columns, w.positions, nil, change.after, change.before)
	untouched := !slices.ContainsFunc(w.positions, change.after.has) || oldState == keyKnown && old == now
	switch {
	case oldState == keyNull, !deleted && untouched:
	case oldState == keyUnknown || w.inShadow == nil:
		d.sweep = true
	default:
		d.addLookup(lookup{watch: w}, old)
		if !deleted && w.movesKey && nowState == keyKnown {
			d.addLookup(lookup{watch: w, inSource: true}, now)
		}
	}
}

// hashes counts the hidden columns by which MariaDB keeps long values unique. They are logged last.
func (c *binlogCapture) hashes() int {
	return len(slices.DeleteFunc(slices.Clone(c.Before.Indexes), func(i mysql.Index) bool { return !i.Unique || i.BTree }))
}
