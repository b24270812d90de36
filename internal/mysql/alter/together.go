package alter

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// The two ends of a foreign key on numbers must have one type, so the server refuses to change
// either. ALTERs that follow each other and change all the ends are rebuilt and swapped together.

// end is a column at one end of a foreign key.
type end struct {
	table  syntax.Name
	column string // in lower case
}

// retyping is the ALTERs that have been gathered, and the new types of the ends that they change.
type retyping struct {
	units      []unit
	rehearsals []*rehearsal
	ends       []end
	types      map[end]mysql.Column
}

// rehearseNext rehearses the first of the units, which is an ALTER, and any that must go with it.
func (p *planner) rehearseNext(ctx context.Context, units []unit) ([]*rehearsal, error) {
	g := &retyping{types: map[end]mysql.Column{}}
	var missing []string
	for _, u := range units {
		joined, err := p.gather(ctx, g, u)
		if err != nil {
			return nil, err
		} else if !joined {
			break
		}
		missing, err = p.missingAlters(ctx, g)
		if err != nil {
			return nil, err
		} else if missing == nil {
			return g.rehearsals, p.rehearseTogether(ctx, g)
		}
	}
	if missing != nil {
		return nil, fmt.Errorf("both ends of a foreign key must keep one type, so these must directly follow the change to %s, and are then swapped with it:\n    %s",
			units[0].alter.Table, strings.Join(missing, "\n    "))
	}
	r, err := p.rehearse(ctx, units[0])
	return []*rehearsal{r}, err
}

// gather adds an ALTER if it gives an end another type that holds the same numbers.
func (p *planner) gather(ctx context.Context, g *retyping, u unit) (joined bool, err error) {
	a := u.alter
	if a == nil || len(a.Others()) > 0 || a.Has(syntax.DropForeignKey, syntax.DropConstraint) ||
		slices.ContainsFunc(g.units, func(other unit) bool { return p.db.Fold(other.alter.Table) == p.db.Fold(a.Table) }) {
		return false, nil
	}
	if err := p.link(ctx, a.Table); err != nil {
		return false, err
	}
	keys, err := p.db.ForeignKeys(ctx, p.box.inside(a.Table))
	if err != nil || !slices.ContainsFunc(a.Clauses, func(c syntax.Clause) bool { return len(across(keys, end{p.box.inside(a.Table), c.Redefines()})) > 0 }) {
		return false, err
	}
	r := &rehearsal{settings: p.settings, method: migrate.Rebuild, why: "the server cannot change the two ends of a foreign key one after the other"}
	actual, err := p.db.Table(ctx, a.Table)
	if err == nil {
		r.Before, err = p.before(ctx, a.Table, actual)
	}
	if err == nil {
		r.After, err = p.probe(ctx, a, r.Before)
	}
	if err != nil || r.After == nil {
		return false, err
	}
	r.trace(a)
	for _, old := range r.Before.Columns {
		now, kept := r.target(old.Name)
		if e := (end{r.Before.Name, strings.ToLower(old.Name)}); kept && !compatible(old, now) && keepsValues(old, now) && len(across(r.Before.ForeignKeys(), e)) > 0 {
			g.ends = append(g.ends, e)
			g.types[e] = now
			joined = true
		}
	}
	if joined {
		g.units, g.rehearsals = append(g.units, u), append(g.rehearsals, r)
	}
	return joined, nil
}

// probe returns what a statement makes of a table without its foreign keys, or nil if it is refused.
func (p *planner) probe(ctx context.Context, a *syntax.Alter, before *mysql.Table) (*mysql.Table, error) {
	bare := p.box.inside(a.Table).Sibling("instep_probe")
	if err := mysql.Run(ctx, p.box.conn, "DROP TABLE IF EXISTS "+bare.SQL()+"; CREATE TABLE "+bare.SQL()+" LIKE "+p.box.inside(a.Table).SQL()); err != nil {
		return nil, err
	}
	if err := p.try(ctx, a.Table, forBareCopy(a, before, p.settings).WithCheckNames(probeCheck).SQL(bare, p.box.inside)); isRefusal(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return p.db.Table(ctx, bare)
}

// probeCheck keeps a check of the probe from clashing with one of the copy beside it.
func probeCheck(n int) string { return "instep_probe_" + strconv.Itoa(n) }

// compatible reports whether a foreign key can join two columns, as far as numbers go.
func compatible(a, b mysql.Column) bool {
	if family := a.Family(); family != mysql.Integer && family != mysql.Decimal {
		return true
	}
	return a.Base == b.Base && a.Unsigned() == b.Unsigned() && (a.Base != "decimal" || a.Type == b.Type)
}

// across returns the ends that are joined to one.
func across(keys []mysql.ForeignKey, e end) (others []end) {
	for _, fk := range keys {
		for i := range fk.Columns {
			child, parent := end{fk.Child, strings.ToLower(fk.Columns[i])}, end{fk.Parent, strings.ToLower(fk.ParentColumns[i])}
			switch (end{e.table, strings.ToLower(e.column)}) {
			case child:
				others = append(others, parent)
			case parent:
				others = append(others, child)
			}
		}
	}
	return others
}

// missingAlters follows the foreign keys from the changed ends, over any number of tables, and
// gives the statements that the other ends need.
func (p *planner) missingAlters(ctx context.Context, g *retyping) (missing []string, err error) {
	tables := map[syntax.Name]*mysql.Table{}
	clauses := map[syntax.Name][]string{}
	wanted := map[end]mysql.Column{}
	var order []syntax.Name
	read := func(name syntax.Name) *mysql.Table {
		if tables[name] == nil && err == nil {
			err = p.link(ctx, name)
			if err == nil {
				tables[name], err = p.box.table(ctx, name)
			}
		}
		return tables[name]
	}
	for _, e := range g.ends {
		wanted[e] = g.types[e]
	}
	for todo := slices.Clone(g.ends); len(todo) > 0 && read(todo[0].table) != nil; todo = todo[1:] {
		want := wanted[todo[0]]
		for _, other := range across(read(todo[0].table).ForeignKeys(), todo[0]) {
			t := read(other.table)
			if _, settled := wanted[other]; settled || t == nil {
				continue // the server judges two that are both changed
			}
			if c, i := t.Column(other.column); i >= 0 && !compatible(c, want) {
				if clauses[t.Name] == nil {
					order = append(order, t.Name)
				}
				name := syntax.Ident(c.Name) + " "
				clauses[t.Name] = append(clauses[t.Name], "MODIFY "+strings.Replace(t.Definition.Columns[i].SQL, name+c.Type, name+want.Type, 1))
				todo, wanted[other] = append(todo, other), want
			}
		}
	}
	for _, name := range order {
		missing = append(missing, alterSQL(name, clauses[name])+";")
	}
	return missing, err
}

// rehearseTogether runs the statements on the copies while the foreign keys between them are off.
func (p *planner) rehearseTogether(ctx context.Context, g *retyping) error {
	var keys, renamed []mysql.ForeignKey
	for _, r := range g.rehearsals {
		for _, fk := range r.Before.ForeignKeys() {
			changed := slices.ContainsFunc(g.ends, func(e end) bool { return len(across([]mysql.ForeignKey{fk}, e)) > 0 })
			if changed && !slices.ContainsFunc(keys, func(k mysql.ForeignKey) bool { return k.Name == fk.Name && k.Child == p.box.inside(fk.Child) }) {
				now := fk
				now.Columns = g.newNames(fk.Child, fk.Columns)
				now.ParentColumns = g.newNames(fk.Parent, fk.ParentColumns)
				now.Indexes = nil
				now.Child = p.box.inside(fk.Child)
				now.Parent = p.box.inside(fk.Parent)
				fk.Child = p.box.inside(fk.Child)
				keys, renamed = append(keys, fk), append(renamed, now)
			}
		}
	}
	for _, r := range g.rehearsals {
		if err := g.checkJoined(r); err != nil {
			return err
		}
	}
	err := runAll(ctx, p.box.conn, dropKeysSQL(keys)...)
	for _, u := range g.units {
		if err == nil {
			err = p.try(ctx, u.alter.Table, u.alter.SQL(p.box.inside(u.alter.Table), p.box.inside))
		}
	}
	if err == nil {
		err = p.box.translate(runAll(ctx, p.box.conn, addKeysSQL(renamed)...))
	}
	if isRefusal(err) {
		return fmt.Errorf("the server refuses this change to %s and the tables that go with it: %w", g.units[0].alter.Table, err)
	}
	for i, r := range g.rehearsals {
		r.NewKeys = nil
		if err == nil {
			err = p.readResult(ctx, g.units[i].alter, r)
		}
	}
	for i, r := range g.rehearsals {
		if err == nil {
			err = p.precheck(ctx, g.units[i].alter, r)
		}
	}
	return err
}

// checkJoined finds two ends that were given different types.
func (g *retyping) checkJoined(r *rehearsal) error {
	for _, e := range g.ends {
		for _, other := range across(r.Before.ForeignKeys(), e) {
			if theirs, changed := g.types[other]; changed && !compatible(g.types[e], theirs) {
				return fmt.Errorf("a foreign key joins %s.%s and %s.%s, which would be %s and %s\n  give them one type", e.table, e.column, other.table, other.column, g.types[e].Type, theirs.Type)
			}
		}
	}
	return nil
}

func (g *retyping) newNames(table syntax.Name, columns []string) []string {
	names := slices.Clone(columns)
	for _, r := range g.rehearsals {
		for i, name := range columns {
			if now, kept := r.target(name); kept && r.Before.Name == table {
				names[i] = now.Name
			}
		}
	}
	return names
}
