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
	view, err := s.catalog.readObject(ctx, s.names.view(g.Table.Name))
	if err != nil {
		return classify(err)
	}
	if view.label.Owner != s.catalog.owner && !s.state.claimed() {
		return contract.Faultf("its view %s is missing from ClickHouse; instep run makes it again within a minute", view.name)
	}
	o, err := s.catalog.readObject(ctx, s.names.storage(g))
	if err != nil {
		return classify(err)
	}
	sel, err := s.views.selection(o, g.Table)
	if err != nil || keys != nil && keys.Len() == 0 {
		return err
	}
	query := ch.Query{Settings: []ch.Setting{ch.SettingInt("max_block_size", 8192), ch.SettingInt("transform_null_in", 1)}}
	filter := ""
	after := "1"
	if keys != nil {
		query.ExternalData = sel.external(keys)
		query.ExternalTable = "_instep_keys"
		filter = "(" + list(pick(sel.names, keys.Table.KeyIndexes()), clickhouse.Ident) + ") IN _instep_keys"
		if !slices.Equal(keys.Table.Key, sel.table.Key) { // a row counts only if its last version has the values
			key := list(pick(sel.names, sel.table.KeyIndexes()), clickhouse.Ident)
			filter = "(" + key + ") IN (SELECT " + key + " FROM " + sel.from + " WHERE " + filter + ")"
			after = "(" + strings.Join(pick(sel.aliases, keys.Table.KeyIndexes()), ", ") + ") IN _instep_keys"
		}
	}
	var stamps proto.ColUInt64
	rows := newRowReader(sel)
	query.Body = "SELECT " + stampAlias + ", " + rows.list(sel.aliases) + " FROM (" + sel.current(filter) + ") WHERE " + after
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
	return classify(err)
}

// rowReader receives a table's columns from a query.
type rowReader struct {
	columns []*decoded
	values  []schema.Value
}

func newRowReader(sel *selection) *rowReader {
	r := &rowReader{values: make([]schema.Value, len(sel.table.Columns))}
	for _, c := range sel.table.Columns {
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
