package sink

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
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

// insertTimeout ends an insert into a server that has stopped answering.
const insertTimeout = 10 * time.Minute

// The columns that a generation has beside the source's.
const (
	versionColumn = "_instep_version"
	deletedColumn = "_instep_deleted"
)

// The columns that a table of changes has beside the source's.
const (
	opColumn       = "_instep_op"
	positionColumn = "_instep_position"
	ordinalColumn  = "_instep_ordinal"
	timeColumn     = "_instep_time"
	// rowColumn tells apart the rows of a load, which share a version: it is a hash of the key.
	rowColumn = "_instep_row"

	opType   = "Enum8('insert' = 1, 'update' = 2, 'delete' = 3, 'load' = 4, 'reload' = 5, 'truncate' = 6, 'drop' = 7)"
	timeType = "DateTime64(6, 'UTC')"
)

// Write implements contract.Sink.
func (s *Sink) Write(ctx context.Context, g *contract.Generation, b *change.Batch) error {
	if err := s.features.checkRanges(b); err != nil {
		return err
	}
	if g.RefusesNullArrays {
		if err := checkArrays(b); err != nil {
			return err
		}
	}
	if !s.names.log {
		if rows := onlyRows(b); rows.Len() > 0 {
			if err := s.insert(ctx, s.names.generation(g), rows, b.Table.IsKey, generationColumns(rows)); err != nil {
				return err
			}
		}
		if readers, err := s.catalog.materializedViews(ctx, s.names.changes(b.Table.Name)); err != nil || len(readers) == 0 {
			return classify(err)
		}
	}
	return s.insert(ctx, s.names.changes(b.Table.Name), b, func(schema.ColumnID) bool { return false }, changesColumns(b))
}

func (f features) checkRanges(b *change.Batch) error {
	for i, c := range b.Table.Columns {
		if r, bounded := f.ranges[c.Type.Kind]; bounded {
			for row := range b.Len() {
				if v := r.outside(c.Type, b.Columns[i].At(row)); v != nil {
					return outOfRange(b.Table, c, v, r)
				}
			}
		}
	}
	return nil
}

// checkArrays fails for a NULL array. A row that is deleted need not have its values.
func checkArrays(b *change.Batch) error {
	for i, c := range b.Table.Columns {
		for row := 0; c.Type.Array && row < b.Len(); row++ {
			if b.Columns[i].At(row) == nil && b.Ops[row].HasRow() && b.Ops[row] != change.Delete && !slices.Contains(b.Unknown[row], i) {
				return contract.Faultf("column %s holds a NULL array, which ClickHouse does not have; change the value, "+
					"give the copy null_arrays: empty to let it read as [], or list %s.%[1]s in text_columns", c.Name, b.Table.Name)
			}
		}
	}
	return nil
}

func outOfRange(t *schema.Table, c schema.Column, v schema.Value, r timeRange) error {
	return contract.Faultf("column %s holds %s, and ClickHouse's %s has only the years %s; change the value, or list %s.%s in text_columns",
		c.Name, c.Type.Element().Format(v), scalarType(c.Type), r.years, t.Name, c.Name)
}

func onlyRows(b *change.Batch) *change.Batch {
	if !slices.ContainsFunc(b.Ops, func(op change.Op) bool { return !op.HasRow() }) {
		return b
	}
	rows := change.NewBatch(b.Table)
	var values []schema.Value
	for row, op := range b.Ops {
		if op.HasRow() {
			values = b.Row(row, values)
			rows.Add(op, b.Versions[row], time.UnixMicro(b.Times[row]), values)
		}
	}
	return rows
}

func fixed(name, typeName string, rows int, data []byte) proto.InputColumn {
	return proto.InputColumn{Name: name, Data: encoded{typeName, rows, [][]byte{data}}}
}

func generationColumns(b *change.Batch) proto.Input {
	rows := b.Len()
	versions := make([]byte, 0, 16*rows)
	deleted := make([]byte, rows)
	for row, v := range b.Versions {
		versions = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(versions, v.Ordinal), v.Order)
		if b.Ops[row] == change.Delete {
			deleted[row] = 1
		}
	}
	return proto.Input{fixed(versionColumn, "UInt128", rows, versions), fixed(deletedColumn, "UInt8", rows, deleted)}
}

func changesColumns(b *change.Batch) proto.Input {
	rows := b.Len()
	keys := b.Table.KeyIndexes()
	ops := make([]byte, rows)
	hashes := make([]byte, 16*rows)
	var positions, ordinals, times, key []byte
	for row, op := range b.Ops {
		ops[row] = byte(op)
		positions = binary.LittleEndian.AppendUint64(positions, b.Versions[row].Order)
		ordinals = binary.LittleEndian.AppendUint64(ordinals, b.Versions[row].Ordinal)
		times = binary.LittleEndian.AppendUint64(times, uint64(b.Times[row]))
		if op == change.Load && len(keys) > 0 {
			key = b.AppendKey(key[:0], row, keys)
			hash := sha256.Sum256(key)
			copy(hashes[16*row:16*row+16], hash[:])
		}
	}
	return proto.Input{
		fixed(opColumn, opType, rows, ops),
		fixed(positionColumn, "UInt64", rows, positions),
		fixed(ordinalColumn, "UInt64", rows, ordinals),
		fixed(timeColumn, timeType, rows, times),
		fixed(rowColumn, "UInt128", rows, hashes),
	}
}

func (s *Sink) insert(ctx context.Context, table string, b *change.Batch, notNull func(schema.ColumnID) bool, input proto.Input) error {
	o, err := s.catalog.object(ctx, table)
	if err != nil {
		return classify(err)
	}
	names, err := o.storedNames(b.Table)
	if err != nil {
		return err
	}
	for i, c := range b.Table.Columns {
		input = append(input, proto.InputColumn{Name: names[i], Data: encode(c.Type, !notNull(c.ID), &b.Columns[i])})
	}
	if len(b.Unknown) > 0 {
		input = append(input, encodeUnknown(b, names))
	}
	quoted := make([]string, len(input))
	for i, c := range input {
		quoted[i] = clickhouse.Ident(c.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, insertTimeout)
	defer cancel()
	err = s.db.Do(ctx, ch.Query{Body: "INSERT INTO " + s.db.Table(table) + " (" + strings.Join(quoted, ", ") + ") VALUES", Input: input})
	if code := clickhouse.Code(err); code == proto.ErrUnknownTable || code == proto.ErrNoSuchColumnInTable {
		o, readErr := s.catalog.readObject(ctx, table)
		if readErr != nil {
			return classify(err)
		}
		if _, missing := o.storedNames(b.Table); missing != nil {
			s.catalog.forget(table)
			return missing
		}
	}
	return classify(err)
}
