package subscribers

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// kind is the catalog of an object.
type kind string

const (
	aRelation   kind = "pg_catalog.pg_class"
	aType       kind = "pg_catalog.pg_type"
	aSchema     kind = "pg_catalog.pg_namespace"
	aFunction   kind = "pg_catalog.pg_proc"
	aConstraint kind = "pg_catalog.pg_constraint"
	anExtension kind = "pg_catalog.pg_extension"
	aRole       kind = "pg_catalog.pg_roles"
)

// lookup is the oid of an object whose quoted name is a parameter.
func (k kind) lookup(parameter string) string {
	byName := func(column string) string {
		return "(SELECT min(oid) FROM " + string(k) + ", parse_ident(" + parameter + ") parts WHERE " + column + " = parts[cardinality(parts)])"
	}
	return map[kind]string{
		aRelation: "to_regclass(" + parameter + ")::oid", aType: "to_regtype(" + parameter + ")::oid", aSchema: "to_regnamespace(" + parameter + ")::oid",
		aRole: "to_regrole(" + parameter + ")::oid", aFunction: byName("proname"), aConstraint: byName("conname"), anExtension: byName("extname"),
	}[k]
}

// object is something that a statement names. It has no kind if subscribers are not told of its like.
type object struct {
	kind kind
	name *pg.RangeVar
}

// objectOf reads the object of a DROP, COMMENT, GRANT or RENAME. For a part of a table it gives the table.
func objectOf(t pg.ObjectType, n *pg.Node) object {
	words := slices.Concat(n.GetList().GetItems(), n.GetTypeName().GetNames(), n.GetObjectWithArgs().GetObjname())
	if n.GetString_() != nil {
		words = []*pg.Node{n}
	}
	switch t {
	case pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_INDEX, pg.ObjectType_OBJECT_SEQUENCE:
		return object{aRelation, syntax.RelationOf(words)}
	case pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_TABCONSTRAINT, pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY, pg.ObjectType_OBJECT_RULE:
		return object{aRelation, syntax.RelationOf(words[:max(len(words)-1, 0)])}
	case pg.ObjectType_OBJECT_TYPE, pg.ObjectType_OBJECT_DOMAIN:
		return object{aType, syntax.RelationOf(words)}
	case pg.ObjectType_OBJECT_FUNCTION, pg.ObjectType_OBJECT_PROCEDURE, pg.ObjectType_OBJECT_ROUTINE:
		return object{aFunction, syntax.RelationOf(words)}
	case pg.ObjectType_OBJECT_SCHEMA:
		return object{aSchema, syntax.RelationOf(words)}
	case pg.ObjectType_OBJECT_EXTENSION:
		return object{anExtension, syntax.RelationOf(words)}
	}
	return object{}
}

// needs are what a subscriber must have to run a statement or a clause.
type needs struct {
	tables  []*table // it must get their rows
	objects []object
	columns []string // of those tables
}

func (o *Orderer) needsOf(ctx context.Context, tree proto.Message, named ...object) (needs, error) {
	var n needs
	made, _ := making(o.current)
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
			t, err = o.find(ctx, what.name)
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
	if o.current.Node.GetCommentStmt().GetObjtype() == pg.ObjectType_OBJECT_COLUMN {
		n.columns = append(n.columns, syntax.RelationOf(o.current.Node.GetCommentStmt().Object.GetList().GetItems()).Relname)
	}
	return n, nil
}

func (o *Orderer) meets(ctx context.Context, n *Node, needs needs) (bool, error) {
	for _, t := range needs.tables {
		r := t.replicas[n]
		if r == nil {
			return false, nil
		}
		if i := slices.IndexFunc(needs.columns, func(name string) bool { return t.column(name) != nil && r.column(name) == nil }); i >= 0 {
			o.note("%s is left out of this, since it has no column %s", n.Name, needs.columns[i])
			return false, nil
		}
	}
	for _, what := range needs.objects {
		if has, err := o.has(ctx, n, what); err != nil || !has {
			if what.kind != "" && o.current.Node.GetDropStmt() == nil {
				o.note("%s is left out of this, since it has no %s", n.Name, syntax.Written(what.name))
			}
			return false, err
		}
	}
	return len(n.In) > 0, nil
}

// has reports whether a subscriber has an object, or gets it from the script.
func (o *Orderer) has(ctx context.Context, n *Node, what object) (has bool, err error) {
	if what.kind == "" || slices.Contains(o.made[n], what.name.Relname) {
		return what.kind != "", nil
	}
	names := []string{syntax.Written(what.name)}
	if what.name.Schemaname == "" && (what.kind == aRelation || what.kind == aType) {
		names, err = postgres.Texts(ctx, o.stage, "SELECT format('%I.%I', unnest(current_schemas(false)), $1::text)", what.name.Relname)
		if err != nil {
			return false, err
		}
	}
	return postgres.Holds(ctx, n.Pool, "SELECT bool_or("+what.kind.lookup("name")+" IS NOT NULL) FROM unnest($1::text[]) name", names)
}
