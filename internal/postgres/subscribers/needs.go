package subscribers

import (
	"cmp"
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// needs are what a subscriber must have to run a statement or a clause.
type needs struct {
	tables  []*table // it must get their rows
	objects []object
	columns []string // of those tables
}

// needsOf returns what a part of the statement needs, together with some objects that it names.
func (s *statement) needsOf(ctx context.Context, tree proto.Message, named ...object) (needs, error) {
	var n needs
	made, _ := createdBy(s.parsed)
	for _, relation := range syntax.Find[*pg.RangeVar](tree) {
		if !proto.Equal(relation, made.name) {
			named = append(named, object{aRelation, relation})
		}
	}
	for _, role := range syntax.Find[*pg.RoleSpec](tree) {
		if role.Rolename != "" {
			named = append(named, object{aRole, &pg.RangeVar{Relname: role.Rolename}})
		}
	}
	for _, trigger := range syntax.Find[*pg.CreateTrigStmt](tree) {
		named = append(named, object{aFunction, syntax.RelationOf(trigger.Funcname)})
	}
	common := syntax.Find[*pg.CommonTableExpr](tree)
	for _, what := range named {
		var t *table
		if what.kind == aRelation {
			var err error
			t, err = s.catalog.find(ctx, what.name)
			if err != nil {
				return n, err
			}
		}
		if t != nil {
			n.tables = append(n.tables, t)
		} else if !slices.ContainsFunc(common, func(c *pg.CommonTableExpr) bool { return c.Ctename == what.name.GetRelname() }) {
			n.objects = append(n.objects, what)
		}
	}
	n.columns = syntax.Columns(tree)
	if s.parsed.Node.GetCommentStmt().GetObjtype() == pg.ObjectType_OBJECT_COLUMN {
		n.columns = append(n.columns, syntax.RelationOf(s.parsed.Node.GetCommentStmt().Object.GetList().GetItems()).Relname)
	}
	return n, nil
}

// meets reports whether a subscriber has all that is needed. If not, it may leave a note.
func (s *statement) meets(ctx context.Context, n *topology.Node, needs needs) (bool, error) {
	for _, t := range needs.tables {
		r := t.replicas[n]
		if r == nil {
			return false, nil
		}
		for _, name := range needs.columns {
			if t.source.column(name) != nil && r.shape.column(name) == nil {
				s.note("%s is left out of this, since it has no column %s", n.Name, name)
				return false, nil
			}
		}
	}
	for _, what := range needs.objects {
		has, err := s.catalog.has(ctx, n, what)
		if err != nil {
			return false, err
		}
		if !has {
			if what.kind != "" && s.parsed.Node.GetDropStmt() == nil {
				s.note("%s is left out of this, since it has no %s", n.Name, syntax.Written(what.name))
			}
			return false, nil
		}
	}
	return len(n.In) > 0, nil
}

// dropPartialForeignKeys leaves in a definition only the foreign keys to tables that the subscriber gets whole.
func (s *statement) dropPartialForeignKeys(ctx context.Context, n *topology.Node, tree *pg.Node) (err error) {
	syntax.DropForeignKeys(tree, func(name *pg.RangeVar) bool {
		parent, findErr := s.catalog.find(ctx, name)
		err = cmp.Or(err, findErr)
		if parent != nil && (parent.replicas[n] == nil || parent.replicas[n].delivery.Partial) {
			s.note("%s does not get the foreign key to %s, since it does not get all of that table", n.Name, parent.name)
			return true
		}
		return false
	})
	return err
}
