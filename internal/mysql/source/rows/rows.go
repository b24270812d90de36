// Package rows turns the binary log's row events into a copy's changes and cascades.
//
// Before a table's rows the log has its map. The map is compared with the definition that the tracker
// has, and no row is decoded by a definition that the map contradicts. That work is done once for each
// map and version of the tables, so that a row itself costs no lookup and no allocation.
package rows

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/source/tracker"
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
	"instep/internal/schema"
)

// MostMaps bounds the table maps that are remembered from one transaction to the next.
const MostMaps = 4096

// Router finds the table of each row and hands the row over. It belongs to the stream's goroutine.
type Router struct {
	scope      *catalog.Scope
	tables     *tracker.Tracker
	collations map[int]string

	layouts map[uint64]*layout // by the log's own table id
	// written are the tables that the transaction has changed.
	written []*tracker.Table
	decoder decoder
}

// NewRouter takes the character set of each collation's id. The context is for asking the server about characters.
func NewRouter(ctx context.Context, scope *catalog.Scope, tables *tracker.Tracker, charsets *value.Charsets, collations map[int]string) *Router {
	return &Router{
		scope: scope, tables: tables, collations: collations, layouts: map[uint64]*layout{},
		decoder: decoder{ctx: ctx, encoder: value.Encoder{Charsets: charsets}},
	}
}

// Begin must be called at the start of each transaction.
func (r *Router) Begin() {
	if len(r.layouts) > MostMaps {
		clear(r.layouts)
	}
	r.written = r.written[:0]
}

// DoubtWritten is for a transaction whose rows have been handed over, and may not have been committed.
func (r *Router) DoubtWritten(h change.Handler, why string) {
	for _, t := range r.written {
		h.Doubt(t.ID, why)
	}
}

// TableName is the folded name of a map's table.
func (r *Router) TableName(m *replication.TableMapEvent) schema.Name {
	return r.scope.Fold(syntax.Name{Schema: string(m.Schema), Name: string(m.Table)})
}

// Map takes a table's map. It costs nothing if the pointer is the one that the table last had.
func (r *Router) Map(m *replication.TableMapEvent) {
	if l := r.layouts[m.TableID]; l == nil || l.logged != m {
		r.layouts[m.TableID] = newLayout(m, r.TableName(m))
	}
}

// Rows hands over the changes in a rows event, which ends at a position.
func (r *Router) Rows(h change.Handler, kind replication.EventType, body []byte, end binlog.Position) error {
	l := r.layouts[binlog.TableID(body)]
	if l == nil {
		return nil // the mere end of a statement
	}
	if l.version != r.tables.Version() {
		if err := r.bind(h, l); err != nil {
			return err
		}
	}
	rows, err := binlog.ParseRows(kind, body)
	if err != nil {
		return fmt.Errorf("cannot read the rows of %s at %s: %w", l.name, end, err)
	}
	var id schema.TableID
	if l.table != nil {
		id = l.table.ID
		if !slices.Contains(r.written, l.table) {
			r.written = append(r.written, l.table)
		}
	}
	d := &r.decoder
	d.layout = l
	d.kind = rows.Kind
	cascades := len(l.children) > 0 && rows.Kind != binlog.Inserts && !rows.Unchecked
	if !rows.Whole || l.unreadable != nil {
		return r.unreadableRows(h, id, cascades)
	}
	// Those of tables that are not copied are counted too, since a replay may copy them.
	for images := rows.Images; len(images) > 0 && d.lost == nil; {
		images, err = d.split(images)
		if err != nil {
			return fmt.Errorf("cannot read the rows of %s at %s: %w", l.name, end, err)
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

// bind ties a layout to the tables as they now are. A table that its map contradicts becomes unsure.
func (r *Router) bind(h change.Handler, l *layout) error {
	l.version = r.tables.Version()
	l.table = nil
	l.target = nil
	l.children = nil
	for _, c := range r.tables.Children(l.name) {
		l.children = append(l.children, l.reference(c))
	}
	t := r.tables.Table(l.name)
	if t == nil || t.Unsure != "" || t.Shape.Unfit != "" {
		return nil
	}
	if mismatch := l.mismatch(t.Shape, r.collations); mismatch != "" {
		return r.tables.MarkUnsure(h, t, mismatch)
	}
	l.table = t
	return nil
}

// unreadableRows stands in for the rows of the decoder's event, which are logged in part or in an unknown format.
func (r *Router) unreadableRows(h change.Handler, id schema.TableID, cascades bool) error {
	d := &r.decoder
	if cascades {
		for _, ref := range d.layout.children {
			h.Cascade(ref.child.Table.ID, change.Cascade{Link: ref.child.Link, Deleted: d.kind == binlog.Deletes})
		}
	}
	if d.layout.unreadable != nil {
		return h.Row(id, d) // which fails the table
	}
	if err := h.Row("", d); err != nil {
		return err
	}
	h.Doubt(id, "its rows were logged in part (the session's binlog_row_image was not FULL, or it had binlog_row_value_options)")
	return nil
}
