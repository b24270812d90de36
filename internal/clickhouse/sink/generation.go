package sink

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// mutationPatience is how long every table waits for one whose last ALTER is still being applied.
const mutationPatience = time.Minute

const codeAlterForbidden proto.Error = 524

type fills = map[schema.ColumnID]schema.Value

// Create implements contract.Sink.
func (s *Sink) Create(ctx context.Context, g *contract.Generation) error {
	if err := s.mayMake(ctx, s.viewName(g.Table.Name), label{Role: viewRole, Of: g.Table.Name}); err != nil {
		return err
	}
	if err := s.ensureChanges(ctx, s.readObject, g.Table, g, nil); err != nil || s.Log {
		return blame(err)
	}
	name, partition := s.generationName(g), s.partitionKey(g.Table.Name)
	if err := s.mayMake(ctx, name, label{Role: generationRole}); err != nil {
		return err
	}
	definitions, names := newColumns(g.Table, g.Table.IsKey)
	// A bag is summed, so none of its rows replaces another.
	engine := "ReplacingMergeTree ORDER BY " + versionColumn
	if keys := g.Table.KeyIndexes(); len(keys) > 0 {
		engine = "ReplacingMergeTree(" + versionColumn + ", " + deletedColumn + ") ORDER BY (" + list(pick(names, keys), clickhouse.Ident) + ")"
	}
	err := s.ddl(ctx, name, "CREATE OR REPLACE TABLE "+s.db.Table(name)+" ("+definitions+", "+versionColumn+" UInt128, "+deletedColumn+" UInt8) "+
		"ENGINE = "+engine+storage(partition)+" "+comment(label{Owner: s.Owner, Role: generationRole, Shape: partition}))
	return blamePartition(err, partition)
}

func (s *Sink) partitionKey(name schema.Name) string {
	for _, written := range []string{name.String(), name.Table} {
		for table, expression := range s.PartitionBy {
			if strings.EqualFold(table, written) {
				return expression
			}
		}
	}
	return ""
}

func storage(partition string) string {
	if partition != "" {
		partition = " PARTITION BY (" + partition + ")"
	}
	return partition + " SETTINGS allow_nullable_key = 1, " + durable
}

func blamePartition(err error, partition string) error {
	err = blame(err)
	if partition != "" && clickhouse.Code(err) != 0 && !slices.Contains(passing, clickhouse.Code(err)) {
		return contract.Faultf("cannot make its table with partition_by %s: %w", partition, err)
	}
	return err
}

// newColumns defines the columns of a new table. Only a key's cannot be NULL, so that nullability
// concerns only the view.
func newColumns(t *schema.Table, isKey func(schema.ColumnID) bool) (definitions string, names []string) {
	var parts []string
	for _, c := range t.Columns {
		o := origin{Table: t.ID, Column: c.ID, Type: c.Type}
		if isKey(c.ID) {
			o.Type = keyType(c.Type)
		}
		name := freeName(c.Name, names)
		names, parts = append(names, name), append(parts, clickhouse.Ident(name)+" "+typeName(o.Type, !isKey(c.ID))+" "+comment(o))
	}
	return strings.Join(parts, ", "), names
}

// Evolve implements contract.Sink.
func (s *Sink) Evolve(ctx context.Context, from, to *contract.Generation, fill fills) error {
	if err := s.evolveStorage(ctx, from, to, fill); err != nil {
		return err
	}
	return s.widenView(ctx, from, to)
}

func (s *Sink) evolveStorage(ctx context.Context, from, to *contract.Generation, fill fills) error {
	describe := s.readObject
	if from.Table == to.Table {
		describe = s.object // a start checks every table, and has just read them all
	}
	o, err := describe(ctx, s.storageName(from))
	if err != nil {
		return blame(err)
	}
	if _, err := o.storedNames(from.Table); err != nil {
		return err
	}
	for _, c := range to.Table.Columns {
		if r, bounded := s.ranges[c.Type.Kind]; bounded && r.outside(c.Type, fill[c.ID]) != nil {
			return contract.Reloadf("the default of %s is out of ClickHouse's range", c.Name)
		}
		if to.RefusesNullArrays && c.Type.Array && from.Table.Index(c.ID) < 0 && fill[c.ID] == nil {
			return contract.Reloadf("any rows that it has hold a NULL array in the new column %s", c.Name)
		}
	}
	if from.Table.Name != to.Table.Name {
		// Whoever reads the changes under the new name has not seen the table's rows.
		if readers, err := s.readers(ctx, s.changesName(to.Table.Name)); err != nil {
			return blame(err)
		} else if s.Log || len(readers) > 0 {
			return contract.Reloadf("its changes begin anew under the name %s", to.Table.Name)
		}
	}
	if err := s.ensureChanges(ctx, describe, from.Table, to, fill); err != nil || s.Log {
		return blame(err)
	}
	if o.Shape != s.partitionKey(to.Table.Name) {
		return contract.Reloadf("its partition_by has changed")
	}
	plan := planColumns(o, from.Table, to.Table, fill, change.Version{})
	for _, c := range plan.unused() {
		if c.inPartitionKey {
			return contract.Reloadf("column %s of its partition_by is no longer copied", c.name)
		}
	}
	err = s.alter(ctx, o.name, plan.clauses, mutationPatience)
	if clickhouse.Code(err) == codeAlterForbidden {
		return contract.Reloadf("ClickHouse cannot widen a column of its key or its partition_by in place")
	}
	return blame(err)
}

func (s *Sink) alter(ctx context.Context, table string, clauses []string, patience time.Duration) error {
	if len(clauses) == 0 {
		return nil
	}
	if err := s.db.AwaitMutations(ctx, table, patience); err != nil {
		return err
	}
	return s.ddl(ctx, table, "ALTER TABLE "+s.db.Table(table)+" "+strings.Join(clauses, ", "))
}

// columnPlan makes a stored table accept a version of the source's. It only adds and widens.
type columnPlan struct {
	after   object
	to      *schema.Table
	clauses []string
	widened []column // as they were
}

// planColumns takes the version of the last row if the table is a log, and otherwise the zero one.
func planColumns(o *object, from, to *schema.Table, fill fills, end change.Version) *columnPlan {
	p := &columnPlan{after: *o, to: to}
	p.after.columns, p.after.names = slices.Clone(o.columns), slices.Clone(o.names)
	for _, c := range to.Columns {
		if p.after.holder(to, c) < 0 && !p.reuse(from, c) {
			p.add(c, fill, end)
		}
	}
	return p
}

// reuse widens the stored column that held this one, or takes over its namesake from a table that
// this one has replaced.
func (p *columnPlan) reuse(from *schema.Table, c schema.Column) bool {
	i := from.Index(c.ID)
	if i < 0 {
		return false // earlier rows must read its own fill
	}
	at := p.after.holder(from, from.Columns[i])
	if at < 0 {
		at = slices.IndexFunc(p.after.columns, func(stored column) bool {
			return stored.Table == p.to.ID && stored.Column == c.ID && stored.Type.FitsIn(c.Type) || stored.Table != p.to.ID && stored.name == freeName(c.Name, nil)
		})
	}
	if at < 0 {
		return false
	}
	stored := &p.after.columns[at]
	switch name := clickhouse.Ident(stored.name); {
	case holds(stored.Type, c.Type):
		stored.Table, stored.Column = p.to.ID, c.ID
		p.clauses = append(p.clauses, "MODIFY COLUMN "+name+" "+comment(stored.origin))
	case stored.Type.FitsIn(c.Type):
		p.widened = append(p.widened, *stored)
		stored.Table = p.to.ID
		stored.Column = c.ID
		stored.Type = c.Type
		p.clauses = append(p.clauses, "MODIFY COLUMN "+name+" "+typeName(c.Type, p.after.Role != generationRole || !p.to.IsKey(c.ID))+" "+comment(stored.origin))
	default:
		return false
	}
	return true
}

func (p *columnPlan) add(c schema.Column, fills fills, end change.Version) {
	stored := column{name: freeName(c.Name, p.after.names), origin: origin{Table: p.to.ID, Column: c.ID, Type: c.Type}}
	fill, known := fills[c.ID]
	if !known {
		stored.After = end
	}
	clause := "ADD COLUMN " + clickhouse.Ident(stored.name) + " " + typeName(c.Type, true)
	if fill != nil {
		clause += " DEFAULT " + literal(c.Type, fill)
	}
	p.clauses = append(p.clauses, clause+" "+comment(stored.origin))
	p.after.columns, p.after.names = append(p.after.columns, stored), append(p.after.names, stored.name)
}

// unused returns the stored columns that no longer get values. It leaves out those of a later
// version, which a replay will come to.
func (p *columnPlan) unused() []column {
	used, _ := p.after.storedNames(p.to) // the plan has made them all
	return slices.DeleteFunc(slices.Clone(p.after.columns), func(c column) bool {
		return slices.Contains(used, c.name) || c.Table == p.to.ID && c.Column > p.to.LastID
	})
}

func pick(names []string, indexes []int) []string {
	picked := make([]string, len(indexes))
	for i, index := range indexes {
		picked[i] = names[index]
	}
	return picked
}

func list(names []string, each func(string) string) string {
	parts := make([]string, len(names))
	for i, name := range names {
		parts[i] = each(name)
	}
	return strings.Join(parts, ", ")
}
