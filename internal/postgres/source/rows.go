package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/change"
	"instep/internal/postgres/announce"
	"instep/internal/postgres/source/pgoutput"
	"instep/internal/postgres/source/tracker"
	"instep/internal/schema"
)

// rowRouter finds the table of each row, and passes the row on only if its columns are the table's.
type rowRouter struct {
	catalog   *catalog
	tables    *tracker.Tracker
	charset   *charset // or nil
	relations map[uint32]*relation
	decoder   rowDecoder
}

// relation is what the server says of the rows that follow.
type relation struct {
	oid     uint32
	columns []pgoutput.Column
	// checked is the definition that it was last compared with, and ids the result: the id of each
	// of its columns, or nil if the two disagree.
	checked *tracker.Table
	ids     []schema.ColumnID
	// indexes gives the index among its columns of each column of table, or -1 if it is not sent.
	table   *schema.Table
	indexes []int
	keys    []int
}

func (rr *rowRouter) readRelation(ctx context.Context, m *pgoutput.Message) error {
	oid, columns := m.Relation()
	for i, c := range columns {
		name, err := rr.charset.decode(ctx, []byte(c.Name))
		if err != nil && !errors.Is(err, errNoCharacter) { // such a name matches no definition
			return err
		}
		columns[i].Name = string(name)
	}
	rr.relations[oid] = &relation{oid: oid, columns: columns}
	return m.Err("relation")
}

func (rr *rowRouter) route(ctx context.Context, h change.Handler, m *pgoutput.Message) error {
	oid := m.RowRelation()
	r := rr.relations[oid]
	if r == nil {
		return fmt.Errorf("the server sent a row of relation %d before describing it", oid)
	}
	t := rr.tables.Owner(oid)
	if t == nil {
		return h.Row("", nil)
	}
	if r.checked != t {
		if err := rr.check(ctx, r, t); err != nil {
			return err
		}
	}
	if t.Problem != "" {
		return h.Row("", nil)
	}
	if r.ids == nil || t.Unsure {
		rr.tables.Doubt(h, t, "its columns are not those that were last announced")
		return h.Row("", nil)
	}
	rr.decoder.ctx = ctx
	rr.decoder.charset = rr.charset
	rr.decoder.message = *m
	rr.decoder.relation = r
	return h.Row(t.ID, &rr.decoder)
}

// check compares a relation with its definition. Without event triggers the same names may be other
// columns by now, and one of those might be excluded. So the catalog must still agree too.
func (rr *rowRouter) check(ctx context.Context, r *relation, t *tracker.Table) error {
	r.checked = t
	r.ids = r.identify(t)
	r.table = nil
	if r.ids == nil || t.TriggerState != "" {
		return nil
	}
	same, err := rr.catalog.stillHasColumns(ctx, &t.Description)
	if err != nil {
		return err
	}
	if !same {
		r.ids = nil
	}
	return nil
}

// identify gives the ids of the relation's columns, if they are those of the definition.
func (r *relation) identify(t *tracker.Table) []schema.ColumnID {
	d := &t.Description
	ids := make([]schema.ColumnID, len(r.columns))
	for i, sent := range r.columns {
		at := slices.IndexFunc(d.Columns, func(c announce.Column) bool {
			return c.Name == sent.Name && c.Type == sent.Type && c.Modifier == sent.Modifier
		})
		if at < 0 {
			return nil
		}
		ids[i] = d.Columns[at].ID
	}
	if r.oid == d.OID && !slices.IsSorted(ids) { // only a partition may have its columns in another order
		return nil
	}
	for _, c := range t.Logical.Columns {
		if needed := c.Formula == "" || t.Logical.IsKey(c.ID); needed && !slices.Contains(ids, c.ID) {
			return nil
		}
	}
	return ids
}
