package sink

import (
	"context"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Scan implements contract.Sink.
func (s *Sink) Scan(ctx context.Context, g *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	if view, err := s.readObject(ctx, s.viewName(g.Table.Name)); err != nil {
		return blame(err)
	} else if view.Owner != s.Owner && !s.claimed() {
		return contract.Faultf("its view %s is missing from ClickHouse; instep run makes it again within a minute", view.name)
	}
	o, err := s.readObject(ctx, s.storageName(g))
	if err != nil {
		return blame(err)
	}
	sel, err := s.selection(o, g.Table)
	if err != nil || keys != nil && keys.Len() == 0 {
		return err
	}
	query, filter := ch.Query{Settings: []ch.Setting{ch.SettingInt("max_block_size", 8192), ch.SettingInt("transform_null_in", 1)}}, ""
	after := "1"
	if keys != nil {
		query.ExternalData = sel.external(keys)
		query.ExternalTable, filter = "_instep_keys", "("+list(pick(sel.names, keys.Table.KeyIndexes()), clickhouse.Ident)+") IN _instep_keys"
		if !slices.Equal(keys.Table.Key, sel.Key) { // a row counts only if its last version has the values
			key := list(pick(sel.names, sel.KeyIndexes()), clickhouse.Ident)
			filter = "(" + key + ") IN (SELECT " + key + " FROM " + sel.from + " WHERE " + filter + ")"
			after = "(" + strings.Join(pick(sel.aliases, keys.Table.KeyIndexes()), ", ") + ") IN _instep_keys"
		}
	}
	var stamps proto.ColUInt64
	rows := newRowReader(sel)
	query.Body = "SELECT " + stampAlias + ", " + rows.list(sel.aliases) + " FROM (" + s.current(sel, filter) + ") WHERE " + after
	query.Result = append(proto.Results{{Data: &stamps}}, rows.results()...)
	return s.readBlocks(ctx, query, func() error {
		for row, stamp := range stamps {
			if err := emit(rows.at(row), stamp); err != nil {
				return err
			}
		}
		return nil
	})
}

// external gives the keys of a batch's rows, as a table to send with a query.
func (sel *selection) external(keys *change.Batch) (columns []proto.InputColumn) {
	for _, i := range keys.Table.KeyIndexes() {
		columns = append(columns, proto.InputColumn{Name: sel.aliases[i], Data: encode(sel.Columns[i].Type, false, &keys.Columns[i])})
	}
	return columns
}

// readBlocks runs a query, and calls block whenever its results hold more rows. An error of that is returned as it is.
func (s *Sink) readBlocks(ctx context.Context, query ch.Query, block func() error) error {
	var stopped error
	query.OnResult = func(context.Context, proto.Block) error {
		stopped = block()
		return stopped
	}
	err := s.db.Do(ctx, query)
	if stopped != nil {
		return stopped
	}
	return blame(err)
}

// rowReader receives a table's columns from a query.
type rowReader struct {
	columns []*decoded
	values  []schema.Value
}

func newRowReader(sel *selection) *rowReader {
	r := &rowReader{values: make([]schema.Value, len(sel.Columns))}
	for _, c := range sel.Columns {
		r.columns = append(r.columns, &decoded{t: c.Type})
	}
	return r
}

// list selects the columns, which have these names.
func (r *rowReader) list(names []string) string {
	casts := make([]string, len(names))
	for i, name := range names {
		casts[i] = "CAST(" + clickhouse.Ident(name) + ", " + clickhouse.Literal(typeName(r.columns[i].t, true)) + ")"
	}
	return strings.Join(casts, ", ")
}

func (r *rowReader) results() (results proto.Results) {
	for _, c := range r.columns {
		results = append(results, proto.ResultColumn{Data: c})
	}
	return results
}

// at returns a row of the last block, which is valid until the next call.
func (r *rowReader) at(row int) []schema.Value {
	for i, c := range r.columns {
		r.values[i] = c.values[row]
	}
	return r.values
}
