package sinktest

import (
	"slices"

	"instep/internal/schema"
)

var (
	int16Type = schema.Type{Kind: schema.Int, Size: 16}
	int32Type = schema.Type{Kind: schema.Int, Size: 32}
	int64Type = schema.Type{Kind: schema.Int, Size: 64}
	textType  = schema.Type{Kind: schema.Text}
)

func decimal(size, scale int) schema.Type {
	return schema.Type{Kind: schema.Decimal, Size: size, Scale: scale}
}

func arrayOf(t schema.Type) schema.Type {
	t.Array = true
	return t
}

func column(name string, t schema.Type) schema.Column { return schema.Column{Name: name, Type: t} }

// table numbers the columns from 1. The first few are the key.
func table(name string, keys int, columns ...schema.Column) *schema.Table {
	t := &schema.Table{ID: schema.TableID("id of " + name), Name: schema.Name{Schema: "public", Table: name}}
	for i, c := range columns {
		t = added(t, c)
		if i < keys {
			t.Key = append(t.Key, t.LastID)
			t.Columns[i].NotNull = true
		}
	}
	return t
}

// notes is a table of an id, which is its key, and a note.
func notes(name string) *schema.Table {
	return table(name, 1, column("id", int32Type), column("note", textType))
}

func clone(t *schema.Table) *schema.Table {
	next := *t
	next.Columns = slices.Clone(t.Columns)
	return &next
}

func added(t *schema.Table, c schema.Column) *schema.Table {
	t = clone(t)
	t.LastID++
	c.ID = t.LastID
	t.Columns = append(t.Columns, c)
	return t
}

func dropped(t *schema.Table, id schema.ColumnID) *schema.Table {
	return t.Without(func(c schema.Column) bool { return c.ID == id })
}

func renamed(t *schema.Table, id schema.ColumnID, name string) *schema.Table {
	t = clone(t)
	t.Columns[t.Index(id)].Name = name
	return t
}

func retyped(t *schema.Table, id schema.ColumnID, to schema.Type) *schema.Table {
	t = clone(t)
	t.Columns[t.Index(id)].Type = to
	return t
}

func required(t *schema.Table, id schema.ColumnID, notNull bool) *schema.Table {
	t = clone(t)
	t.Columns[t.Index(id)].NotNull = notNull
	return t
}
