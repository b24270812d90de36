package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// statement is one statement of the source's while it is classified into items.
type statement struct {
	parsed syntax.Statement
	place  int
	items  []*item
	notes  []string // for the user

	topology  *topology.Topology
	rehearsal rehearsal
	catalog   *catalog
	tx        *transaction
}

// classify makes the statement's items. One that has none concerns only the source.
func (s *statement) classify(ctx context.Context) error {
	st := s.parsed
	n := st.Node
	switch {
	case st.Created() != nil:
		return classifyCreateTable(ctx, s)
	case st.Kind() == syntax.Data || n.GetTruncateStmt() != nil:
		s.tx.writes = append(s.tx.writes, s.place)
		return s.offerRepeat(ctx)
	case len(st.Commands()) > 0:
		return classifyAlterTable(ctx, s)
	case st.Renames():
		return s.rename(ctx)
	case n.GetDropStmt() != nil:
		return s.drop(ctx)
	case n.GetAlterPublicationStmt() != nil:
		return s.alterPublication(ctx, n.GetAlterPublicationStmt())
	case n.GetAlterEnumStmt() != nil:
		return s.alterEnum(ctx)
	case n.GetAlterDomainStmt() != nil:
		return s.alterDependency(ctx, inStream, st.SQL, object{aType, syntax.RelationOf(n.GetAlterDomainStmt().TypeName)})
	case n.GetAlterTableStmt().GetObjtype() == pg.ObjectType_OBJECT_TYPE:
		return s.alterDependency(ctx, inStream, st.SQL, object{aType, n.GetAlterTableStmt().Relation})
	case n.GetIndexStmt().GetUnique():
		return s.forward(ctx, afterSource, st)
	case n.GetCreateFunctionStmt().GetReplace():
		return s.alterFunction(ctx, st, syntax.RelationOf(n.GetCreateFunctionStmt().Funcname))
	case n.GetCreateExtensionStmt() != nil: // it may make tables, and fill them
		return s.forward(ctx, beforeSource, st)
	case n.GetCommentStmt() != nil:
		return s.forward(ctx, anyTime, st, objectOf(n.GetCommentStmt().Objtype, n.GetCommentStmt().Object))
	case n.GetAlterOwnerStmt() != nil:
		return s.forward(ctx, anyTime, st, objectOf(n.GetAlterOwnerStmt().ObjectType, n.GetAlterOwnerStmt().Object))
	case n.GetAlterFunctionStmt() != nil:
		return s.forward(ctx, anyTime, st, object{aFunction, syntax.RelationOf(n.GetAlterFunctionStmt().Func.Objname)})
	case n.GetGrantStmt() != nil:
		return s.forward(ctx, anyTime, st, grantedObjects(n.GetGrantStmt())...)
	}
	switch n.Node.(type) {
	case *pg.Node_IndexStmt, *pg.Node_ViewStmt, *pg.Node_CreateTrigStmt, *pg.Node_CreatePolicyStmt, *pg.Node_AlterPolicyStmt,
		*pg.Node_RuleStmt, *pg.Node_CreateStatsStmt, *pg.Node_CreateSeqStmt, *pg.Node_AlterSeqStmt, *pg.Node_AlterTableStmt,
		*pg.Node_CreateSchemaStmt, *pg.Node_CreateFunctionStmt, *pg.Node_CreateEnumStmt, *pg.Node_CreateDomainStmt,
		*pg.Node_CompositeTypeStmt, *pg.Node_CreateRangeStmt, *pg.Node_DefineStmt:
		return s.forward(ctx, anyTime, st)
	}
	return nil
}

func (s *statement) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

// add makes an item. Anything that concerns only new tables is done first: their rows are copied once the
// transaction is over. But a subscriber stops even at a row that it would discard, if it lacks the table or
// a column, so a name must outlast the rows that use it.
func (s *statement) add(when timing, tables ...*table) *item {
	dropsTable := s.parsed.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_TABLE
	removesName := s.parsed.Renames() || dropsTable || s.parsed.Has(pg.AlterTableType_AT_DropColumn)
	if len(tables) > 0 && allNew(tables) && (!removesName || len(s.tx.writes) == 0) {
		when = beforeSource
	}
	it := &item{place: s.place, timing: when, tables: tables, statement: s.parsed, on: map[*topology.Node]ddl{}}
	s.items = append(s.items, it)
	return it
}

func (s *statement) lastItem() *item { return s.items[len(s.items)-1] }

// checkUnmanaged refuses an item that would stop a replica which instep cannot change.
func (s *statement) checkUnmanaged(it *item) error {
	for _, t := range it.tables {
		if t.unmanaged == "" {
			continue
		}
		if !it.tolerable && (it.timing == beforeSource || it.timing == inStream) {
			return fmt.Errorf("this change could stop a replica: %s", t.unmanaged)
		}
		s.note("a replica will go on without this change: %s", t.unmanaged)
	}
	return nil
}

// forward makes one item that sends a statement to each subscriber that has all that it names.
func (s *statement) forward(ctx context.Context, when timing, st syntax.Statement, named ...object) error {
	needs, err := s.needsOf(ctx, st.Node, named...)
	if err != nil {
		return err
	}
	created, repeatable := createdBy(st)
	sql, err := syntax.Deparse(repeatable)
	if err != nil {
		return err
	}
	it := s.add(when, needs.tables...)
	it.tolerable = allNew(needs.tables) || when == anyTime
	for _, n := range s.topology.Subscribers {
		met, err := s.meets(ctx, n, needs)
		if err != nil {
			return err
		}
		if !met {
			continue
		}
		d := ddl{sql: sql}
		if created.name != nil {
			had, err := s.catalog.has(ctx, n, created)
			if err != nil {
				return err
			}
			if !had && created.kind == aType {
				d.undo = &Undo{SQL: "DROP TYPE IF EXISTS " + syntax.Written(created.name), If: "true"}
			}
			s.catalog.addObject(n, created.name.Relname)
		}
		it.on[n] = d
	}
	return nil
}
