package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// The two ends of a foreign key on numbers must have one type, so the server refuses to change
// either. ALTERs that follow each other and change all the ends are rebuilt and swapped together.

// keyEnd is a column at one end of a foreign key.
type keyEnd struct {
	table  syntax.Name
	column string // in lower case
}

// retyping is the ALTERs that have been gathered, and the new types of the ends that they change.
type retyping struct {
	units      []script.Unit
	rehearsals []*Rehearsal
	ends       []keyEnd
	types      map[keyEnd]mysql.Column
}

// rehearseNext rehearses the first of the units, which is an ALTER, and any that must go with it.
// They are to run under the settings that session has.
func (p *planner) rehearseNext(ctx context.Context, session *mysql.Conn, units []script.Unit) (_ []*Rehearsal, err error) {
	p.settings, err = spec.ReadSettings(ctx, session)
	if err != nil {
		return nil, err
	}
	defer func() { p.live = false }()
	g := &retyping{types: map[keyEnd]mysql.Column{}}
	var missing []string
	for _, u := range units {
		joined, err := p.gather(ctx, g, u)
		if err != nil {
			return nil, err
		}
		if !joined {
			break
		}
		missing, err = p.box.missingAlters(ctx, g)
		if err != nil {
			return nil, err
		}
		if missing == nil {
			return g.rehearsals, p.rehearseTogether(ctx, g)
		}
	}
	if missing != nil {
		return nil, fmt.Errorf("both ends of a foreign key must keep one type, so these must directly follow the change to %s, "+
			"and are then swapped with it:\n    %s", units[0].Alter.Table, strings.Join(missing, "\n    "))
	}
	r, err := p.rehearseNeighbours(ctx, units)
	if r == nil && err == nil {
		r, err = p.rehearse(ctx, units[0])
	}
	return []*Rehearsal{r}, err
}

// gather adds an ALTER if it gives an end another type that holds the same numbers.
func (p *planner) gather(ctx context.Context, g *retyping, u script.Unit) (joined bool, err error) {
	a := u.Alter
	if a == nil || len(a.Others()) > 0 || a.Has(syntax.DropForeignKey, syntax.DropConstraint) {
		return false, nil
	}
	if slices.ContainsFunc(g.units, func(other script.Unit) bool { return p.db.Fold(other.Alter.Table) == p.db.Fold(a.Table) }) {
		return false, nil
	}
	if err := p.link(ctx, a.Table); err != nil {
		return false, err
	}
	copied := p.box.copyOf(a.Table)
	keys, err := p.db.ForeignKeys(ctx, copied)
	if err != nil {
		return false, err
	}
	redefinesEnd := func(c syntax.Clause) bool { return len(oppositeEnds(keys, keyEnd{copied, c.Redefines()})) > 0 }
	if !slices.ContainsFunc(a.Clauses, redefinesEnd) {
		return false, nil
	}
	r := &Rehearsal{Unit: u, settings: p.settings}
	r.choose(migrate.Rebuild, "the server cannot change the two ends of a foreign key one after the other")
	if _, err := p.readBefore(ctx, a.Table, r); err != nil {
		return false, err
	}
	r.Change.After, err = p.probe(ctx, a, r.Change.Before)
	if err != nil || r.Change.After == nil {
		return false, err
	}
	r.Change.MapColumns(a)
	return g.add(u, r), nil
}

// add takes a rehearsed unit if it widens an end, and reports whether it does.
func (g *retyping) add(u script.Unit, r *Rehearsal) (widens bool) {
	before := r.Change.Before
	for _, old := range before.Columns {
		now, kept := r.Change.TargetColumn(old.Name)
		e := keyEnd{before.Name, strings.ToLower(old.Name)}
		if kept && !compatible(old, now) && spec.KeepsValues(old, now) && len(oppositeEnds(before.ForeignKeys(), e)) > 0 {
			g.ends = append(g.ends, e)
			g.types[e] = now
			widens = true
		}
	}
	if widens {
		g.units = append(g.units, u)
		g.rehearsals = append(g.rehearsals, r)
	}
	return widens
}

// probe returns what a statement makes of a table without its foreign keys, or nil if it is refused.
func (p *planner) probe(ctx context.Context, a *syntax.Alter, before *mysql.Table) (*mysql.Table, error) {
	copied := p.box.copyOf(a.Table)
	bare := copied.Sibling("instep_probe")
	create := "DROP TABLE IF EXISTS " + bare.SQL() + "; CREATE TABLE " + bare.SQL() + " LIKE " + copied.SQL()
	if err := mysql.Run(ctx, p.box.conn, create); err != nil {
		return nil, err
	}
	err := p.try(ctx, a.Table, spec.ForBareCopy(a, before, p.settings).WithCheckNames(probeCheck).SQL(bare, p.box.copyOf))
	if isRefusal(err) {
		return nil, nil
	}
	if err != nil {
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

// oppositeEnds returns the ends that are joined to one.
func oppositeEnds(keys []mysql.ForeignKey, e keyEnd) (others []keyEnd) {
	for _, fk := range keys {
		for i := range fk.Columns {
			child := keyEnd{fk.Child, strings.ToLower(fk.Columns[i])}
			parent := keyEnd{fk.Parent, strings.ToLower(fk.ParentColumns[i])}
			switch (keyEnd{e.table, strings.ToLower(e.column)}) {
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
func (b *sandbox) missingAlters(ctx context.Context, g *retyping) ([]string, error) {
	tables := map[syntax.Name]*mysql.Table{}
	read := func(name syntax.Name) (_ *mysql.Table, err error) {
		if tables[name] != nil {
			return tables[name], nil
		}
		if err := b.link(ctx, name); err != nil {
			return nil, err
		}
		tables[name], err = b.table(ctx, name)
		return tables[name], err
	}
	wanted := maps.Clone(g.types)
	clauses := map[syntax.Name][]string{}
	var order []syntax.Name // of the tables in clauses
	for todo := slices.Clone(g.ends); len(todo) > 0; todo = todo[1:] {
		from, err := read(todo[0].table)
		if err != nil {
			return nil, err
		}
		if from == nil {
			break
		}
		want := wanted[todo[0]]
		for _, other := range oppositeEnds(from.ForeignKeys(), todo[0]) {
			t, err := read(other.table)
			if err != nil {
				return nil, err
			}
			if _, decided := wanted[other]; decided || t == nil {
				continue // the server judges two that are both changed
			}
			c, i := t.Column(other.column)
			if i < 0 || compatible(c, want) {
				continue
			}
			if clauses[t.Name] == nil {
				order = append(order, t.Name)
			}
			name := syntax.Ident(c.Name) + " "
			clauses[t.Name] = append(clauses[t.Name],
				"MODIFY "+strings.Replace(t.Definition.Columns[i].SQL, name+c.Type, name+want.Type, 1))
			wanted[other] = want
			todo = append(todo, other)
		}
	}
	var missing []string
	for _, name := range order {
		missing = append(missing, ddl.Alter(name, clauses[name])+";")
	}
	return missing, nil
}

func (p *planner) rehearseTogether(ctx context.Context, g *retyping) error {
	for _, r := range g.rehearsals {
		if err := g.checkJoined(r); err != nil {
			return err
		}
	}
	err := p.tryWithoutKeys(ctx, g)
	if isRefusal(err) {
		return fmt.Errorf("the server refuses this change to %s and the tables that go with it: %w", g.units[0].Alter.Table, err)
	}
	if err != nil {
		return err
	}
	for i, r := range g.rehearsals {
		r.Change.NewKeys = nil
		if err := p.readAfter(ctx, g.units[i].Alter, r); err != nil {
			return err
		}
	}
	for i, r := range g.rehearsals {
		err := p.precheck(ctx, g.units[i].Alter, r)
		if spec.IsObstacle(err) {
			return fmt.Errorf("%w\n  or drop the foreign keys, change each table with --allow-blocking, and add the keys again", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tryWithoutKeys runs the statements on the copies while the foreign keys between the changed ends are off.
func (p *planner) tryWithoutKeys(ctx context.Context, g *retyping) error {
	var drop, add []mysql.ForeignKey
	for _, fk := range g.keys() {
		now := fk
		now.Child = p.box.copyOf(fk.Child)
		now.Parent = p.box.copyOf(fk.Parent)
		now.Columns = g.newNames(fk.Child, fk.Columns)
		now.ParentColumns = g.newNames(fk.Parent, fk.ParentColumns)
		now.Indexes = nil
		fk.Child = now.Child
		if !slices.ContainsFunc(drop, func(other mysql.ForeignKey) bool { return other.Name == fk.Name && other.Child == fk.Child }) {
			drop = append(drop, fk)
			add = append(add, now)
		}
	}
	if err := ddl.Send(ctx, p.box.conn, ddl.DropKeys(drop)...); err != nil {
		return err
	}
	for _, u := range g.units {
		if err := p.tryAlter(ctx, u.Alter); err != nil {
			return err
		}
	}
	return p.box.translate(ddl.Send(ctx, p.box.conn, ddl.AddKeys(add)...))
}

// keys returns the foreign keys that have a changed end. One between two of the tables comes twice.
func (g *retyping) keys() []mysql.ForeignKey {
	var keys []mysql.ForeignKey
	for _, r := range g.rehearsals {
		for _, fk := range r.Change.Before.ForeignKeys() {
			if slices.ContainsFunc(g.ends, func(e keyEnd) bool { return len(oppositeEnds([]mysql.ForeignKey{fk}, e)) > 0 }) {
				keys = append(keys, fk)
			}
		}
	}
	return keys
}

// checkJoined finds two ends that were given different types.
func (g *retyping) checkJoined(r *Rehearsal) error {
	for _, e := range g.ends {
		for _, other := range oppositeEnds(r.Change.Before.ForeignKeys(), e) {
			if theirs, changed := g.types[other]; changed && !compatible(g.types[e], theirs) {
				return fmt.Errorf("a foreign key joins %s.%s and %s.%s, which would be %s and %s\n"+
					"  give them one type", e.table, e.column, other.table, other.column, g.types[e].Type, theirs.Type)
			}
		}
	}
	return nil
}

// newNames gives the names that a table's columns have after the statements.
func (g *retyping) newNames(table syntax.Name, columns []string) []string {
	names := slices.Clone(columns)
	for _, r := range g.rehearsals {
		for i, name := range columns {
			if now, kept := r.Change.TargetColumn(name); kept && r.Change.Before.Name == table {
				names[i] = now.Name
			}
		}
	}
	return names
}
