package rehearsal

import (
	"context"
	_ "embed"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

//go:embed sql/measure.sql
var measureSQL string

// TargetKind says what a statement alters.
type TargetKind int

// The kinds of targets.
const (
	// NoTable is that of a statement which alters none.
	NoTable TargetKind = iota
	// NewTable has been made by the script.
	NewTable
	// UnknownTable does not exist in the rehearsal.
	UnknownTable
	// LiveTable is the only kind whose statement goes on to Run.
	LiveTable
	// PartOfTable is a live table's name, or an index, a comment, a trigger or the like. The statement reads no row.
	PartOfTable
)

// Target is what a statement alters.
type Target struct {
	Kind TargetKind
	// OID is the live table's, and Name the one that it has by then.
	OID  uint32
	Name string
	Size Size
	// Moves says that the statement gives the table another name or schema.
	Moves bool
	// Unfollowed are the live tables that the statement changes in a way that their clones lack.
	Unfollowed []uint32
	// Objects are the types, functions and the like that it defines.
	Objects []Object
	// Changes are what copies will see of the statement, as far as its text tells.
	Changes []migrate.Change
}

// Size is that of a live table, with its indexes and partitions.
type Size struct{ Bytes, Rows int64 }

// Measure returns the size of a live table.
func (r *Rehearsal) Measure(ctx context.Context, live uint32) (s Size, err error) {
	err = r.Conn.QueryRow(ctx, measureSQL, live).Scan(&s.Bytes, &s.Rows)
	return s, postgres.Explained(err)
}

// Next takes the script's next statement, and finds its target. Unless that is a LiveTable, the rehearsal
// has then repeated the statement or skipped it.
func (r *Rehearsal) Next(ctx context.Context, st syntax.Statement) (target Target, err error) {
	table := st.Altered()
	var relation Relation
	if table != nil {
		relation, err = r.Clones.Resolve(ctx, table)
		if err != nil {
			return target, err
		}
	}
	isUnmade := table != nil && relation.OID == 0 && slices.Contains(r.script.unmade, table.Relname)
	isNew := isUnmade || r.Clones.made.created[relation.OID]
	if r.predictor != nil {
		target.Changes, err = r.predictor.fromText(ctx, st, isNew)
		if err != nil {
			return target, postgres.Explained(err)
		}
	}
	switch {
	case table == nil:
		return target, r.repeat(ctx, st, &target)
	case isNew:
		target.Kind = NewTable
		return target, r.alterNew(ctx, st, relation, &target)
	case relation.OID == 0:
		optional := st.Node.GetAlterTableStmt().GetMissingOk() || st.Node.GetRenameStmt().GetMissingOk()
		if !r.Inexact() && !optional {
			return target, noTable(table)
		}
		target.Kind = UnknownTable
		return target, nil
	case !relation.HasRows(): // ALTER TABLE also takes a view, an index, a sequence or a foreign table
		return target, r.followPart(ctx, st, &target)
	}
	target.OID = r.Clones.Live(relation)
	target.Name = r.Clones.LiveSchema(relation.Schema) + "." + table.Relname
	target.Size, err = r.Measure(ctx, target.OID)
	if err != nil {
		return target, err
	}
	if st.Node.GetRenameStmt().GetRenameType() == pg.ObjectType_OBJECT_TABLE {
		return target, r.followPart(ctx, st, &target)
	}
	if st.Has(unrehearsable...) && !st.Only(leavingDefinition...) {
		target.Unfollowed, err = r.liveTablesOf(ctx, st)
	}
	target.Kind = LiveTable
	return target, err
}

// leavingDefinition are the unrehearsable clauses that change nothing which a clone has.
var leavingDefinition = []pg.AlterTableType{
	pg.AlterTableType_AT_ChangeOwner, pg.AlterTableType_AT_EnableRule, pg.AlterTableType_AT_DisableRule,
	pg.AlterTableType_AT_EnableAlwaysRule, pg.AlterTableType_AT_EnableReplicaRule,
}

// liveTablesOf returns the live tables that a statement names, and the partitioned tables above those.
func (r *Rehearsal) liveTablesOf(ctx context.Context, st syntax.Statement) (tables []uint32, err error) {
	for _, name := range slices.Concat(syntax.Find[*pg.RangeVar](st.Node), st.Dropped()) {
		relation, err := r.Clones.Resolve(ctx, name)
		if err != nil {
			return nil, err
		}
		live := r.Clones.Live(relation)
		if live == 0 {
			continue
		}
		var above []uint32
		err = r.Conn.QueryRow(ctx, "SELECT ARRAY(SELECT relid::oid FROM pg_catalog.pg_partition_ancestors($1::oid))", live).Scan(&above)
		if err != nil {
			return nil, postgres.Explained(err)
		}
		tables = slices.Concat(tables, []uint32{live}, above)
	}
	return tables, nil
}

// repeat rehearses a statement that alters no table by ALTER TABLE, or notes what it can and skips it.
func (r *Rehearsal) repeat(ctx context.Context, st syntax.Statement, target *Target) error {
	n := st.Node
	switch {
	case n.GetAlterPublicationStmt() != nil || n.GetCreatePublicationStmt() != nil:
		r.Skip() // the clones' publications do not follow it
		return r.published.alterPublication(ctx, st)
	case n.GetCreateStmt() != nil:
		return r.createTable(ctx, st, target)
	case n.GetCreateTableAsStmt() != nil:
		r.script.unmade = append(slices.Clip(r.script.unmade), n.GetCreateTableAsStmt().Into.Rel.Relname)
		r.Skip()
	case st.Dropped() != nil:
		return r.drop(ctx, st, target)
	case partOf(st.Node) != nil:
		return r.followPart(ctx, st, target)
	case st.Kind() == syntax.Data && !st.RunsCode(), n.GetConstraintsSetStmt() != nil, n.GetVacuumStmt() != nil, n.GetReindexStmt() != nil:
	case st.Kind() == syntax.Setting:
		if st.Lasting() != "" {
			r.attempt(ctx, st.SQL)
		}
	default:
		return r.defineObject(ctx, st, target)
	}
	return nil
}
