package rehearsal

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

// createTable makes a table of the script's, with its foreign keys to clones.
func (r *Rehearsal) createTable(ctx context.Context, st syntax.Statement, target *Target) error {
	name := st.Created()
	existing, err := r.Clones.Resolve(ctx, name)
	if err != nil || existing.OID != 0 && st.Node.GetCreateStmt().IfNotExists {
		return err
	}
	for _, parent := range st.Node.GetCreateStmt().InhRelations {
		relation, err := r.Clones.Resolve(ctx, parent.GetRangeVar())
		if err != nil {
			return err
		}
		if !r.Clones.made.created[relation.OID] { // it would lock its live parent
			r.skipTable(name.Relname)
			target.Unfollowed, err = r.liveTablesOf(ctx, st)
			return err
		}
	}
	unlinked := st.Clone() // a role may refer to a table that it cannot clone
	syntax.DropForeignKeys(unlinked.Node, func(*pg.RangeVar) bool { return true })
	for _, form := range []syntax.Statement{st.Clone(), unlinked} {
		failure := r.Clones.savepoint(ctx, func() error { return r.makeTable(ctx, form) })
		if failure == nil {
			return nil
		}
		r.Skip()
	}
	r.skipTable(name.Relname)
	target.Unfollowed, err = r.liveTablesOf(ctx, st)
	return err
}

func (r *Rehearsal) skipTable(name string) {
	r.script.unmade = append(slices.Clip(r.script.unmade), name)
	r.Skip()
}

// makeTable runs a CREATE TABLE, which it may change. The table goes to a work schema if a live one still has its name.
func (r *Rehearsal) makeTable(ctx context.Context, st syntax.Statement) error {
	name := st.Created()
	written := syntax.Written(name)
	var own []*pg.RangeVar
	for _, other := range syntax.Find[*pg.RangeVar](st.Node) {
		if syntax.Written(other) == written {
			own = append(own, other)
		} else if err := r.Clones.standIn(ctx, other); err != nil {
			return err
		}
	}
	live, err := catalog.OID(ctx, r.Conn, written)
	if err != nil {
		return err
	}
	if live != 0 && name.Relpersistence != "t" {
		work, err := r.Clones.workSchema(ctx, name.Schemaname)
		if err != nil {
			return err
		}
		for _, reference := range own {
			reference.Schemaname = work
		}
	}
	sql, err := syntax.Deparse(st.Node)
	if err != nil {
		return err
	}
	if err := postgres.ExecAll(ctx, r.Conn, sql); err != nil {
		return err
	}
	oid, err := catalog.OID(ctx, r.Conn, syntax.Written(name))
	if err != nil {
		return err
	}
	r.Clones.made.created[oid] = true
	r.published.watchNew(oid, name.Relname)
	return nil
}

// alterNew repeats a statement about a table of the script's.
func (r *Rehearsal) alterNew(ctx context.Context, st syntax.Statement, table Relation, target *Target) (err error) {
	if table.OID != 0 && !st.Has(unrehearsable...) {
		failure := r.Clones.savepoint(ctx, func() error {
			sql, err := r.Clones.redirect(ctx, st)
			if err != nil {
				return err
			}
			return postgres.ExecAll(ctx, r.Conn, sql)
		})
		if failure == nil {
			return nil
		}
	}
	r.Skip()
	if st.Only(leavingDefinition...) {
		return nil
	}
	r.published.giveUp(table.OID)
	if rename := st.Node.GetRenameStmt(); rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE {
		r.skipTable(rename.Newname)
	}
	target.Unfollowed, err = r.liveTablesOf(ctx, st)
	return err
}

// drop follows the DROP of tables, views or indexes.
func (r *Rehearsal) drop(ctx context.Context, st syntax.Statement, target *Target) error {
	var tables []uint32 // those whose indexes it drops
	for _, name := range st.Dropped() {
		relation, err := r.Clones.Resolve(ctx, name)
		if err != nil {
			return err
		}
		live := r.Clones.Live(relation)
		isIndex := strings.EqualFold(relation.Kind, "i")
		switch {
		case relation.OID == 0:
		case isIndex:
			tables = append(tables, live)
			r.dropIndex(ctx, name, relation)
		default:
			err = r.dropTable(ctx, name, relation, target)
		}
		if err != nil {
			return err
		}
	}
	tables = slices.Compact(tables)
	if len(tables) == 1 && r.Clones.made.standIns[tables[0]] != 0 {
		target.Kind = PartOfTable
		target.OID = tables[0]
	}
	return nil
}

func (r *Rehearsal) dropIndex(ctx context.Context, name *pg.RangeVar, index Relation) {
	live := r.Clones.Live(index)
	failure := r.change(ctx, live, func() error {
		if err := r.Clones.standIn(ctx, name); err != nil {
			return err
		}
		return postgres.ExecAll(ctx, r.Conn, "DROP INDEX "+syntax.Written(name)+" CASCADE")
	})
	if failure != nil { // it is invalid, or the statement will fail
		r.Clones.made.dropped = append(r.Clones.made.dropped, index.OID)
	}
}

func (r *Rehearsal) dropTable(ctx context.Context, name *pg.RangeVar, relation Relation, target *Target) error {
	live := r.Clones.Live(relation)
	r.published.giveUp(live)
	r.published.giveUp(relation.OID)
	if relation.HasRows() {
		var above []uint32
		const aboveSQL = "SELECT ARRAY(SELECT relid::oid FROM pg_catalog.pg_partition_ancestors($1::oid))"
		if err := r.Conn.QueryRow(ctx, aboveSQL, live).Scan(&above); err != nil {
			return postgres.Explained(err)
		}
		target.Unfollowed = append(target.Unfollowed, above...)
		failure := r.Clones.savepoint(ctx, func() error { return r.dropClone(ctx, name, live) })
		if failure != nil {
			r.Skip()
		}
	}
	if live == 0 {
		return nil
	}
	return r.Clones.noteDrop(ctx, live)
}

// dropClone first gives the clone its foreign keys, so that no other table gets them later.
func (r *Rehearsal) dropClone(ctx context.Context, name *pg.RangeVar, live uint32) error {
	if live != 0 {
		if err := r.Clones.Complete(ctx, live); err != nil {
			return err
		}
	}
	if err := r.Clones.standIn(ctx, name); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, r.Conn, "DROP TABLE "+syntax.Written(name)+" CASCADE")
}

// change does something to the clone of a live table, once that is complete, or for 0 to a table of the
// script's. If it fails, the rehearsal can go on.
func (r *Rehearsal) change(ctx context.Context, live uint32, do func() error) error {
	if live != 0 {
		if err := r.Clones.Complete(ctx, live); err != nil {
			return err
		}
		if err := r.published.watch(ctx, live); err != nil {
			return err
		}
	}
	return r.Clones.savepoint(ctx, do)
}
