package sink

import (
	"context"
	"fmt"
	"time"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
)

// mutationWait is how long every table waits for one whose last ALTER is still being applied.
const mutationWait = time.Minute

// Create implements contract.Sink.
func (s *Sink) Create(ctx context.Context, g *contract.Generation) error {
	if err := s.catalog.checkMayCreate(ctx, s.names.view(g.Table.Name), label{Role: viewRole, Of: g.Table.Name}); err != nil {
		return err
	}
	if err := s.changes.ensure(ctx, s.catalog.readObject, g.Table, g, nil); err != nil || s.names.log {
		return classify(err)
	}
	name := s.names.generation(g)
	partition := s.names.partitionKey(g.Table.Name)
	if err := s.catalog.checkMayCreate(ctx, name, label{Role: generationRole}); err != nil {
		return err
	}
	definitions, names := newColumns(g.Table, g.Table.IsKey)
	// The rows of a keyless table are summed, so none replaces another.
	engine := "ReplacingMergeTree ORDER BY " + versionColumn
	if keys := g.Table.KeyIndexes(); len(keys) > 0 {
		key := list(pick(names, keys), clickhouse.Ident)
		engine = "ReplacingMergeTree(" + versionColumn + ", " + deletedColumn + ") ORDER BY (" + key + ")"
	}
	definitions += ", " + versionColumn + " UInt128, " + deletedColumn + " UInt8"
	l := label{Owner: s.catalog.owner, Role: generationRole, Shape: partition}
	sql := fmt.Sprintf("CREATE OR REPLACE TABLE %s (%s) ENGINE = %s%s %s",
		s.db.Table(name), definitions, engine, storageClauses(partition), comment(l))
	return classifyPartition(s.catalog.ddl(ctx, name, sql), partition)
}

func storageClauses(partition string) string {
	if partition != "" {
		partition = " PARTITION BY (" + partition + ")"
	}
	return partition + " SETTINGS allow_nullable_key = 1, " + durable
}

// Evolve implements contract.Sink.
func (s *Sink) Evolve(ctx context.Context, from, to *contract.Generation, fill fills) error {
	if err := s.evolveStorage(ctx, from, to, fill); err != nil {
		return err
	}
	return s.views.widen(ctx, from, to)
}

func (s *Sink) evolveStorage(ctx context.Context, from, to *contract.Generation, fill fills) error {
	describe := s.catalog.readObject
	if from.Table == to.Table {
		describe = s.catalog.object // a start checks every table, and has just read them all
	}
	o, err := describe(ctx, s.names.storage(from))
	if err != nil {
		return classify(err)
	}
	if _, err := o.storedNames(from.Table); err != nil {
		return err
	}
	for _, c := range to.Table.Columns {
		if r, bounded := s.features.ranges[c.Type.Kind]; bounded && r.outside(c.Type, fill[c.ID]) != nil {
			return contract.Reloadf("the default of %s is out of ClickHouse's range", c.Name)
		}
		if to.RefusesNullArrays && c.Type.Array && from.Table.Index(c.ID) < 0 && fill[c.ID] == nil {
			return contract.Reloadf("any rows that it has hold a NULL array in the new column %s", c.Name)
		}
	}
	if from.Table.Name != to.Table.Name {
		// Whoever reads the changes under the new name has not seen the table's rows.
		readers, err := s.catalog.materializedViews(ctx, s.names.changes(to.Table.Name))
		if err != nil {
			return classify(err)
		}
		if s.names.log || len(readers) > 0 {
			return contract.Reloadf("its changes begin anew under the name %s", to.Table.Name)
		}
	}
	if err := s.changes.ensure(ctx, describe, from.Table, to, fill); err != nil || s.names.log {
		return classify(err)
	}
	if o.label.Shape != s.names.partitionKey(to.Table.Name) {
		return contract.Reloadf("its partition_by has changed")
	}
	plan := planColumns(o, from.Table, to.Table, fill, change.Version{})
	for _, c := range plan.unused() {
		if c.inPartitionKey {
			return contract.Reloadf("column %s of its partition_by is no longer copied", c.name)
		}
	}
	err = s.catalog.alter(ctx, o.name, plan.clauses, mutationWait)
	if clickhouse.Code(err) == codeAlterForbidden {
		return contract.Reloadf("ClickHouse cannot widen a column of its key or its partition_by in place")
	}
	return classify(err)
}
