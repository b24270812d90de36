package source

import (
	"context"
	"errors"
	"slices"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/source/pgoutput"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// rowDecoder implements change.Decoder. It reuses its memory, so that a row costs no allocation.
type rowDecoder struct {
	ctx      context.Context // the stream's, since Decode has none
	charset  *charset
	message  pgoutput.Message
	relation *relation

	parser   postgres.Parser
	old, new []pgoutput.Cell
	rows     [2]change.Row
}

// Decode implements change.Decoder.
func (d *rowDecoder) Decode(t *schema.Table) ([]change.Row, error) {
	r := d.relation
	if r.table != t {
		r.table = t
		r.keys = t.KeyIndexes()
		r.indexes = make([]int, len(t.Columns))
		for i, c := range t.Columns {
			r.indexes[i] = slices.Index(r.ids, c.ID)
		}
	}
	d.parser.Reset()
	d.old, d.new = d.message.Tuples(d.old[:0], d.new[:0], len(r.columns))
	if err := d.message.Err("row"); err != nil {
		return nil, err
	}
	// An old key has NULL for the other columns, and an unchanged TOAST value is never NULL.
	for i, c := range d.old {
		if len(d.new) > 0 && d.new[i].Kind == pgoutput.Unchanged && c.Kind == pgoutput.Text {
			d.new[i] = c
		}
	}
	switch {
	case d.message.Kind == pgoutput.Insert:
		return d.rows[:1], d.parse(&d.rows[0], change.Insert, d.new)
	case d.message.Kind == pgoutput.Delete:
		return d.rows[:1], d.parse(&d.rows[0], change.Delete, d.old)
	case len(r.keys) > 0 && (len(d.old) == 0 || d.sameKey()):
		return d.rows[:1], d.parse(&d.rows[0], change.Update, d.new)
	case len(d.old) == 0:
		return nil, contract.Faultf("an update came without its old row; run ALTER TABLE %s REPLICA IDENTITY FULL",
			postgres.Ident(t.Name.Schema, t.Name.Table))
	}
	if err := d.parse(&d.rows[0], change.Delete, d.old); err != nil {
		return nil, err
	}
	return d.rows[:], d.parse(&d.rows[1], change.Insert, d.new)
}

func (d *rowDecoder) sameKey() bool {
	for _, i := range d.relation.keys {
		if at := d.relation.indexes[i]; string(d.old[at].Text) != string(d.new[at].Text) {
			return false
		}
	}
	return true
}

func (d *rowDecoder) parse(row *change.Row, op change.Op, cells []pgoutput.Cell) error {
	t := d.relation.table
	row.Op = op
	row.Values = row.Values[:0]
	row.Unlogged = row.Unlogged[:0]
	keyed := len(t.Key) > 0
	for i, at := range d.relation.indexes {
		var value schema.Value
		switch missing := at < 0 || cells[at].Kind == pgoutput.Unchanged; {
		case missing && !keyed:
			return contract.Faultf("the log leaves out column %s, and there is no key to read it by; "+
				"add a primary key, or put the column in exclude_columns", t.Columns[i].Name)
		case missing && op != change.Delete:
			row.Unlogged = append(row.Unlogged, i)
		case !missing && cells[at].Kind == pgoutput.Text:
			var err error
			value, err = d.parseText(t, i, cells[at].Text)
			if err != nil {
				return err
			}
		}
		row.Values = append(row.Values, value)
	}
	return nil
}

func (d *rowDecoder) parseText(t *schema.Table, column int, raw []byte) (schema.Value, error) {
	text, err := d.charset.decode(d.ctx, raw)
	if errors.Is(err, errNoCharacter) {
		return nil, contract.Faultf("column %s holds %w; %s", t.Columns[column].Name, err, mendText)
	}
	if err != nil {
		return nil, err
	}
	value, err := d.parser.Parse(&t.Columns[column].Type, text)
	if err != nil {
		return nil, badValue(t, column, text, err)
	}
	return value, nil
}

// mendText is the way out for a value that has no form in UTF-8.
const mendText = "change the value, or put its column in exclude_columns"

func badValue(t *schema.Table, column int, text []byte, why error) error {
	name := t.Columns[column].Name
	return contract.Faultf("column %s holds %s, %w; change the value, or list %s.%s in text_columns",
		name, schema.Type{Kind: schema.Text}.Show(text), why, t.Name, name)
}
