package plan

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

//go:embed sql/index.sql
var indexSQL string

// indexFacts is a clone's index. It is a row of index.sql.
type indexFacts struct {
	Definition, WorkSchema string
	Table                  uint32
	Tablespace             string
	Partitioned            bool
	// ConstraintKind is UNIQUE or PRIMARY KEY, or "" for a plain index.
	ConstraintKind     string
	Unique, Expression bool
	Columns            []string
}

// addIndexes adds the statement's indexes: one, or one on each partition.
func (d *draft) addIndexes(ctx context.Context) error {
	result, conn := d.finding.result, d.designer.rehearsal.Conn
	if slices.Contains(d.finding.needs, d.history.root()) {
		return nil
	}
	for _, it := range result.After.Added(result.Before, catalog.Index) {
		var found []indexFacts
		err := catalog.Qualified(ctx, conn, func() (err error) {
			found, err = postgres.Rows[indexFacts](ctx, conn, indexSQL, it.OID)
			return err
		})
		if err != nil {
			return err
		}
		if err := d.addIndex(it.Name, found[0]); err != nil {
			return err
		}
	}
	if result.Statement.Node.GetIndexStmt() != nil && d.isPartitioned() { // it takes over the partitions' indexes
		d.finishIndex(result.Statement.SQL)
	}
	return nil
}

// addIndex builds an index before the commit if the live table has what it needs. Otherwise one that no row
// can break is built after the commit, so that no column is there early.
func (d *draft) addIndex(final string, facts indexFacts) error {
	h := d.history
	refusesRows := facts.Unique || facts.Expression
	stands := h.asItStands(facts.Columns) || !refusesRows && h.are(facts.Columns, intact, updated)
	switch {
	case facts.Partitioned: // it has no rows of its own
		return nil
	case stands && !d.usesObjects(facts.Definition):
		return d.buildIndex(d.recipe.ahead, final, facts)
	case refusesRows || d.isNeededLater(final):
		d.needShadow(h)
		return nil
	}
	if d.recipe.later == nil {
		d.recipe.later = &Concurrent{Table: d.table, Shown: d.finding.step.Table}
	}
	return d.buildIndex(d.recipe.later, final, facts)
}

// isNeededLater reports whether a later statement names an index, or may change what its definition names.
func (d *draft) isNeededLater(index string) bool {
	table := d.finding.statement.Altered().Relname
	later := d.designer.written.Statements[d.finding.place+1:]
	return isCopiedIn(later, d.history) || slices.ContainsFunc(later, func(st syntax.Statement) bool {
		removes := st.Node.GetDropStmt() != nil || st.Has(pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_AlterColumnType)
		renamesOther := st.Renames() && st.Altered() == nil
		return renamesOther || syntax.Mentions(st.SQL, index) || (removes || st.Renames()) && syntax.Mentions(st.SQL, table)
	})
}

func (d *draft) buildIndex(into *Concurrent, final string, facts indexFacts) error {
	clones := d.designer.rehearsal.Clones
	parsed, err := syntax.Parse(clones.WithLiveNames(facts.Definition))
	if err != nil {
		return fmt.Errorf("cannot read the server's definition of index %s: line %w", final, err)
	}
	name := d.nextName()
	index := parsed[0].Node.GetIndexStmt()
	index.Idxname = name
	index.Concurrent = true
	index.TableSpace = facts.Tablespace
	if into == d.recipe.ahead {
		live, _ := clones.Origin(facts.Table)
		index.Relation.Schemaname, index.Relation.Relname = live.Schema, live.Name
		syntax.RenameColumns(index, d.history.startName)
	}
	create, err := syntax.Deparse(parsed[0].Node)
	if err != nil {
		return err
	}
	into.Indexes = append(into.Indexes, Index{Name: postgres.Ident(index.Relation.Schemaname, name), Final: final, Make: create, Unique: facts.Unique})
	if facts.ConstraintKind != "" {
		d.alter("ADD CONSTRAINT " + postgres.Ident(final) + " " + facts.ConstraintKind + " USING INDEX " + name)
		return nil
	}
	d.finishIndex("ALTER INDEX " + postgres.Ident(clones.LiveSchema(facts.WorkSchema), name) + " RENAME TO " + postgres.Ident(final))
	return nil
}

// finishIndex adds a statement that follows the build, whenever that is.
func (d *draft) finishIndex(sql string) {
	if later := d.recipe.later; later != nil {
		later.Finish = append(later.Finish, sql)
		return
	}
	d.recipe.instead = append(d.recipe.instead, sql)
}
