package rows

import (
	"bytes"
	"context"
	"slices"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/value"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// decoder implements change.Decoder. It reuses its memory, so that a row costs no allocation.
type decoder struct {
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

// split takes one change off the front of an event's images.
func (d *decoder) split(images []byte) (rest []byte, err error) {
	fields := d.layout.fields
	for i := range d.images {
		d.images[i] = slices.Grow(d.images[i][:0], len(fields))[:len(fields)]
	}
	rest, err = value.Split(fields, images, d.images[0])
	if err != nil || d.kind != binlog.Updates {
		return rest, err
	}
	return value.Split(fields, rest, d.images[1])
}

// differ reports whether an update changes the stored bytes of any of some columns.
func (d *decoder) differ(indexes []int) bool {
	for _, at := range indexes {
		if old, now := d.images[0][at], d.images[1][at]; !bytes.Equal(old, now) || (old == nil) != (now == nil) {
			return true
		}
	}
	return false
}

// Decode implements change.Decoder.
func (d *decoder) Decode(target *schema.Table) ([]change.Row, error) {
	rows, err := d.decode(target)
	if err != nil && contract.Is[value.Unreachable](err) {
		d.lost = err
		return nil, nil
	}
	return rows, err
}

func (d *decoder) decode(target *schema.Table) ([]change.Row, error) {
	l := d.layout
	if l.target != target {
		if err := l.makeCodecs(d.ctx, d.encoder.Charsets, target); err != nil {
			return nil, err
		}
	}
	d.encoder.Reset()
	switch {
	case d.kind == binlog.Inserts:
		return d.rows[:1], d.encode(&d.rows[0], change.Insert, d.images[0])
	case d.kind == binlog.Deletes:
		return d.rows[:1], d.encode(&d.rows[0], change.Delete, d.images[0])
	case len(l.keys) > 0 && !d.differ(l.keys):
		return d.rows[:1], d.encode(&d.rows[0], change.Update, d.images[1])
	}
	if err := d.encode(&d.rows[0], change.Delete, d.images[0]); err != nil {
		return nil, err
	}
	return d.rows[:], d.encode(&d.rows[1], change.Insert, d.images[1])
}

func (d *decoder) encode(row *change.Row, op change.Op, image [][]byte) (err error) {
	row.Op = op
	row.Values, err = d.encoder.Stored(d.ctx, row.Values[:0], image, d.layout.indexes, d.layout.codecs)
	return err
}

// cascade tells of the children that the change may have touched.
func (d *decoder) cascade(h change.Handler) {
	for i := range d.layout.children {
		r := &d.layout.children[i]
		c := change.Cascade{Link: r.child.Link, Deleted: d.kind == binlog.Deletes}
		if c.Action() == "" || anyNull(d.images[0], r.indexes) || !c.Deleted && r.indexes != nil && !d.differ(r.indexes) {
			continue
		}
		c.Old, c.New = d.referenced(r)
		h.Cascade(r.child.Table.ID, c)
	}
}

// referenced gives the values that a link refers to before the change, and after it if the children
// follow. Where it cannot, it gives none, and the cascade may have touched any row.
func (d *decoder) referenced(r *reference) (before, after []schema.Value) {
	if r.codecs == nil {
		return nil, nil
	}
	d.encoder.Reset()
	before, err := d.encoder.Stored(d.ctx, d.rows[0].Values[:0], d.images[0], r.indexes, r.codecs)
	if err != nil {
		return nil, nil
	}
	if d.kind == binlog.Deletes || r.child.Link.OnUpdate != change.Follow || anyNull(d.images[1], r.indexes) {
		return before, nil
	}
	after, err = d.encoder.Stored(d.ctx, d.rows[1].Values[:0], d.images[1], r.indexes, r.codecs)
	if err != nil {
		return nil, nil
	}
	return before, after
}

func anyNull(image [][]byte, indexes []int) bool {
	return slices.ContainsFunc(indexes, func(at int) bool { return image[at] == nil })
}
