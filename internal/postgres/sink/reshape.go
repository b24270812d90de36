package sink

import (
	"fmt"
	"slices"

	"instep/internal/postgres"
)

// reshaping changes a table's columns in place, so that it keeps whatever users have given it.
type reshaping struct {
	*commit
	*difference
	table *relation
	fills fills
	// refill says that the values are about to be replaced, so only the key's must be kept.
	refill bool
}

func spareColumn(a *attribute) string { return postgres.Ident(fmt.Sprint("instep column ", a.Number)) }

// reshape returns what it has set aside, for putting back once the rows are right.
func (r *reshaping) reshape() ([]attachment, error) {
	if err := r.table.seize(r.ctx, r.writer); err != nil {
		return nil, err
	}
	ownKey := ""
	if len(r.from.Table.Key) > 0 {
		ownKey = r.table.keyName
	}
	orphans, err := r.renameAndDrop(ownKey)
	if err != nil {
		return nil, err
	}
	moved := func(s step) bool { return s.moved }
	aside, err := r.setAside(r.table, ownKey, r.numbers(step.retyped), r.numbers(moved), false)
	if err != nil {
		return nil, err
	}
	var sql []string
	if r.rekeyed && ownKey != "" {
		sql = append(sql, r.table.alter("DROP CONSTRAINT IF EXISTS "+postgres.Ident(ownKey)))
	}
	sql = append(sql, r.columnStatements()...)
	if r.rekeyed || slices.ContainsFunc(r.steps, func(s step) bool { return s.moved && r.to.Table.IsKey(s.ID) }) {
		sql = append(sql, r.table.alter(r.to.identity()))
	}
	if err := r.run(sql...); err != nil {
		return nil, err
	}
	return append(aside, orphans...), r.table.refresh(r.ctx, r.writer)
}

// renameAndDrop renames first, so that what is set aside is noted under the new names.
func (r *reshaping) renameAndDrop(ownKey string) ([]attachment, error) {
	var away, back, last []string
	var dropped []int16
	for _, a := range r.dropped {
		dropped, last = append(dropped, a.Number), append(last, r.table.alter("DROP COLUMN "+postgres.Ident(a.Name)))
	}
	for _, s := range r.steps {
		if !s.renamed() {
			continue
		}
		away = append(away, r.table.alter("RENAME COLUMN "+postgres.Ident(s.old.Name)+" TO "+spareColumn(s.old)))
		rename := r.table.alter("RENAME COLUMN " + spareColumn(s.old) + " TO " + byName(s.Column))
		if slices.ContainsFunc(r.dropped, func(a attribute) bool { return a.Name == s.Name }) {
			last = append(last, rename)
		} else {
			back = append(back, rename)
		}
	}
	if err := r.run(append(away, back...)...); err != nil {
		return nil, err
	}
	orphans, err := r.setAside(r.table, ownKey, nil, dropped, true)
	if err != nil {
		return nil, err
	}
	return orphans, r.run(last...)
}

// columnStatements add, move and convert columns, with one rewrite of the table at most.
func (r *reshaping) columnStatements() (sql []string) {
	var before, rewrite, after []string
	for _, s := range r.steps {
		name := byName(s.Column)
		convert := func(from string) string {
			if r.refill && s.retyped() && (r.rekeyed || !r.to.Table.IsKey(s.ID)) {
				from = "NULL"
			} else if r.refill && s.recast() {
				from += "::text"
			}
			return "ALTER COLUMN " + name + " TYPE " + s.typeName + " USING " + from + "::" + s.typeName
		}
		add := "ADD COLUMN " + name + " " + s.typeName
		switch fill := r.fills[s.ID]; {
		case s.old == nil && (fill == "" || fill == "NULL"):
			before = append(before, add)
		case s.old == nil:
			add += " DEFAULT " + fill
			if s.required {
				add += " NOT NULL" // here it costs no scan
			}
			before, after = append(before, add), append(after, "ALTER COLUMN "+name+" DROP DEFAULT")
		case s.moved:
			sql = append(sql, r.table.alter("RENAME COLUMN "+name+" TO "+spareColumn(s.old)))
			before = append(before, add)
			rewrite = append(rewrite, convert(spareColumn(s.old)))
			after = append(after, "DROP COLUMN "+spareColumn(s.old))
		default:
			if s.loosened() || r.refill && s.retyped() && s.old.NotNull && (r.rekeyed || !r.to.Table.IsKey(s.ID)) {
				before = append(before, "ALTER COLUMN "+name+" DROP NOT NULL")
			}
			if s.retyped() {
				rewrite = append(rewrite, convert(name))
			}
		}
	}
	for _, clauses := range [][]string{before, rewrite, after} {
		if clauses != nil {
			sql = append(sql, r.table.alter(clauses...))
		}
	}
	return sql
}

// tighten makes columns NOT NULL, which has to wait until the rows are right.
func (c *commit) tighten(r *relation, l *layout) error {
	var clauses []string
	for _, column := range l.Table.Columns {
		if a := r.column(column.Name); column.NotNull && a != nil && !a.NotNull {
			clauses = append(clauses, "ALTER COLUMN "+byName(column)+" SET NOT NULL")
		}
	}
	if clauses == nil {
		return nil
	}
	if err := r.seize(c.ctx, c.writer); err != nil {
		return err
	}
	return c.run(r.alter(clauses...))
}
