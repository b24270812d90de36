package plan

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// finish gives the Work what depends on the whole transaction, once all of that has been rehearsed.
func (d *designer) finish(ctx context.Context) (err error) {
	t := d.planned
	if t.FirstSlow < 0 {
		t.Work = nil
		t.finish()
		return nil
	}
	if err := d.makeExtensionsAhead(); err != nil {
		return err
	}
	for _, key := range d.orphans {
		if err := d.checkKeyUndisturbed(ctx, key); err != nil {
			return err
		}
		child, childFound := d.sideOf(key.constraint.Table, key.child, key.columns)
		parent, parentFound := d.sideOf(key.constraint.Parent, key.parent, key.referenced)
		if childFound && parentFound {
			t.Work.Orphans = append(t.Work.Orphans, orphanQuery(key.constraint, child, parent))
		}
	}
	t.Work.Validate, err = d.validations(ctx)
	if err != nil {
		return err
	}
	t.Work.Locks, err = d.locks(ctx)
	if err != nil {
		return err
	}
	if len(d.shadows) > 0 {
		t.Shadows, err = d.setup.finish(ctx, t, d.shadows)
	}
	t.finish()
	return err
}

// checkKeyUndisturbed refuses DML in the commit that could break a key after a query has checked it.
func (d *designer) checkKeyUndisturbed(ctx context.Context, key foreignKey) error {
	for _, f := range d.findings {
		n := f.statement.Node
		if f.statement.Kind() != syntax.Data || d.layout.absorbs(f) || f.place > d.lastPrepared() {
			continue
		}
		var reached catalog.Tree
		switch {
		case n.GetInsertStmt() != nil:
			reached = key.child.live
		case n.GetDeleteStmt() != nil || n.GetMergeStmt() != nil:
			reached = key.parent.live
		default:
			continue
		}
		reaches, err := d.surveyor.dml.reaches(ctx, f, reached)
		if err != nil {
			return err
		}
		if reaches {
			return cutAfter(f.statement, "it may write %s after foreign key %s has been checked", reached.Root(), key.constraint.Name)
		}
	}
	return nil
}

func (d *designer) lastPrepared() (last int) {
	for place := range d.planned.Work.Instead {
		last = max(last, place)
	}
	return last
}

// locks returns those that the commit's ALTERs will need. One alone is left to its statement.
func (d *designer) locks(ctx context.Context) (locks []session.TableLock, err error) {
	want := func(table catalog.Relation, exclusive bool) {
		if l := (session.TableLock{Table: table.Live(), Exclusive: exclusive}); table.Kind != "m" && !slices.Contains(locks, l) {
			locks = append(locks, l)
		}
	}
	for _, f := range d.findings {
		if f.result == nil || f.statement.Node.GetIndexStmt() != nil || !f.locks {
			continue
		}
		isKey := func(c *pg.Constraint) bool { return c.Pktable != nil }
		onlyKeys := f.statement.Only(pg.AlterTableType_AT_AddConstraint) && len(slices.DeleteFunc(f.statement.Constraints(), isKey)) == 0
		if d.shadowOf(f.table) == nil {
			want(f.result.Table.Root(), !onlyKeys)
		}
		for _, key := range slices.Concat(f.result.Before.Constraints, f.result.After.Constraints) {
			parent, isLive := d.rehearsal.Clones.Origin(key.Parent)
			isAdded, isDropped := !hasConstraint(f.result.Before, key), !hasConstraint(f.result.After, key)
			if isLive && (isAdded || isDropped) && d.shadowOf(parent.OID) == nil {
				want(parent, isDropped)
			}
		}
	}
	if len(locks)+len(d.shadows) < 2 {
		return nil, nil
	}
	const lockableSQL = "SELECT name FROM unnest($1::text[]) name WHERE has_table_privilege(to_regclass(name), 'UPDATE')"
	lockable, err := postgres.Texts(ctx, d.rehearsal.Conn, lockableSQL, session.Tables(locks))
	return slices.DeleteFunc(locks, func(l session.TableLock) bool { return !slices.Contains(lockable, l.Table) }), err
}

// makeExtensionsAhead makes those that come before a prepared statement, which may need their types or operator classes.
func (d *designer) makeExtensionsAhead() error {
	work := d.planned.Work
	last := d.lastPrepared()
	var schemas []rehearsal.Object
	for _, f := range d.findings[:last] {
		for _, o := range f.objects {
			switch {
			case o.Kind == rehearsal.NewSchema:
				schemas = append(schemas, o)
			case o.Kind != rehearsal.NewExtension:
			case slices.ContainsFunc(schemas, func(schema rehearsal.Object) bool { return schema.UsedBy(o.SQL) }):
				return earlierFile(f.statement)
			default:
				work.Extensions = append(work.Extensions, Extension{Names: o.Extensions, Create: o.SQL})
				work.Instead[f.place] = nil
			}
		}
	}
	return nil
}

// sideOf names a table's columns before the commit, in its shadow if it has one. It finds none if the shadow lacks one.
func (d *designer) sideOf(clone uint32, h *history, columns []int16) (s side, found bool) {
	live, _ := d.rehearsal.Clones.Origin(clone)
	s.table = live.Live()
	definition := h.start
	if shadow := d.shadowOf(h.root()); shadow != nil {
		at := slices.Index(shadow.recipe.Tree.OIDs(), live.OID)
		s.table = shadow.recipe.Tree[at].Clone()
		definition = shadow.final
	}
	for _, number := range columns {
		column, exists := definition.Column(number)
		if !exists {
			return s, false
		}
		s.columns = append(s.columns, column.Name)
	}
	return s, true
}

// validations returns the statements that validate what the commit adds NOT VALID, by the names that the
// transaction ends with. One that is valid already costs nothing.
func (d *designer) validations(ctx context.Context) (statements []string, err error) {
	for _, table := range slices.Concat(d.layout.tables(), d.unvalidated) {
		clone, err := d.rehearsal.Clones.Definition(ctx, table)
		if err != nil {
			return nil, err
		}
		isOwed := func(c catalog.Constraint) bool { return clone.Has(c.Table) }
		if d.shadowOf(table) != nil {
			isOwed = catalog.Constraint.IsForeignKey
		}
		for _, c := range clone.Constraints {
			sql := "ALTER TABLE " + d.rehearsal.Clones.WithLiveNames(c.TableName) + " VALIDATE CONSTRAINT " + postgres.Ident(c.Name)
			if c.Valid && isOwed(c) && !slices.Contains(statements, sql) {
				statements = append(statements, sql)
			}
		}
	}
	return statements, nil
}
