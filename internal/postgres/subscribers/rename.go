package subscribers

import (
	"context"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/schema"
)

// rename takes RENAME and SET SCHEMA, of anything.
func (s *statement) rename(ctx context.Context) error {
	rename := s.parsed.Node.GetRenameStmt()
	move := s.parsed.Node.GetAlterObjectSchemaStmt()
	objectType := rename.GetRenameType()
	relation := rename.GetRelation()
	other := rename.GetObject() // if it is no relation
	if move != nil {
		objectType = move.ObjectType
		relation = move.Relation
		other = move.Object
	}
	switch {
	case objectType == pg.ObjectType_OBJECT_SCHEMA:
		return s.alterDependency(ctx, inStream, s.parsed.SQL, object{aSchema, &pg.RangeVar{Relname: rename.Subname}})
	case relation == nil:
		return s.forwardRename(ctx, objectOf(objectType, other))
	case objectType == pg.ObjectType_OBJECT_ATTRIBUTE:
		return s.alterDependency(ctx, anyTime, s.parsed.SQL, object{aType, relation})
	}
	t, err := s.catalog.find(ctx, relation)
	if err != nil {
		return err
	}
	if t == nil {
		return s.renameOtherRelation(ctx, relation)
	}
	switch objectType {
	case pg.ObjectType_OBJECT_TABCONSTRAINT:
		if err := checkSlonyKey(t, rename.Subname); err != nil {
			return err
		}
		return s.forward(ctx, anyTime, s.parsed, object{aConstraint, &pg.RangeVar{Relname: rename.Subname}})
	case pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY, pg.ObjectType_OBJECT_RULE:
		return s.forward(ctx, anyTime, s.parsed)
	case pg.ObjectType_OBJECT_COLUMN:
		s.renameColumn(t, rename.Subname, rename.Newname)
		return nil
	}
	if move == nil {
		s.renameTable(t, schema.Name{Schema: t.name.Schema, Table: rename.Newname})
		return nil
	}
	if err := s.catalog.checkArrival(ctx, t, move.Newschema, false); err != nil {
		return err
	}
	s.renameTable(t, schema.Name{Schema: move.Newschema, Table: t.name.Table})
	return nil
}

func (s *statement) renameTable(t *table, to schema.Name) {
	it := s.add(inStream, t)
	for n := range t.replicas {
		it.on[n] = ddl{sql: s.parsed.SQL}
	}
	t.name = to
	s.catalog.addTable(t)
}

func (s *statement) renameColumn(t *table, from, to string) {
	it := s.add(inStream, t)
	for n, r := range t.replicas {
		if r.shape.column(from) != nil {
			it.on[n] = ddl{sql: s.parsed.SQL}
		}
	}
	t.renameColumn(from, to)
}

// renameOtherRelation takes an index, a view or a sequence.
func (s *statement) renameOtherRelation(ctx context.Context, relation *pg.RangeVar) error {
	t, _, err := s.catalog.tableOfIndex(ctx, relation)
	if err != nil {
		return err
	}
	if err := checkSlonyKey(t, relation.Relname); err != nil {
		return err
	}
	return s.forwardRename(ctx)
}

// forwardRename forwards the statement, and records the new name on the subscribers that get it.
func (s *statement) forwardRename(ctx context.Context, named ...object) error {
	if err := s.forward(ctx, anyTime, s.parsed, named...); err != nil {
		return err
	}
	for n := range s.lastItem().on {
		s.catalog.addObject(n, s.parsed.Node.GetRenameStmt().GetNewname())
	}
	return nil
}
