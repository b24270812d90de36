package source

import (
	"fmt"
	"slices"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// relation is what the server says of the rows that follow.
type relation struct {
	oid     uint32
	columns []relationColumn
	// checked is the definition that it was last compared with, and ids the result: the id of each
	// of its columns, or nil if the two disagree.
	checked *known
	ids     []schema.ColumnID
	// places gives the place among its columns of each column of table, or -1 if it is not sent.
	table  *schema.Table
	places []int
	keys   []int
}

type relationColumn struct {
	name     string
	oid      uint32
	modifier int32
}

func (st *stream) readRelation(message *fields) error {
	r := &relation{oid: message.uint32()}
	message.string()
	message.string()
	message.byte()
	for n := message.uint16(); n > 0; n-- {
		message.byte()
		r.columns = append(r.columns, relationColumn{message.string(), message.uint32(), int32(message.uint32())})
	}
	st.relations[r.oid] = r
	return message.err("relation")
}

// identify gives the ids of the relation's columns, if they are those of the definition.
func (r *relation) identify(k *known) []schema.ColumnID {
	ids := make([]schema.ColumnID, len(r.columns))
	for i, c := range r.columns {
		at := slices.IndexFunc(k.Columns, func(a attribute) bool { return a.Name == c.name && a.Type == c.oid && a.Modifier == c.modifier })
		if at < 0 {
			return nil
		}
		ids[i] = k.Columns[at].ID
	}
	// A partition may have its columns in another order.
	if r.oid == k.OID && !slices.IsSorted(ids) || slices.ContainsFunc(k.table.Columns, func(c schema.Column) bool {
		return (c.Formula == "" || k.table.IsKey(c.ID)) && !slices.Contains(ids, c.ID)
	}) {
		return nil
	}
	return ids
}

// check compares a relation with its definition. Without event triggers the same names may be other
// columns by now, and one of those might be excluded. So the catalog must still agree too.
func (st *stream) check(r *relation, k *known) error {
	r.checked, r.ids, r.table = k, r.identify(k), nil
	if r.ids == nil || k.Watch != "" {
		return nil
	}
	now, err := st.source.describe(st.ctx, st.source.pool, []uint32{k.OID})
	if err == nil && (len(now.tables) == 0 || !slices.EqualFunc(now.tables[0].Columns, k.Columns, func(a, b attribute) bool { return a.ID == b.ID && a.Name == b.Name })) {
		r.ids = nil
	}
	return err
}

func (st *stream) handleRow(kind byte, message *fields, h change.Handler) error {
	oid := message.uint32()
	r, k := st.relations[oid], st.definitions.owners[oid]
	if r == nil {
		return fmt.Errorf("the server sent a row of relation %d before describing it", oid)
	}
	if k == nil {
		return h.Row("", nil)
	}
	if r.checked != k {
		if err := st.check(r, k); err != nil {
			return err
		}
	}
	if r.ids == nil || k.Unsure || k.problem != "" {
		if k.problem == "" {
			st.definitions.doubt(h, k, "its columns are not those that were last announced")
		}
		return h.Row("", nil)
	}
	st.row.kind = kind
	st.row.message = *message
	st.row.relation = r
	return h.Row(k.id, &st.row)
}

// rowDecoder implements change.Decoder.
type rowDecoder struct {
	kind     byte
	message  fields
	relation *relation

	parser   postgres.Parser
	old, new []cell
	rows     [2]change.Row
}

// cell is a column of a tuple: 'n' for NULL, 'u' for an unchanged TOAST value, or 't' with its text.
type cell struct {
	kind byte
	text []byte
}

func (d *rowDecoder) tuple(into []cell) []cell {
	for n := d.message.uint16(); n > 0; n-- {
		c := cell{kind: d.message.byte()}
		if c.kind == 't' {
			c.text = d.message.take(int(d.message.uint32()))
		}
		into = append(into, c)
	}
	if len(into) != len(d.relation.columns) {
		d.message.short = true
	}
	return into
}

// Decode implements change.Decoder.
func (d *rowDecoder) Decode(t *schema.Table) ([]change.Row, error) {
	r := d.relation
	if r.table != t {
		r.table = t
		r.keys = t.KeyIndexes()
		r.places = make([]int, len(t.Columns))
		for i, c := range t.Columns {
			r.places[i] = slices.Index(r.ids, c.ID)
		}
	}
	d.parser.Reset()
	d.old, d.new = d.old[:0], d.new[:0]
	tag := d.message.byte()
	if tag != 'N' {
		d.old = d.tuple(d.old)
		if d.kind == 'U' {
			d.message.byte()
		}
	}
	if d.kind != 'D' {
		d.new = d.tuple(d.new)
	}
	if err := d.message.err("row"); err != nil {
		return nil, err
	}
	// An old key has NULL for the other columns, and an unchanged TOAST value is never NULL.
	for i, c := range d.old {
		if len(d.new) > 0 && d.new[i].kind == 'u' && c.kind == 't' {
			d.new[i] = c
		}
	}
	switch {
	case d.kind == 'I':
		return d.rows[:1], d.parse(&d.rows[0], change.Insert, d.new)
	case d.kind == 'D':
		return d.rows[:1], d.parse(&d.rows[0], change.Delete, d.old)
	case len(r.keys) > 0 && (len(d.old) == 0 || d.sameKey()):
		return d.rows[:1], d.parse(&d.rows[0], change.Update, d.new)
	case len(d.old) == 0:
		return nil, replicate.Faultf("an update came without its old row; run ALTER TABLE %s REPLICA IDENTITY FULL", postgres.Ident(t.Name.Schema, t.Name.Table))
	}
	if err := d.parse(&d.rows[0], change.Delete, d.old); err != nil {
		return nil, err
	}
	return d.rows[:], d.parse(&d.rows[1], change.Insert, d.new)
}

func (d *rowDecoder) sameKey() bool {
	for _, i := range d.relation.keys {
		if at := d.relation.places[i]; string(d.old[at].text) != string(d.new[at].text) {
			return false
		}
	}
	return true
}

func (d *rowDecoder) parse(row *change.Row, op change.Op, cells []cell) error {
	t := d.relation.table
	row.Op, row.Values, row.Unlogged = op, row.Values[:0], row.Unlogged[:0]
	keyed := len(t.Key) > 0
	for i, at := range d.relation.places {
		var value schema.Value
		switch missing := at < 0 || cells[at].kind == 'u'; {
		case missing && !keyed:
			return replicate.Faultf("the log leaves out column %s, and there is no key to read it by; add a primary key, or put the column in exclude_columns", t.Columns[i].Name)
		case missing && op != change.Delete:
			row.Unlogged = append(row.Unlogged, i)
		case !missing && cells[at].kind == 't':
			var err error
			value, err = d.parser.Parse(&t.Columns[i].Type, cells[at].text)
			if err != nil {
				return badValue(t, i, cells[at].text, err)
			}
		}
		row.Values = append(row.Values, value)
	}
	return nil
}

func badValue(t *schema.Table, column int, text []byte, why error) error {
	name := t.Columns[column].Name
	return replicate.Faultf("column %s holds %s, %w; change the value, or list %s.%s in text_columns", name, schema.Type{Kind: schema.Text}.Show(text), why, t.Name, name)
}
