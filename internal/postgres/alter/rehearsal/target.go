package rehearsal

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

//go:embed sql/measure.sql
var measureSQL string

// TargetKind says what a statement alters.
type TargetKind int

// The kinds of targets.
const (
	// NothingToClone is that of a statement which alters no table, or only a table's name.
	NothingToClone TargetKind = iota
	// NewTable has been made by the script, and is empty.
	NewTable
	// UnknownTable does not exist now, or its name will mean another table by then.
	UnknownTable
	// LiveTable is the only kind whose statement goes on to Run.
	LiveTable
)

// Target is the table that a statement alters. Its name and figures are given if it exists.
type Target struct {
	Kind TargetKind
	OID  uint32
	Name string
	Rows int64
	// Bytes is the size of the table with its indexes, and ReadBytes that of all that the statement may read.
	Bytes, ReadBytes int64
	// Changes are what copies will see of the statement, as far as its text tells.
	Changes []migrate.Change
}

// Next takes the script's next statement, and finds its target. Unless that is a LiveTable, the rehearsal
// has then repeated the statement or skipped it.
func (r *Rehearsal) Next(ctx context.Context, st syntax.Statement) (target Target, err error) {
	table := st.Altered()
	isNew := table != nil && r.script.created[syntax.Written(table)]
	if r.predictor != nil {
		target.Changes, err = r.predictor.fromText(ctx, st, isNew)
		if err != nil {
			return target, postgres.Explained(err)
		}
	}
	if table == nil {
		return target, r.Repeat(ctx, st)
	}
	if isNew {
		target.Kind = NewTable
		r.Skip()
		return target, r.published.alterNew(ctx, st)
	}
	target.OID, err = catalog.OID(ctx, r.Conn, syntax.Written(table))
	if err != nil {
		return target, err
	}
	if target.OID == 0 || r.script.moved[table.Relname] || r.script.moved[st.Node.GetIndexStmt().GetIdxname()] {
		optional := st.Node.GetAlterTableStmt().GetMissingOk() || st.Node.GetRenameStmt().GetMissingOk()
		if !r.Inexact() && !optional {
			return target, fmt.Errorf("there is no table %s", syntax.Written(table))
		}
		target.Kind = UnknownTable
		return target, nil
	}
	retypes := st.Has(pg.AlterTableType_AT_AlterColumnType) // the server then checks the foreign keys to it again
	err = r.Conn.QueryRow(ctx, measureSQL, target.OID, retypes).Scan(&target.Name, &target.ReadBytes, &target.Bytes, &target.Rows)
	if err != nil {
		return target, postgres.Explained(err)
	}
	if rename := st.Node.GetRenameStmt(); rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE {
		r.script.moved[table.Relname] = true
		r.script.moved[rename.Newname] = true
		r.Skip()
		return target, nil
	}
	// ALTER TABLE also takes a view, an index, a sequence or a foreign table, which a clone cannot stand for.
	hasRows, err := postgres.Holds(ctx, r.Conn, "SELECT relkind IN ('r', 'p', 'm') FROM pg_catalog.pg_class WHERE oid = $1", target.OID)
	if err != nil || !hasRows {
		r.Skip()
		return target, err
	}
	target.Kind = LiveTable
	return target, nil
}

// Repeat runs a statement that alters no table, if it locks none. Otherwise it notes what it can, and skips it.
func (r *Rehearsal) Repeat(ctx context.Context, st syntax.Statement) error {
	n := st.Node
	if err := r.noteDrops(ctx, st); err != nil {
		return err
	}
	if n.GetAlterPublicationStmt() != nil || n.GetCreatePublicationStmt() != nil {
		r.Skip() // the clones' publications do not follow it
		return r.published.alterPublication(ctx, st)
	}
	if made := cmp.Or(n.GetCreateStmt().GetRelation(), n.GetCreateTableAsStmt().GetInto().GetRel()); made != nil {
		oid, err := catalog.OID(ctx, r.Conn, syntax.Written(made))
		if err != nil {
			return err
		}
		create := n.GetCreateStmt()
		r.script.created[syntax.Written(made)] = create != nil && (oid == 0 || r.script.moved[made.Relname])
		if create != nil && len(create.InhRelations) == 0 && oid == 0 {
			return r.createTable(ctx, st)
		}
	}
	switch {
	case needsNoRepeat(st):
	case locksNoTable(st):
		if err := r.Clones.try(ctx, st.SQL+"\n; "+session.SilenceLimitSQL(r.idleLimit)); err != nil {
			r.Skip()
		}
	default:
		r.Skip()
	}
	return nil
}

// needsNoRepeat reports whether the rehearsal stays exact without a statement. A dropped view has been noted.
func needsNoRepeat(st syntax.Statement) bool {
	n := st.Node
	switch st.Kind() {
	case syntax.Data:
		return n.GetCreateTableAsStmt() == nil && !st.RunsCode()
	case syntax.Setting:
		return st.Lasting() == ""
	}
	return n.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_VIEW
}

func locksNoTable(st syntax.Statement) bool {
	n := st.Node
	return st.Kind() == syntax.Setting ||
		n.GetCreateEnumStmt() != nil || n.GetCreateDomainStmt() != nil || n.GetCompositeTypeStmt() != nil ||
		n.GetCreateFunctionStmt() != nil && !n.GetCreateFunctionStmt().Replace ||
		n.GetCreateSchemaStmt() != nil && len(n.GetCreateSchemaStmt().SchemaElts) == 0
}

func (r *Rehearsal) noteDrops(ctx context.Context, st syntax.Statement) error {
	for _, dropped := range st.Dropped() {
		oid, err := catalog.OID(ctx, r.Conn, syntax.Written(dropped))
		if err != nil {
			return err
		}
		r.script.dropped = append(r.script.dropped, oid)
		r.script.moved[dropped.Relname] = true
		if st.Node.GetDropStmt().RemoveType == pg.ObjectType_OBJECT_VIEW {
			continue
		}
		if err := r.published.drop(ctx, oid); err != nil {
			return err
		}
	}
	return nil
}

// createTable makes a new table without its foreign keys, which would lock live tables.
func (r *Rehearsal) createTable(ctx context.Context, st syntax.Statement) error {
	node := st.Clone().Node
	syntax.DropForeignKeys(node, func(*pg.RangeVar) bool { return true })
	sql, err := syntax.Deparse(node)
	if err != nil {
		return err
	}
	if err := r.Clones.try(ctx, sql); err != nil {
		r.Skip()
		return nil //nolint:nilerr // it may need what has been skipped
	}
	return r.published.watchNew(ctx, st.Created())
}
