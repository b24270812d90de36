package sink

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// unknownColumn lists the stored columns whose values a row of a log lacks. The view gives their present names.
const (
	unknownColumn = "_instep_unknown"
	unknownType   = "Array(String)"
	unknownAlias  = "_instep_lacking"
)

// addUnknownColumn gives that column to a log of format 1.
func (ct *changeTables) addUnknownColumn(ctx context.Context, log *object) error {
	if !ct.names.log || !log.exists || slices.Contains(log.names, unknownColumn) {
		return nil
	}
	return ct.catalog.alter(ctx, log.name, []string{"ADD COLUMN IF NOT EXISTS " + unknownColumn + " " + unknownType}, mutationWait)
}

// endOfLog returns the version of a log's last row. It is zero if there is none, as in a mirror.
func (ct *changeTables) endOfLog(ctx context.Context, table string) (end change.Version, _ error) {
	if !ct.names.log {
		return end, nil
	}
	rows, err := ct.db.Strings(ctx, fmt.Sprintf(
		"SELECT concat(toString(%s), ' ', toString(%s)) FROM %s ORDER BY %[1]s DESC, %[2]s DESC LIMIT 1",
		positionColumn, ordinalColumn, ct.db.Table(table)))
	if err != nil || len(rows) == 0 {
		return end, err
	}
	_, err = fmt.Sscan(rows[0][0], &end.Order, &end.Ordinal)
	return end, err
}

// encodeUnknown gives a batch's unknown values, by the stored names of its columns.
func encodeUnknown(b *change.Batch, names []string) proto.InputColumn {
	var offsets, data []byte
	var count uint64
	for row := range b.Len() {
		for _, i := range b.Unknown[row] {
			data = appendScalar(data, 0, schema.Value(names[i]))
			count++
		}
		offsets = binary.LittleEndian.AppendUint64(offsets, count)
	}
	return proto.InputColumn{Name: unknownColumn, Data: encoded{unknownType, b.Len(), [][]byte{offsets, data}}}
}

// logQuery is the query of a log's view.
func (sel *selection) logQuery() string {
	ours := strings.Join([]string{opColumn, positionColumn, ordinalColumn, timeColumn}, ", ")
	shown := sel.each(func(i int, c schema.Column) string { return sel.aliases[i] + " AS " + clickhouse.Ident(c.Name) }) + ", " + ours
	stored := sel.aliased() + ", " + ours
	if sel.marksUnknown {
		names := sel.each(func(_ int, c schema.Column) string { return clickhouse.Literal(c.Name) })
		shown += fmt.Sprintf(", arrayFilter((_instep_name, _instep_lacks) -> _instep_lacks, [%s], [%s]) AS %s",
			names, sel.each(sel.lacks), unknownColumn)
		stored += ", " + unknownColumn + " AS " + unknownAlias
	}
	return "SELECT " + shown + " FROM (SELECT " + stored + " FROM " + sel.from + " FINAL)"
}

// lacks is the condition under which a row of a log lacks a column's value.
func (sel *selection) lacks(i int, _ schema.Column) string {
	stored := sel.stored[i]
	marked := "has(" + unknownAlias + ", " + clickhouse.Literal(stored.name) + ")"
	if stored.origin.After == (change.Version{}) {
		return marked
	}
	return fmt.Sprintf("%s OR %s < 'reload' AND (%s, %s) <= (%d, %d)",
		marked, opColumn, positionColumn, ordinalColumn, stored.origin.After.Order, stored.origin.After.Ordinal)
}

// Earlier implements contract.ChangeLog. It finds the rows by their keys first, so that it reads no
// large value of any other.
func (s *Sink) Earlier(
	ctx context.Context, g *contract.Generation, keys *change.Batch, before change.Version, emit contract.EmitChange,
) error {
	o, err := s.catalog.object(ctx, s.names.storage(g))
	if err != nil {
		return classify(err)
	}
	sel, err := s.views.selection(o, g.Table)
	if err != nil {
		return err
	}
	query := ch.Query{
		Settings:      []ch.Setting{ch.SettingInt("max_block_size", 256)},
		ExternalTable: "_instep_keys",
		ExternalData:  sel.external(keys),
	}
	key := list(pick(sel.names, sel.table.KeyIndexes()), clickhouse.Ident)
	order := "(" + positionColumn + ", " + ordinalColumn + ")"
	place := "(" + positionColumn + ", " + ordinalColumn + ", " + rowColumn + ")"
	earlier := fmt.Sprintf(" FROM %s WHERE %s < (%d, %d)", sel.from, order, before.Order, before.Ordinal)
	places := "SELECT max(" + place + ")" + earlier +
		" AND " + order + " > (SELECT max(" + order + ")" + earlier + " AND " + opColumn + " >= 'reload')" +
		" AND (" + key + ") IN _instep_keys GROUP BY " + key

	var ops proto.ColInt8
	var times proto.ColInt64
	rows := newRowReader(sel)
	query.Body = "SELECT toInt8(" + opColumn + "), toUnixTimestamp64Micro(" + timeColumn + "), " + rows.list(sel.names) +
		" FROM " + sel.from + " WHERE " + place + " IN (" + places + ")"
	query.Result = append(proto.Results{{Data: &ops}, {Data: &times}}, rows.results()...)
	return s.readBlocks(ctx, query, func() error {
		for row, op := range ops {
			if err := emit(change.Op(op), time.UnixMicro(times[row]), rows.at(row)); err != nil {
				return err
			}
		}
		return nil
	})
}
