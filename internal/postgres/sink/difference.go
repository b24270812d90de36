package sink

import (
	"slices"

	"instep/internal/schema"
)

// difference is the way from a table as it is to a version of its source.
type difference struct {
	from, to *layout
	columns  []columnChange // one for each column of to
	dropped  []attribute
	// userColumns are the users' own columns.
	userColumns []attribute
	// damaged says that the table is not as we left it, and rekeyed that its primary key must go.
	damaged, rekeyed bool
	// recast says that it must go only because a column of it gets a type that may not hold its values.
	recast bool
}

// columnChange is the way to one column of the new version.
type columnChange struct {
	column   schema.Column
	typeName string
	required bool
	// old is the column that becomes it, if there is one, and was what that stood for.
	old *attribute
	was schema.Column
	// moved says that it must be made again, since Postgres can only put a column last.
	moved bool
}

func (s columnChange) renamed() bool { return s.old != nil && s.old.Name != s.column.Name }

func (s columnChange) retyped() bool { return s.old != nil && s.old.Type != s.typeName }

func (s columnChange) recast() bool { return s.retyped() && !s.was.Type.FitsIn(s.column.Type) }

func (s columnChange) loosened() bool {
	return s.old != nil && s.old.NotNull && s.was.NotNull && !s.required
}

// compare matches columns by id. If the rows are to be replaced, those that are left over match by name.
func compare(r *relation, from, to *layout, refill bool) *difference {
	d := &difference{from: from, to: to}
	left := map[string]schema.Column{}
	for _, c := range from.Table.Columns {
		a := r.column(c.Name)
		if a != nil {
			left[c.Name] = c
		}
		d.damaged = d.damaged || a == nil || a.Type != from.Types[c.ID]
	}
	for _, a := range r.columns {
		if _, ours := left[a.Name]; !ours {
			d.userColumns = append(d.userColumns, a)
		}
	}
	match := func(s *columnChange, name string) {
		if was, ok := left[name]; ok && s.old == nil {
			s.old = r.column(name)
			s.was = was
			delete(left, name)
		}
	}
	for _, c := range to.Table.Columns {
		s := columnChange{column: c, typeName: to.Types[c.ID], required: c.NotNull || to.Table.IsKey(c.ID)}
		if i := from.Table.Index(c.ID); i >= 0 && from.Table.ID == to.Table.ID {
			match(&s, from.Table.Columns[i].Name)
		}
		d.columns = append(d.columns, s)
	}
	var last int16
	appending := false
	for i := range d.columns {
		s := &d.columns[i]
		if refill {
			match(s, s.column.Name)
		}
		appending = appending || s.old == nil || s.old.Number < last
		if !appending {
			last = s.old.Number
		}
		s.moved = appending && s.old != nil
	}
	for _, a := range r.columns {
		if _, unmatched := left[a.Name]; unmatched {
			d.dropped = append(d.dropped, a)
		}
	}
	// The key of a table that has none in the source is the users' own.
	key := to.Table.KeyIndexes()
	d.rekeyed = len(from.Table.Key)+len(key) > 0 && !slices.EqualFunc(r.key, key, func(k keyPart, i int) bool {
		s := d.columns[i]
		return s.old != nil && s.old.Number == k.Number && (!s.retyped() || !d.damaged)
	})
	d.recast = !d.rekeyed && slices.ContainsFunc(key, func(i int) bool { return d.columns[i].recast() })
	d.rekeyed = d.rekeyed || d.recast
	return d
}

// alters reports whether the table's definition must change before its rows can.
func (d *difference) alters() bool {
	return d.rewrites() || d.dropped != nil ||
		slices.ContainsFunc(d.columns, func(s columnChange) bool { return s.renamed() || s.loosened() })
}

// rewrites reports whether a reload would have to change every row.
func (d *difference) rewrites() bool {
	return d.rekeyed || slices.ContainsFunc(d.columns, func(s columnChange) bool { return s.old == nil || s.retyped() || s.moved })
}

func (d *difference) numbers(of func(columnChange) bool) (numbers []int16) {
	for _, s := range d.columns {
		if of(s) {
			numbers = append(numbers, s.old.Number)
		}
	}
	return numbers
}
