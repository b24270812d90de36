package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

func (a *alterTable) addColumn(ctx context.Context, c *pg.AlterTableCmd) error {
	t := a.table
	definition := c.Def.GetColumnDef()
	if t.source.column(definition.Colname) != nil {
		return nil // IF NOT EXISTS, or the source refuses it
	}
	p, err := a.stmt.rehearsal.probe(ctx, a.stmt.tx.plan.ID, definition)
	if err != nil {
		return err
	}
	added := p.column
	added.Name = definition.Colname
	added.NotNull = hasConstraint(definition, pg.ConstrType_CONSTR_NOTNULL, pg.ConstrType_CONSTR_PRIMARY)
	if hasConstraint(definition, pg.ConstrType_CONSTR_CHECK, pg.ConstrType_CONSTR_UNIQUE, pg.ConstrType_CONSTR_PRIMARY) {
		added.Constrained = true
	}
	t.source.Columns = append(t.source.Columns, added)
	t.added = append(t.added, added.Name)

	expression := syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
	setDefault := &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_ColumnDefault, Name: added.Name, Def: expression}
	switch {
	case t.isNew || syntax.IsConstant(expression) || expression == nil && !p.computed && !p.varies:
		return a.sendColumn(ctx, c, added)
	case p.varies || !p.known || expression == nil:
		return a.addVarying(ctx, definition, added, setDefault)
	}
	// Every server gives the rows that it has one value, which the probe has computed.
	fixed := proto.CloneOf(c)
	fixed.Def = addColumnClause(withDefault(definition, p.value)).Def
	if err := a.rewriteOnSource(c, fixed, setDefault); err != nil {
		return err
	}
	if err := a.sendColumn(ctx, fixed, added); err != nil {
		return err
	}
	a.stmt.note("the default of column %s is computed once, and the existing rows get that value on every server", added.Name)
	it, err := a.send(ctx, afterSource, setDefault)
	if err != nil {
		return err
	}
	it.tolerable = true
	return nil
}

// rewriteOnSource replaces a clause of the source's statement, and then sets the default unless the statement does.
func (a *alterTable) rewriteOnSource(clause, with, setDefault *pg.AlterTableCmd) (err error) {
	if a.sourceClauses == nil {
		a.sourceClauses = a.stmt.parsed.Commands()
	}
	a.sourceClauses[slices.Index(a.sourceClauses, clause)] = with
	setsDefault := func(c *pg.AlterTableCmd) bool {
		return c.Subtype == setDefault.Subtype && c.Name == setDefault.Name && c.Def != nil
	}
	if !slices.ContainsFunc(a.sourceClauses, setsDefault) {
		a.sourceClauses = append(a.sourceClauses, setDefault)
	}
	a.stmt.tx.plan.Rewritten[a.stmt.place], err = a.stmt.parsed.Alter(a.sourceClauses...)
	return err
}

// sendColumn adds a column on each subscriber that will get its values.
func (a *alterTable) sendColumn(ctx context.Context, c *pg.AlterTableCmd, added column) error {
	t := a.table
	definition := c.Def.GetColumnDef()
	filled := hasConstraint(definition, pg.ConstrType_CONSTR_DEFAULT, pg.ConstrType_CONSTR_GENERATED)
	generated := hasConstraint(definition, pg.ConstrType_CONSTR_GENERATED)
	if generated && t.anyReplica(func(r *replica) bool { return r.delivery.Generated && !r.delivery.Listed }) {
		return fmt.Errorf("the publication of %s sends generated columns, and a subscriber stops at one that it generates too\n"+
			"  add column %s there as a plain one, by hand", t.name, added.Name)
	}
	when := beforeSource
	switch {
	case t.needsSameColumns():
		when = inStream
	case generated: // it is never sent, and its expression may fail on a row that is on its way
		when = afterSource
	case added.NotNull && !filled, // the rows that are on their way might not meet its constraints
		hasConstraint(definition, pg.ConstrType_CONSTR_CHECK, pg.ConstrType_CONSTR_PRIMARY),
		filled && hasConstraint(definition, pg.ConstrType_CONSTR_UNIQUE):
		when = inStream
	}
	// The row that its default refers to may be on its way too, so its foreign keys are added apart.
	var foreignKeys []*pg.Constraint
	if filled && !t.isNew {
		foreignKeys = slices.DeleteFunc(tableConstraints(definition), func(c *pg.Constraint) bool { return c.Pktable == nil })
		c = proto.CloneOf(c)
		syntax.DropForeignKeys(c.Def, func(*pg.RangeVar) bool { return true })
	}
	it := a.stmt.add(when, t)
	it.subject = added.Name
	it.adds = true
	for n, r := range t.replicas {
		if r.delivery.Listed {
			a.stmt.note("%s does not get column %s, since its publication lists the columns", n.Name, added.Name)
			continue
		}
		d := ddl{clause: proto.CloneOf(c)}
		if err := a.stmt.dropPartialForeignKeys(ctx, n, d.clause.Def); err != nil {
			return err
		}
		if r.shape.column(added.Name) == nil {
			r.shape.Columns = append(r.shape.Columns, added)
			d.undo = a.undo("DROP COLUMN "+postgres.Ident(added.Name), t.hasColumnSQL(added.Name))
		}
		it.on[n] = d
	}
	for _, key := range foreignKeys {
		if err := a.addConstraint(ctx, addConstraintClause(key)); err != nil {
			return err
		}
	}
	return nil
}

// serials are the integer types that the serial types stand for.
var serials = map[string]string{
	"smallserial": "int2", "serial2": "int2",
	"serial": "int4", "serial4": "int4",
	"bigserial": "int8", "serial8": "int8",
}

// addVarying adds a column that has a value of its own in each row. A subscriber gets it bare, then
// the source's values, and then the rest of its definition.
func (a *alterTable) addVarying(ctx context.Context, definition *pg.ColumnDef, added column, setDefault *pg.AlterTableCmd) (err error) {
	t := a.table
	bare := withDefault(definition, nil)
	bare.Constraints = bare.Constraints[len(bare.Constraints)-1:]
	var createSequence string
	if integer := serials[syntax.RelationOf(definition.TypeName.Names).Relname]; integer != "" {
		name := postgres.Ident(added.Name)
		sequence := postgres.Ident(t.name.Schema, t.name.Table+"_"+added.Name+"_seq")
		bare.TypeName.Names = []*pg.Node{pg.MakeStrNode("pg_catalog"), pg.MakeStrNode(integer)}
		createSequence = "CREATE SEQUENCE " + sequence + " AS " + integer + " OWNED BY " + ident(t.name) + "." + name
		setDefault, err = syntax.Clause("ALTER " + name + " SET DEFAULT nextval(" + postgres.EscapedLiteral(sequence) + ")")
		if err != nil {
			return err
		}
	}
	identity := syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_IDENTITY)
	rest := []*pg.AlterTableCmd{setDefault}
	if added.NotNull || identity != nil || createSequence != "" {
		rest = append(rest, &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_SetNotNull, Name: added.Name})
	}
	for _, constraint := range tableConstraints(definition) {
		rest = append(rest, addConstraintClause(constraint))
	}
	if hasConstraint(definition, pg.ConstrType_CONSTR_PRIMARY) {
		t.source.Key = append(t.source.Key, added.Name)
	}

	if err := a.resend(ctx, added.Name, "it has a value of its own in each row"); err != nil {
		return err
	}
	added.NotNull = false
	if err := a.sendColumn(ctx, addColumnClause(bare), added); err != nil {
		return err
	}

	firstDeferred := len(a.stmt.items)
	a.sendSQL(added.Name, createSequence)
	for _, clause := range rest {
		if _, err := a.send(ctx, afterSource, clause); err != nil {
			return err
		}
	}
	if identity != nil {
		addIdentity := &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_AddIdentity, Name: added.Name, Def: constraintNode(identity)}
		sql, err := a.stmt.parsed.Alter(addIdentity)
		if err != nil {
			return err
		}
		a.sendSQL(added.Name, sql)
	}
	for _, it := range a.stmt.items[firstDeferred:] {
		it.timing = afterSource
		it.deferred = true
	}
	return nil
}

// sendSQL gives a statement, if there is one, to the subscribers that have a column.
func (a *alterTable) sendSQL(column, sql string) {
	it := a.stmt.add(afterSource, a.table)
	it.subject = column
	for n, r := range a.table.replicas {
		if sql != "" && r.shape.column(column) != nil {
			it.on[n] = ddl{sql: sql}
		}
	}
}
