package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/value"
	"instep/internal/schema"
)

// rowDecoder implements change.Decoder.
type rowDecoder struct {
	ctx     context.Context
	encoder value.Encoder
	// lost is a failure to reach the server, which is not the table's fault.
	lost error

	layout *layout
	kind   binlog.Kind
	// images are the stored values of the change's row, and for an update of the new one too.
	images [2][][]byte
	rows   [2]change.Row
}

func (st *stream) rows(e *event, h change.Handler) error {
	l := st.layouts[protocol.FixedLengthInt(e.body[:6])]
	if l == nil {
		return nil // the mere end of a statement
	}
	if l.version != st.tables.version {
		if mismatch := st.bind(l); mismatch != "" {
			if err := st.lose(h, st.tables.byName[l.name], mismatch); err != nil {
				return err
			}
		}
	}
	rows, err := binlog.ParseRows(e.kind, e.body)
	if err != nil {
		return fmt.Errorf("cannot read the rows of %s at %s: %w", l.name, e.end, err)
	}
	var id schema.TableID
	if l.table != nil {
		id = l.table.id
		if !slices.Contains(st.tx.written, l.table) {
			st.tx.written = append(st.tx.written, l.table)
		}
	}
	d, cascades := &st.row, len(l.children) > 0 && rows.Kind != binlog.Inserts && !rows.Unchecked
	d.layout, d.kind = l, rows.Kind
	if !rows.Whole || l.unreadable != nil {
		return st.unreadableRows(h, l, id, cascades)
	}
	// Those of tables that are not copied are counted too, since a replay may copy them.
	for images := rows.Images; len(images) > 0 && d.lost == nil; {
		images, err = d.split(images)
		if err != nil {
			return fmt.Errorf("cannot read the rows of %s at %s: %w", l.name, e.end, err)
		}
		if err := h.Row(id, d); err != nil {
			return err
		}
		if cascades {
			d.cascade(h)
		}
	}
	return d.lost
}

func (st *stream) unreadableRows(h change.Handler, l *layout, id schema.TableID, cascades bool) error {
	for i := 0; cascades && i < len(l.children); i++ {
		h.Cascade(l.children[i].id, change.Cascade{Link: l.children[i].link, Deleted: st.row.kind == binlog.Deletes})
	}
	if l.unreadable != nil {
		return h.Row(id, &st.row) // which fails the table
	}
	if err := h.Row("", &st.row); err != nil {
		return err
	}
	h.Doubt(id, "its rows were logged in part (the session's binlog_row_image was not FULL, or it had binlog_row_value_options)")
	return nil
}

func (d *rowDecoder) split(images []byte) (rest []byte, err error) {
	fields := d.layout.fields
	for i := range d.images {
		d.images[i] = slices.Grow(d.images[i][:0], len(fields))[:len(fields)]
	}
	rest, err = value.Split(fields, images, d.images[0])
	if err == nil && d.kind == binlog.Updates {
		rest, err = value.Split(fields, rest, d.images[1])
	}
	return rest, err
}

// differ reports whether an update changes the stored bytes of any of some columns.
func (d *rowDecoder) differ(places []int) bool {
	for _, at := range places {
		if old, now := d.images[0][at], d.images[1][at]; !bytes.Equal(old, now) || (old == nil) != (now == nil) {
			return true
		}
	}
	return false
}

// Decode implements change.Decoder.
func (d *rowDecoder) Decode(target *schema.Table) (rows []change.Row, err error) {
	l := d.layout
	if l.target != target {
		err = d.aim(l, target)
	}
	d.encoder.Reset()
	rows = d.rows[:0]
	add := func(op change.Op, image [][]byte) {
		rows = rows[:len(rows)+1]
		if err == nil {
			row := &rows[len(rows)-1]
			row.Op = op
			row.Values, err = d.encoder.Stored(d.ctx, row.Values[:0], image, l.places, l.codecs)
		}
	}
	switch {
	case d.kind == binlog.Inserts:
		add(change.Insert, d.images[0])
	case d.kind == binlog.Deletes:
		add(change.Delete, d.images[0])
	case len(l.keys) > 0 && !d.differ(l.keys):
		add(change.Update, d.images[1])
	default:
		add(change.Delete, d.images[0])
		add(change.Insert, d.images[1])
	}
	if _, lost := errors.AsType[value.Unreachable](err); lost {
		d.lost = err
		return nil, nil
	}
	return rows, err
}

// cascade tells of the children that the change may have touched.
func (d *rowDecoder) cascade(h change.Handler) {
	isNull := func(image [][]byte, places []int) bool {
		return slices.ContainsFunc(places, func(at int) bool { return image[at] == nil })
	}
	for i := range d.layout.children {
		r := &d.layout.children[i]
		c := change.Cascade{Link: r.link, Deleted: d.kind == binlog.Deletes}
		if c.Action() == "" || isNull(d.images[0], r.places) || !c.Deleted && r.places != nil && !d.differ(r.places) {
			continue
		}
		if r.codecs != nil {
			var err error
			d.encoder.Reset()
			c.Old, err = d.encoder.Stored(d.ctx, d.rows[0].Values[:0], d.images[0], r.places, r.codecs)
			if err == nil && !c.Deleted && r.link.OnUpdate == change.Follow && !isNull(d.images[1], r.places) {
				c.New, err = d.encoder.Stored(d.ctx, d.rows[1].Values[:0], d.images[1], r.places, r.codecs)
			}
			if err != nil {
				c.Old, c.New = nil, nil
			}
		}
		h.Cascade(r.id, c)
	}
}
