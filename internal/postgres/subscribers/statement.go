package subscribers

import (
	"cmp"
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// classify turns a statement into items. One that has none concerns only the source.
func (o *Orderer) classify(ctx context.Context, st syntax.Statement) error {
	n := st.Node
	switch {
	case st.Created() != nil:
		return o.createTable(ctx, st)
	case st.Kind() == syntax.Data || n.GetTruncateStmt() != nil:
		o.writes = append(o.writes, o.place)
		return nil
	case len(st.Commands()) > 0:
		return o.alterTable(ctx, st)
	case st.Renames():
		return o.rename(ctx, st)
	case n.GetDropStmt() != nil:
		return o.drop(ctx, st)
	case n.GetAlterPublicationStmt() != nil:
		return o.alterPublication(ctx, n.GetAlterPublicationStmt())
	case n.GetAlterEnumStmt() != nil:
		return o.alterEnum(ctx, st)
	case n.GetAlterDomainStmt() != nil:
		return o.alterType(ctx, at, st.SQL, syntax.RelationOf(n.GetAlterDomainStmt().TypeName))
	case n.GetAlterTableStmt().GetObjtype() == pg.ObjectType_OBJECT_TYPE:
		return o.alterType(ctx, at, st.SQL, n.GetAlterTableStmt().Relation)
	case n.GetIndexStmt().GetUnique():
		return o.forward(ctx, after, st)
	case n.GetCreateFunctionStmt().GetReplace():
		return o.alterFunction(ctx, st, syntax.RelationOf(n.GetCreateFunctionStmt().Funcname))
	case n.GetCreateExtensionStmt() != nil: // it may make tables, and fill them
		return o.forward(ctx, before, st)
	case n.GetCommentStmt() != nil:
		return o.forward(ctx, whenever, st, objectOf(n.GetCommentStmt().Objtype, n.GetCommentStmt().Object))
	case n.GetAlterOwnerStmt() != nil:
		return o.forward(ctx, whenever, st, objectOf(n.GetAlterOwnerStmt().ObjectType, n.GetAlterOwnerStmt().Object))
	case n.GetAlterFunctionStmt() != nil:
		return o.forward(ctx, whenever, st, object{aFunction, syntax.RelationOf(n.GetAlterFunctionStmt().Func.Objname)})
	case n.GetGrantStmt() != nil:
		var objects []object
		for _, granted := range n.GetGrantStmt().Objects {
			if n.GetGrantStmt().Targtype == pg.GrantTargetType_ACL_TARGET_ALL_IN_SCHEMA {
				objects = append(objects, objectOf(pg.ObjectType_OBJECT_SCHEMA, granted))
			} else if granted.GetRangeVar() == nil {
				objects = append(objects, objectOf(n.GetGrantStmt().Objtype, granted))
			}
		}
		return o.forward(ctx, whenever, st, objects...)
	}
	switch n.Node.(type) {
	case *pg.Node_IndexStmt, *pg.Node_ViewStmt, *pg.Node_CreateTrigStmt, *pg.Node_CreatePolicyStmt, *pg.Node_AlterPolicyStmt, *pg.Node_RuleStmt, *pg.Node_CreateStatsStmt,
		*pg.Node_CreateSeqStmt, *pg.Node_AlterSeqStmt, *pg.Node_AlterTableStmt, *pg.Node_CreateSchemaStmt, *pg.Node_CreateFunctionStmt,
		*pg.Node_CreateEnumStmt, *pg.Node_CreateDomainStmt, *pg.Node_CompositeTypeStmt, *pg.Node_CreateRangeStmt, *pg.Node_DefineStmt:
		return o.forward(ctx, whenever, st)
	}
	return nil
}

// forward sends a statement to each subscriber that has all that it names.
func (o *Orderer) forward(ctx context.Context, c class, st syntax.Statement, objects ...object) error {
	needs, err := o.needsOf(ctx, st.Node, objects...)
	if err != nil {
		return err
	}
	made, repeatable := making(st)
	sql, err := syntax.Deparse(repeatable)
	if err != nil {
		return err
	}
	it := o.add(c, needs.tables...)
	it.tolerable = !slices.ContainsFunc(needs.tables, func(t *table) bool { return !t.fresh }) || c == whenever
	for _, n := range o.fleet.Subscribers {
		if met, err := o.meets(ctx, n, needs); err != nil {
			return err
		} else if !met {
			continue
		}
		p := piece{sql: sql}
		if made.name != nil {
			if had, err := o.has(ctx, n, made); err != nil {
				return err
			} else if !had && made.kind == aType {
				p.undo = &Undo{"DROP TYPE IF EXISTS " + syntax.Written(made.name), "true"}
			}
			o.made[n] = append(o.made[n], made.name.Relname)
		}
		it.on[n] = p
	}
	return nil
}

// making returns what a statement creates, and a form of it that a subscriber which has that can run.
func making(st syntax.Statement) (made object, repeatable *pg.Node) {
	repeatable = st.Clone().Node
	switch n := repeatable.Node.(type) {
	case *pg.Node_IndexStmt:
		n.IndexStmt.IfNotExists, made = n.IndexStmt.Idxname != "", object{aRelation, &pg.RangeVar{Relname: cmp.Or(n.IndexStmt.Idxname, "?")}}
	case *pg.Node_ViewStmt:
		n.ViewStmt.Replace, made = true, object{aRelation, n.ViewStmt.View}
	case *pg.Node_CreateSeqStmt:
		n.CreateSeqStmt.IfNotExists, made = true, object{aRelation, n.CreateSeqStmt.Sequence}
	case *pg.Node_CreateSchemaStmt:
		n.CreateSchemaStmt.IfNotExists, made = len(n.CreateSchemaStmt.SchemaElts) == 0, object{aSchema, &pg.RangeVar{Relname: cmp.Or(n.CreateSchemaStmt.Schemaname, "?")}}
	case *pg.Node_CreateExtensionStmt:
		n.CreateExtensionStmt.IfNotExists = true
	case *pg.Node_CreateFunctionStmt:
		n.CreateFunctionStmt.Replace, made = true, object{aFunction, syntax.RelationOf(n.CreateFunctionStmt.Funcname)}
	case *pg.Node_CreateEnumStmt:
		made = object{aType, syntax.RelationOf(n.CreateEnumStmt.TypeName)}
	case *pg.Node_CreateDomainStmt:
		made = object{aType, syntax.RelationOf(n.CreateDomainStmt.Domainname)}
	case *pg.Node_CreateRangeStmt:
		made = object{aType, syntax.RelationOf(n.CreateRangeStmt.TypeName)}
	case *pg.Node_CompositeTypeStmt:
		made = object{aType, n.CompositeTypeStmt.Typevar}
	}
	return made, repeatable
}

func (o *Orderer) alterEnum(ctx context.Context, st syntax.Statement) error {
	node := st.Clone().Node
	enum := node.GetAlterEnumStmt()
	if enum.OldVal != "" {
		return o.alterType(ctx, at, st.SQL, syntax.RelationOf(enum.TypeName))
	}
	enum.SkipIfNewValExists = true
	sql, err := syntax.Deparse(node)
	if err != nil {
		return err
	}
	return o.alterType(ctx, before, sql, syntax.RelationOf(enum.TypeName))
}

func (o *Orderer) alterType(ctx context.Context, c class, sql string, name *pg.RangeVar) error {
	return o.alterContainer(ctx, c, sql, object{aType, name})
}

// alterContainer takes a change to a type, a schema or an extension, which bears on the tables that depend on it.
func (o *Orderer) alterContainer(ctx context.Context, c class, sql string, container object) error {
	names, err := postgres.Rows[schema.Name](ctx, o.stage, `WITH RECURSIVE reach (class, object) AS (
		  SELECT $1::text::regclass::oid, `+container.kind.lookup("$2")+`
		  UNION SELECT classid, objid FROM reach JOIN pg_catalog.pg_depend ON (refclassid, refobjid) = (class, object) WHERE class <> 'pg_catalog.pg_class'::regclass OR deptype = 'i')
		SELECT nspname::text, relname::text FROM reach JOIN pg_catalog.pg_class c ON class = 'pg_catalog.pg_class'::regclass AND c.oid = object
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND NOT starts_with(nspname, $3) ORDER BY 1, 2`,
		string(container.kind), syntax.Written(container.name), postgres.WorkPrefix)
	if err != nil {
		return postgres.Explained(err)
	}
	tables, err := o.replicated(ctx, names)
	if err != nil {
		return err
	}
	if tables == nil && c == at {
		c = whenever
	}
	it := o.add(c, tables...)
	cascades := o.current.Node.GetDropStmt().GetBehavior() == pg.DropBehavior_DROP_CASCADE
	for _, n := range o.fleet.Subscribers {
		has, err := o.has(ctx, n, container)
		if err != nil {
			return err
		}
		if has && (!cascades || slices.ContainsFunc(tables, func(t *table) bool { return t.replicas[n] != nil })) {
			it.on[n] = piece{sql: sql}
		}
	}
	if c == at && !cascades {
		o.fence(tables)
	}
	return nil
}

// replicated returns those of some tables that have a replica.
func (o *Orderer) replicated(ctx context.Context, names []schema.Name) (tables []*table, err error) {
	for _, name := range names {
		t, err := o.load(ctx, name)
		if err != nil {
			return nil, err
		}
		if len(t.replicas) > 0 || t.exposure != "" {
			tables = append(tables, t)
		}
	}
	return tables, nil
}

// fence is for a statement that changes what the rows of some tables mean and does not lock them. A
// row of the old meaning could otherwise commit after the signal.
func (o *Orderer) fence(tables []*table) {
	for _, t := range tables {
		if !t.dropped && !t.fresh && o.tables[t.Name] == t { // a table that was renamed is locked by that
			o.order.Opening = append(o.order.Opening, "LOCK TABLE "+ident(t.Name)+" IN SHARE MODE")
		}
	}
}

// alterFunction takes the replacement or the drop of a function. That changes which rows a check
// accepts, and what a generated column holds, if they call it.
func (o *Orderer) alterFunction(ctx context.Context, st syntax.Statement, name *pg.RangeVar, named ...object) error {
	names, err := postgres.Rows[schema.Name](ctx, o.stage, `WITH caller AS (
		  SELECT classid, objid FROM pg_catalog.pg_proc f JOIN pg_catalog.pg_depend ON (refclassid, refobjid) = (f.tableoid, f.oid) WHERE proname = $1)
		SELECT nspname::text, relname::text FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p') AND NOT starts_with(nspname, $2) AND c.oid IN (
		  SELECT coalesce(attrelid, conrelid) FROM caller JOIN pg_catalog.pg_constraint k ON (classid, objid) = (k.tableoid, k.oid)
		    LEFT JOIN pg_catalog.pg_attribute ON atttypid = contypid AND contypid <> 0
		  UNION SELECT adrelid FROM caller JOIN pg_catalog.pg_attrdef d ON (classid, objid) = (d.tableoid, d.oid)
		    JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (adrelid, adnum) AND attgenerated <> '') ORDER BY 1, 2`, name.Relname, postgres.WorkPrefix)
	if err != nil {
		return postgres.Explained(err)
	}
	tables, err := o.replicated(ctx, names)
	if err == nil {
		err = o.forward(ctx, whenever, st, named...)
	}
	if err != nil || len(tables) == 0 {
		return err
	}
	it := o.items[len(o.items)-1]
	it.class, it.tables, it.tolerable = at, append(it.tables, tables...), false
	o.fence(tables)
	return nil
}

// rename takes RENAME and SET SCHEMA, of anything.
func (o *Orderer) rename(ctx context.Context, st syntax.Statement) error {
	rename, move := st.Node.GetRenameStmt(), st.Node.GetAlterObjectSchemaStmt()
	kind, relation := cmp.Or(rename.GetRenameType(), move.GetObjectType()), cmp.Or(rename.GetRelation(), move.GetRelation())
	switch {
	case kind == pg.ObjectType_OBJECT_SCHEMA:
		return o.alterContainer(ctx, at, st.SQL, object{aSchema, &pg.RangeVar{Relname: rename.Subname}})
	case relation == nil:
		return o.forwardRename(ctx, st, objectOf(kind, cmp.Or(rename.GetObject(), move.GetObject())))
	case kind == pg.ObjectType_OBJECT_ATTRIBUTE:
		return o.alterType(ctx, whenever, st.SQL, relation)
	}
	t, err := o.find(ctx, relation)
	switch {
	case err != nil:
		return err
	case t == nil:
		if index, err := o.indexOf(ctx, relation); err != nil {
			return err
		} else if err := checkSlonyKey(index.table, relation.Relname); err != nil {
			return err
		}
		return o.forwardRename(ctx, st)
	case kind == pg.ObjectType_OBJECT_TABCONSTRAINT:
		return cmp.Or(checkSlonyKey(t, rename.Subname), o.forward(ctx, whenever, st, object{aConstraint, &pg.RangeVar{Relname: rename.Subname}}))
	case kind == pg.ObjectType_OBJECT_TRIGGER || kind == pg.ObjectType_OBJECT_POLICY || kind == pg.ObjectType_OBJECT_RULE:
		return o.forward(ctx, whenever, st)
	}
	if move != nil {
		if err := o.checkArrival(ctx, t, move.Newschema, false); err != nil {
			return err
		}
	}
	it := o.add(at, t)
	for n, r := range t.replicas {
		if kind != pg.ObjectType_OBJECT_COLUMN || r.column(rename.Subname) != nil {
			it.on[n] = piece{sql: st.SQL}
		}
	}
	if kind != pg.ObjectType_OBJECT_COLUMN {
		t.Schema, t.Table, o.named = cmp.Or(move.GetNewschema(), t.Schema), cmp.Or(rename.GetNewname(), t.Table), append(o.named, t)
		return nil
	}
	for _, s := range t.shapes() {
		if c := s.column(rename.Subname); c != nil {
			c.Name = rename.Newname
		}
		if i := slices.Index(s.Key, rename.Subname); i >= 0 {
			s.Key[i] = rename.Newname
		}
	}
	return nil
}

func (o *Orderer) forwardRename(ctx context.Context, st syntax.Statement, objects ...object) error {
	if err := o.forward(ctx, whenever, st, objects...); err != nil {
		return err
	}
	for n := range o.items[len(o.items)-1].on {
		o.made[n] = append(o.made[n], st.Node.GetRenameStmt().GetNewname())
	}
	return nil
}
