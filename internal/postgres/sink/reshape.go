package sink

import (
	"fmt"
	"slices"

	"instep/internal/postgres"
)

// reshaping changes a table's columns in place, so that it keeps whatever users have given it.
type reshaping struct {
	tx    transaction
	diff  *difference
	table *relation
	fills fills
	// refill says that the values are about to be replaced, so only the key's must be kept.
	refill bool
}

func spareColumn(a *attribute) string { return postgres.Ident(fmt.Sprint("instep column ", a.Number)) }

// reshape returns the users' objects that it has dropped, to be restored once the rows are right.
func (r *reshaping) reshape() ([]userObject, error) {
	if err := r.table.lockOutReaders(r.tx); err != nil {
		return nil, err
	}
	ownKey := ""
	if len(r.diff.from.Table.Key) > 0 {
		ownKey = r.table.keyName
	}
	orphans, err := r.renameAndDrop(ownKey)
	if err != nil {
		return nil, err
	}
	moved := func(s columnChange) bool { return s.moved }
	removed, err := r.tx.dropUserObjects(r.table, ownKey, r.diff.numbers(columnChange.retyped), r.diff.numbers(moved), false)
	if err != nil {
		return nil, err
	}
	var sql []string
	if r.diff.rekeyed && ownKey != "" {
		sql = append(sql, r.table.alter("DROP CONSTRAINT IF EXISTS "+postgres.Ident(ownKey)))
	}
	sql = append(sql, r.columnStatements()...)
	movesKey := func(s columnChange) bool { return s.moved && r.diff.to.Table.IsKey(s.column.ID) }
	if r.diff.rekeyed || slices.ContainsFunc(r.diff.columns, movesKey) {
		sql = append(sql, r.table.alter(r.diff.to.identity()))
	}
	if err := r.tx.run(sql...); err != nil {
		return nil, err
	}
	return append(removed, orphans...), r.table.refresh(r.tx.ctx, r.tx.conn)
}

// renameAndDrop renames first, so that the users' objects are noted under the new names.
func (r *reshaping) renameAndDrop(ownKey string) ([]userObject, error) {
	var away, back, last []string
	var dropped []int16
	for _, a := range r.diff.dropped {
		dropped = append(dropped, a.Number)
		last = append(last, r.table.alter("DROP COLUMN "+postgres.Ident(a.Name)))
	}
	for _, s := range r.diff.columns {
		if !s.renamed() {
			continue
		}
		away = append(away, r.table.alter("RENAME COLUMN "+postgres.Ident(s.old.Name)+" TO "+spareColumn(s.old)))
		rename := r.table.alter("RENAME COLUMN " + spareColumn(s.old) + " TO " + byName(s.column))
		if slices.ContainsFunc(r.diff.dropped, func(a attribute) bool { return a.Name == s.column.Name }) {
			last = append(last, rename)
		} else {
			back = append(back, rename)
		}
	}
	if err := r.tx.run(append(away, back...)...); err != nil {
		return nil, err
	}
	orphans, err := r.tx.dropUserObjects(r.table, ownKey, nil, dropped, true)
	if err != nil {
		return nil, err
	}
	return orphans, r.tx.run(last...)
}

// columnStatements add, move and convert columns, with one rewrite of the table at most.
func (r *reshaping) columnStatements() (sql []string) {
	var before, rewrite, after []string
	for _, s := range r.diff.columns {
		name := byName(s.column)
		// discarded says that its values need not survive the change of type.
		discarded := r.refill && s.retyped() && (r.diff.rekeyed || !r.diff.to.Table.IsKey(s.column.ID))
		convert := func(from string) string {
			if discarded {
				from = "NULL"
			} else if r.refill && s.recast() {
				from += "::text"
			}
			return "ALTER COLUMN " + name + " TYPE " + s.typeName + " USING " + from + "::" + s.typeName
		}
		add := "ADD COLUMN " + name + " " + s.typeName
		switch fill := r.fills[s.column.ID]; {
		case s.old == nil && (fill == "" || fill == "NULL"):
			before = append(before, add)
		case s.old == nil:
			add += " DEFAULT " + fill
			if s.required {
				add += " NOT NULL" // here it costs no scan
			}
			before = append(before, add)
			after = append(after, "ALTER COLUMN "+name+" DROP DEFAULT")
		case s.moved:
			sql = append(sql, r.table.alter("RENAME COLUMN "+name+" TO "+spareColumn(s.old)))
			before = append(before, add)
			rewrite = append(rewrite, convert(spareColumn(s.old)))
			after = append(after, "DROP COLUMN "+spareColumn(s.old))
		default:
			if s.loosened() || discarded && s.old.NotNull {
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
