package subscribers

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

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

// lookup is SQL for the oid of an object whose quoted name is a parameter.
func (k kind) lookup(parameter string) string {
	var nameColumn string
	switch k {
	case aRelation:
		return "to_regclass(" + parameter + ")::oid"
	case aType:
		return "to_regtype(" + parameter + ")::oid"
	case aSchema:
		return "to_regnamespace(" + parameter + ")::oid"
	case aRole:
		return "to_regrole(" + parameter + ")::oid"
	case aFunction:
		nameColumn = "proname"
	case aConstraint:
		nameColumn = "conname"
	case anExtension:
		nameColumn = "extname"
	}
	return fmt.Sprintf("(SELECT min(oid) FROM %s, parse_ident(%s) parts WHERE %s = parts[cardinality(parts)])", k, parameter, nameColumn)
}

// object is something that a statement names. It has no kind if instep passes no change of such objects on to subscribers.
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
	case pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_TABCONSTRAINT,
		pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY, pg.ObjectType_OBJECT_RULE:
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

// grantedObjects returns what a GRANT or a REVOKE names, other than relations.
func grantedObjects(grant *pg.GrantStmt) (objects []object) {
	for _, granted := range grant.Objects {
		if grant.Targtype == pg.GrantTargetType_ACL_TARGET_ALL_IN_SCHEMA {
			objects = append(objects, objectOf(pg.ObjectType_OBJECT_SCHEMA, granted))
		} else if granted.GetRangeVar() == nil {
			objects = append(objects, objectOf(grant.Objtype, granted))
		}
	}
	return objects
}

// createdBy returns what a statement creates, and a form of it that a subscriber which has that can run.
func createdBy(st syntax.Statement) (created object, repeatable *pg.Node) {
	repeatable = st.Clone().Node
	switch n := repeatable.Node.(type) {
	case *pg.Node_IndexStmt:
		n.IndexStmt.IfNotExists = n.IndexStmt.Idxname != ""
		created = object{aRelation, &pg.RangeVar{Relname: cmp.Or(n.IndexStmt.Idxname, "?")}}
	case *pg.Node_ViewStmt:
		n.ViewStmt.Replace = true
		created = object{aRelation, n.ViewStmt.View}
	case *pg.Node_CreateSeqStmt:
		n.CreateSeqStmt.IfNotExists = true
		created = object{aRelation, n.CreateSeqStmt.Sequence}
	case *pg.Node_CreateSchemaStmt:
		n.CreateSchemaStmt.IfNotExists = len(n.CreateSchemaStmt.SchemaElts) == 0
		created = object{aSchema, &pg.RangeVar{Relname: cmp.Or(n.CreateSchemaStmt.Schemaname, "?")}}
	case *pg.Node_CreateExtensionStmt:
		n.CreateExtensionStmt.IfNotExists = true
	case *pg.Node_CreateFunctionStmt:
		n.CreateFunctionStmt.Replace = true
		created = object{aFunction, syntax.RelationOf(n.CreateFunctionStmt.Funcname)}
	case *pg.Node_CreateEnumStmt:
		created = object{aType, syntax.RelationOf(n.CreateEnumStmt.TypeName)}
	case *pg.Node_CreateDomainStmt:
		created = object{aType, syntax.RelationOf(n.CreateDomainStmt.Domainname)}
	case *pg.Node_CreateRangeStmt:
		created = object{aType, syntax.RelationOf(n.CreateRangeStmt.TypeName)}
	case *pg.Node_CompositeTypeStmt:
		created = object{aType, n.CompositeTypeStmt.Typevar}
	}
	return created, repeatable
}
