package subscribers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// probed is what the source makes of a column's definition.
type probed struct {
	column
	known bool
	// value is what existing rows get, if it is the same for all and not NULL. Otherwise varies says
	// whether each gets one of its own.
	value  *string
	varies bool
	// computed says that its type is a domain whose default is not a constant.
	computed bool
}

// probe adds a column to an empty table. It cannot where the stage lacks something that the script has made.
func (o *Orderer) probe(ctx context.Context, definition *pg.ColumnDef) (p probed, err error) {
	table := postgres.WorkPrefix + o.order.ID + "_probe.t"
	add, err := syntax.Parse("ALTER TABLE " + table + " ADD c int")
	if err != nil {
		return p, err
	}
	definition = &pg.ColumnDef{Colname: "c", TypeName: definition.TypeName, Constraints: syntax.WithoutConstraints(definition.Constraints, func(c *pg.Constraint) bool {
		return c.Contype != pg.ConstrType_CONSTR_DEFAULT && c.Contype != pg.ConstrType_CONSTR_IDENTITY
	})}
	sql, err := add[0].Alter(adding(definition))
	if err == nil {
		err = postgres.ExecAll(ctx, o.stage, "SAVEPOINT probe; CREATE SCHEMA "+strings.TrimSuffix(table, ".t")+"; CREATE TABLE "+table+" ()")
	}
	if err != nil {
		return p, err
	}
	p.known = postgres.ExecAll(ctx, o.stage, sql, "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3") == nil
	if p.known {
		err = o.stage.QueryRow(ctx, `SELECT atttypid, atttypmod, CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END,
			  relfilenode <> c.oid AND (atthasdef OR attidentity <> ''), typtype = 'd',
			  coalesce(NOT starts_with(typdefaultbin::text, '{CONST'), false)
			FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attnum = 1 JOIN pg_catalog.pg_type t ON t.oid = atttypid
			WHERE c.oid = $1::text::regclass`, table).Scan(&p.Type, &p.Modifier, &p.value, &p.varies, &p.Bound, &p.computed)
	}
	return p, cmp.Or(err, postgres.ExecAll(ctx, o.stage, "ROLLBACK TO probe; RELEASE probe"))
}

func adding(definition *pg.ColumnDef) *pg.AlterTableCmd {
	return &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_AddColumn, Def: &pg.Node{Node: &pg.Node_ColumnDef{ColumnDef: definition}}}
}

// withDefault returns a column's definition with a constant for its default. Nil is NULL.
func withDefault(definition *pg.ColumnDef, value *string) *pg.ColumnDef {
	constant := &pg.A_Const{Isnull: value == nil}
	if value != nil {
		constant.Val = &pg.A_Const_Sval{Sval: &pg.String{Sval: *value}}
	}
	definition = proto.CloneOf(definition)
	definition.Constraints = append(syntax.WithoutConstraints(definition.Constraints, func(c *pg.Constraint) bool { return c.Contype == pg.ConstrType_CONSTR_DEFAULT }),
		&pg.Node{Node: &pg.Node_Constraint{Constraint: &pg.Constraint{Contype: pg.ConstrType_CONSTR_DEFAULT, RawExpr: &pg.Node{Node: &pg.Node_AConst{AConst: constant}}}}})
	return definition
}

func (o *Orderer) addColumn(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	definition := c.Def.GetColumnDef()
	if t.column(definition.Colname) != nil {
		return nil // IF NOT EXISTS, or the source refuses it
	}
	p, err := o.probe(ctx, definition)
	if err != nil {
		return err
	}
	expression := syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
	p.Name, p.NotNull = definition.Colname, syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_NOTNULL, pg.ConstrType_CONSTR_PRIMARY) != nil
	p.Bound = p.Bound || syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_CHECK, pg.ConstrType_CONSTR_UNIQUE, pg.ConstrType_CONSTR_PRIMARY) != nil
	t.Columns = append(t.Columns, p.column)
	restore := &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_ColumnDefault, Name: p.Name, Def: expression}
	switch {
	case t.fresh || syntax.IsConstant(expression) || expression == nil && !p.computed && !p.varies:
		return o.sendColumn(ctx, t, c, p.column)
	case p.varies || !p.known || expression == nil:
		return o.addVarying(ctx, t, c, p.column, restore)
	}
	// Every server gives the rows that it has one value, which is computed here.
	fixed := proto.CloneOf(c)
	fixed.Def = adding(withDefault(definition, p.value)).Def
	if err := cmp.Or(o.rewrite(c, fixed, restore), o.sendColumn(ctx, t, fixed, p.column)); err != nil {
		return err
	}
	o.note("the default of column %s is computed once, and the existing rows get that value on every server", p.Name)
	it, err := o.send(ctx, after, t, restore)
	it.tolerable = true
	return err
}

// rewrite replaces a clause of the source's statement, and then sets the default unless the statement does.
func (o *Orderer) rewrite(clause, with, then *pg.AlterTableCmd) (err error) {
	if o.clauses == nil {
		o.clauses = o.current.Commands()
	}
	o.clauses[slices.Index(o.clauses, clause)] = with
	if !slices.ContainsFunc(o.clauses, func(c *pg.AlterTableCmd) bool {
		return c.Subtype == then.Subtype && c.Name == then.Name && c.Def != nil
	}) {
		o.clauses = append(o.clauses, then)
	}
	o.order.Rewritten[o.place], err = o.current.Alter(o.clauses...)
	return err
}

// sendColumn adds a column on each subscriber that will get its values.
func (o *Orderer) sendColumn(ctx context.Context, t *table, c *pg.AlterTableCmd, added column) error {
	definition, class := c.Def.GetColumnDef(), before
	filled := syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_DEFAULT, pg.ConstrType_CONSTR_GENERATED) != nil
	generated := syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_GENERATED) != nil
	if generated && t.anyReplica(func(r *replica) bool { return r.Generated && !r.Listed }) {
		return fmt.Errorf("the publication of %s sends generated columns, and a subscriber stops at one that it generates too\n  add column %s there as a plain one, by hand", t.Name, added.Name)
	}
	// The rows that are on their way might not meet its constraints.
	if t.exact() || added.NotNull && !filled || syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_CHECK, pg.ConstrType_CONSTR_PRIMARY) != nil ||
		filled && syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_UNIQUE) != nil {
		class = at
	}
	if generated && !t.exact() { // it is never sent, and its expression may fail on a row that is on its way
		class = after
	}
	// The row that its default refers to may be on its way too.
	var foreignKeys []*pg.Constraint
	if filled && !t.fresh {
		foreignKeys = slices.DeleteFunc(tableConstraints(definition), func(c *pg.Constraint) bool { return c.Pktable == nil })
		c = proto.CloneOf(c)
		syntax.DropForeignKeys(c.Def, func(*pg.RangeVar) bool { return true })
	}
	it := o.add(class, t)
	it.subject, it.adds = added.Name, true
	for n, r := range t.replicas {
		if r.Listed {
			o.note("%s does not get column %s, since its publication lists the columns", n.Name, added.Name)
			continue
		}
		own := proto.CloneOf(c)
		if err := o.keepForeignKeys(ctx, n, own.Def); err != nil {
			return err
		}
		p := piece{clause: own}
		if r.column(added.Name) == nil {
			r.Columns = append(r.Columns, added)
			p.undo = &Undo{"ALTER TABLE " + ident(t.Name) + " DROP COLUMN " + postgres.Ident(added.Name), columnExists(t, added.Name)}
		}
		it.on[n] = p
	}
	for _, key := range foreignKeys {
		if err := o.addConstraint(ctx, t, constraining(key)); err != nil {
			return err
		}
	}
	return nil
}

func constraining(c *pg.Constraint) *pg.AlterTableCmd {
	return &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_AddConstraint, Def: &pg.Node{Node: &pg.Node_Constraint{Constraint: c}}}
}

// keepForeignKeys leaves in a definition only those to tables that the subscriber gets whole.
func (o *Orderer) keepForeignKeys(ctx context.Context, n *Node, tree *pg.Node) (err error) {
	syntax.DropForeignKeys(tree, func(name *pg.RangeVar) bool {
		parent, failure := o.find(ctx, name)
		err = cmp.Or(err, failure)
		if parent != nil && (parent.replicas[n] == nil || parent.replicas[n].Partial) {
			o.note("%s does not get the foreign key to %s, since it does not get all of that table", n.Name, parent.Name)
			return true
		}
		return false
	})
	return err
}

var serials = map[string]string{"smallserial": "int2", "serial2": "int2", "serial": "int4", "serial4": "int4", "bigserial": "int8", "serial8": "int8"}

// addVarying adds a column that has a value of its own in each row. A subscriber gets it bare, then
// the source's values, and then the rest of its definition.
func (o *Orderer) addVarying(ctx context.Context, t *table, c *pg.AlterTableCmd, added column, restore *pg.AlterTableCmd) error {
	definition := c.Def.GetColumnDef()
	bare := withDefault(definition, nil)
	bare.Constraints = bare.Constraints[len(bare.Constraints)-1:]
	name, identity := postgres.Ident(added.Name), syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_IDENTITY)
	var first, last string
	if integer := serials[syntax.RelationOf(definition.TypeName.Names).Relname]; integer != "" {
		sequence := postgres.Ident(t.Schema, t.Table+"_"+added.Name+"_seq")
		bare.TypeName.Names = []*pg.Node{pg.MakeStrNode("pg_catalog"), pg.MakeStrNode(integer)}
		first, last = "CREATE SEQUENCE "+sequence+" AS "+integer+" OWNED BY "+ident(t.Name)+"."+name, "ALTER "+name+" SET DEFAULT nextval("+postgres.EscapedLiteral(sequence)+")"
	}
	clauses := []*pg.AlterTableCmd{restore}
	if last != "" {
		var err error
		clauses[0], err = syntax.Clause(last)
		if err != nil {
			return err
		}
	}
	if added.NotNull || identity != nil || first != "" {
		clauses = append(clauses, &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_SetNotNull, Name: added.Name})
	}
	for _, constraint := range tableConstraints(definition) {
		clauses = append(clauses, constraining(constraint))
	}
	if syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_PRIMARY) != nil {
		t.Key = append(t.Key, added.Name)
	}
	added.NotNull = false
	if err := cmp.Or(o.resend(ctx, t, added.Name, "it has a value of its own in each row"), o.sendColumn(ctx, t, adding(bare), added)); err != nil {
		return err
	}
	known := len(o.items)
	o.sendSQL(t, added.Name, first)
	for _, clause := range clauses {
		if _, err := o.send(ctx, after, t, clause); err != nil {
			return err
		}
	}
	if identity != nil {
		sql, err := o.current.Alter(&pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_AddIdentity, Name: added.Name, Def: &pg.Node{Node: &pg.Node_Constraint{Constraint: identity}}})
		o.sendSQL(t, added.Name, sql)
		if err != nil {
			return err
		}
	}
	for _, it := range o.items[known:] {
		it.class, it.deferred = after, true
	}
	return nil
}

// sendSQL gives a statement, if there is one, to the subscribers that have a column.
func (o *Orderer) sendSQL(t *table, column, sql string) {
	it := o.add(after, t)
	it.subject = column
	for n, r := range t.replicas {
		if sql != "" && r.column(column) != nil {
			it.on[n] = piece{sql: sql}
		}
	}
}

// tableConstraints returns a column's keys and checks as constraints of its table.
func tableConstraints(definition *pg.ColumnDef) (constraints []*pg.Constraint) {
	column := []*pg.Node{pg.MakeStrNode(definition.Colname)}
	for _, n := range definition.Constraints {
		switch c := proto.CloneOf(n.GetConstraint()); c.Contype {
		case pg.ConstrType_CONSTR_UNIQUE, pg.ConstrType_CONSTR_PRIMARY:
			c.Keys, constraints = column, append(constraints, c)
		case pg.ConstrType_CONSTR_FOREIGN:
			c.FkAttrs, constraints = column, append(constraints, c)
		case pg.ConstrType_CONSTR_CHECK:
			constraints = append(constraints, c)
		case pg.ConstrType_CONSTR_ATTR_DEFERRABLE, pg.ConstrType_CONSTR_ATTR_DEFERRED:
			if last := len(constraints) - 1; last >= 0 {
				constraints[last].Deferrable, constraints[last].Initdeferred = true, constraints[last].Initdeferred || c.Contype == pg.ConstrType_CONSTR_ATTR_DEFERRED
			}
		}
	}
	return constraints
}
