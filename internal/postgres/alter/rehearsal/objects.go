package rehearsal

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// ObjectKind says what a statement does to an object, and so how slow work that needs it can be prepared.
type ObjectKind int

// The kinds.
const (
	// NewType and NewFunction can be made ahead, out of sight.
	NewType ObjectKind = iota + 1
	NewFunction
	// RenamedType is a type that gets another name. One that is dropped gets a name that nothing uses.
	RenamedType
	NewSchema
	NewExtension
	// AlteredSequence will give other values once the script has committed.
	AlteredSequence
	// Unprepared and UnpreparedFunction are as the script needs them only once it has committed.
	Unprepared
	UnpreparedFunction
)

// Object is a type, a function or the like that a statement defines.
type Object struct {
	Kind ObjectKind
	Name *pg.RangeVar
	// NewName is that of a RenamedType.
	NewName string
	// SQL is the statement that the rehearsal has run for it, if any.
	SQL string
	// Extensions are the quoted names of all that a NewExtension makes.
	Extensions []string
}

// UsedBy reports whether some SQL may need the object, or its name.
func (o Object) UsedBy(sql string) bool {
	if o.Kind == NewFunction || o.Kind == UnpreparedFunction {
		return syntax.MentionsCall(sql, o.Name.Relname)
	}
	return syntax.Mentions(sql, o.Name.Relname) || syntax.Mentions(sql, o.NewName)
}

// attempt runs a statement that locks no table, or else skips it. It reports whether it has run.
func (r *Rehearsal) attempt(ctx context.Context, sql string) bool {
	failure := r.Clones.try(ctx, sql+"\n; "+session.SilenceLimitSQL(r.idleLimit))
	if failure != nil {
		r.Skip()
		r.script.failure = failure
	}
	return failure == nil
}

// defineObject repeats a statement about anything but a table, if it locks none.
func (r *Rehearsal) defineObject(ctx context.Context, st syntax.Statement, target *Target) error {
	if err := r.noteRedefined(ctx, st); err != nil {
		return err
	}
	objects, err := objectsOf(st)
	if err != nil {
		return err
	}
	if objects == nil {
		r.Skip()
	}
	for _, o := range objects {
		exists, err := r.isThereAlready(ctx, o)
		if err != nil {
			return err
		}
		switch {
		case exists:
			continue
		case o.Kind == NewExtension:
			o.Extensions, err = r.createExtension(ctx, o.SQL)
			if err != nil {
				return err
			}
			if len(o.Extensions) == 0 {
				continue
			}
		case o.SQL == "":
			r.Skip()
		case r.attempt(ctx, o.SQL):
		case o.Kind == NewFunction:
			o.Kind = UnpreparedFunction
		case o.Kind == NewType:
			o.Kind = Unprepared
		default:
			continue
		}
		target.Objects = append(target.Objects, o)
	}
	return nil
}

func (r *Rehearsal) createExtension(ctx context.Context, sql string) (made []string, err error) {
	const listSQL = "SELECT quote_ident(extname) FROM pg_catalog.pg_extension"
	before, err := postgres.Texts(ctx, r.Conn, listSQL)
	if err != nil {
		return nil, err
	}
	r.attempt(ctx, sql)
	after, err := postgres.Texts(ctx, r.Conn, listSQL)
	return slices.DeleteFunc(after, func(name string) bool { return slices.Contains(before, name) }), err
}

// isThereAlready reports whether a statement with IF NOT EXISTS does nothing.
func (r *Rehearsal) isThereAlready(ctx context.Context, o Object) (bool, error) {
	switch o.Kind {
	case NewExtension:
		return postgres.Holds(ctx, r.Conn, "SELECT true FROM pg_catalog.pg_extension WHERE extname = $1", o.Name.Relname)
	case NewSchema:
		return postgres.Holds(ctx, r.Conn, "SELECT true FROM pg_catalog.pg_namespace WHERE nspname = $1", o.Name.Relname)
	}
	return false, nil
}

func objectsOf(st syntax.Statement) ([]Object, error) {
	n := st.Node
	one := func(kind ObjectKind, name *pg.RangeVar, sql string) ([]Object, error) {
		return []Object{{Kind: kind, Name: name, SQL: sql}}, nil
	}
	rename := n.GetRenameStmt()
	switch {
	case n.GetCreateEnumStmt() != nil:
		return one(NewType, syntax.RelationOf(n.GetCreateEnumStmt().TypeName), st.SQL)
	case n.GetCreateDomainStmt() != nil:
		return one(NewType, syntax.RelationOf(n.GetCreateDomainStmt().Domainname), st.SQL)
	case n.GetCompositeTypeStmt() != nil:
		return one(NewType, n.GetCompositeTypeStmt().Typevar, st.SQL)
	case n.GetCreateFunctionStmt() != nil:
		create := st.Clone().Node
		create.GetCreateFunctionStmt().Replace = false // one that exists stays as it is, since the application may be using it
		sql, err := syntax.Deparse(create)
		return []Object{{Kind: NewFunction, Name: syntax.RelationOf(n.GetCreateFunctionStmt().Funcname), SQL: postgres.WithoutCheckOfBodies(sql)}}, err
	case n.GetCreateSchemaStmt() != nil && len(n.GetCreateSchemaStmt().SchemaElts) == 0:
		return one(NewSchema, &pg.RangeVar{Relname: n.GetCreateSchemaStmt().Schemaname}, st.SQL)
	case n.GetCreateExtensionStmt() != nil:
		return one(NewExtension, &pg.RangeVar{Relname: n.GetCreateExtensionStmt().Extname}, st.SQL)
	case n.GetCreateSeqStmt() != nil:
		return one(Unprepared, n.GetCreateSeqStmt().Sequence, "CREATE SEQUENCE "+syntax.Written(n.GetCreateSeqStmt().Sequence))
	case n.GetDefineStmt().GetKind() == pg.ObjectType_OBJECT_COLLATION:
		return one(Unprepared, syntax.RelationOf(n.GetDefineStmt().Defnames), st.SQL)
	case n.GetCreateRangeStmt() != nil:
		return one(Unprepared, syntax.RelationOf(n.GetCreateRangeStmt().TypeName), st.SQL)
	case n.GetAlterEnumStmt().GetOldVal() != "":
		return one(Unprepared, syntax.RelationOf(n.GetAlterEnumStmt().TypeName), "")
	case n.GetAlterDomainStmt() != nil:
		return one(Unprepared, syntax.RelationOf(n.GetAlterDomainStmt().TypeName), "")
	case n.GetAlterTableStmt() != nil: // of a composite type
		return one(Unprepared, n.GetAlterTableStmt().Relation, "")
	case rename.GetRenameType() == pg.ObjectType_OBJECT_ATTRIBUTE:
		return one(Unprepared, rename.Relation, "")
	case isType(rename.GetRenameType()):
		return []Object{renamedType(syntax.RelationOf(rename.Object.GetList().GetItems()), rename.Newname)}, nil
	case isType(n.GetDropStmt().GetRemoveType()):
		return droppedTypes(n.GetDropStmt()), nil
	}
	return nil, nil
}

func isType(kind pg.ObjectType) bool {
	return kind == pg.ObjectType_OBJECT_TYPE || kind == pg.ObjectType_OBJECT_DOMAIN
}

func renamedType(name *pg.RangeVar, to string) Object {
	return Object{Kind: RenamedType, Name: name, NewName: to, SQL: "ALTER TYPE " + syntax.Written(name) + " RENAME TO " + postgres.Ident(to)}
}

// droppedTypes only frees their names, since the live tables still use them. What CASCADE takes along cannot be followed.
func droppedTypes(drop *pg.DropStmt) (objects []Object) {
	for _, object := range drop.Objects {
		o := renamedType(syntax.RelationOf(object.GetTypeName().GetNames()), "instep_dropped_"+strings.ToLower(rand.Text()))
		if drop.Behavior == pg.DropBehavior_DROP_CASCADE {
			o.Kind = Unprepared
		}
		objects = append(objects, o)
	}
	return objects
}

// noteRedefined notes the live views, rules, policies and functions that a statement replaces or drops.
func (r *Rehearsal) noteRedefined(ctx context.Context, st syntax.Statement) error {
	n := st.Node
	names := []string{}
	if n.GetViewStmt().GetReplace() {
		names = append(names, n.GetViewStmt().View.Relname)
	}
	if n.GetCreateFunctionStmt().GetReplace() {
		names = append(names, syntax.RelationOf(n.GetCreateFunctionStmt().Funcname).Relname)
	}
	if n.GetAlterPolicyStmt() != nil {
		names = append(names, n.GetAlterPolicyStmt().PolicyName)
	}
	kind := n.GetDropStmt().GetRemoveType()
	for _, object := range n.GetDropStmt().GetObjects() {
		if function := object.GetObjectWithArgs(); function != nil || kind == pg.ObjectType_OBJECT_RULE || kind == pg.ObjectType_OBJECT_POLICY {
			names = append(names, cmp.Or(syntax.RelationOf(function.GetObjname()).Relname, syntax.RelationOf(object.GetList().GetItems()).Relname))
		}
	}
	if len(names) == 0 {
		return nil
	}
	var oids []uint32
	err := r.Conn.QueryRow(ctx, `SELECT ARRAY(SELECT oid FROM pg_catalog.pg_class WHERE relkind = 'v' AND relname = ANY ($1::name[])
		UNION SELECT oid FROM pg_catalog.pg_proc WHERE proname = ANY ($1) UNION SELECT oid FROM pg_catalog.pg_rewrite WHERE rulename = ANY ($1)
		UNION SELECT oid FROM pg_catalog.pg_policy WHERE polname = ANY ($1))`,
		names).Scan(&oids)
	r.script.redefined = slices.Concat(r.script.redefined, oids)
	if n.GetDropStmt() != nil {
		r.Clones.made.dropped = append(r.Clones.made.dropped, oids...)
	}
	return postgres.Explained(err)
}
