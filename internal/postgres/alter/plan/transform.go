package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// transform is the query that makes a shadow's rows from its table's: one view for each statement that
// changes values, each over the one before. The server thereby binds every name as it is at that statement,
// and package shadow reads the views back as one query.
//
// A second chain of views gives the rows to compare. It has NULL for whatever is not repeatable.
type transform struct {
	setup   *setupWriter
	history *history
	name    string // begins those of its views
	views   Views

	// carried are the numbers of the columns that the last view has, in order.
	carried []int16
	// written are the columns that a view gives a value, and unrepeatable those that may get another each time.
	written, unrepeatable map[int16]bool
	mayLackRows           bool
	// stored are the serials and identities that the shadow fills by itself, with their defaults.
	stored map[int16]string
}

// Views are the names of a transform's two chains. Both begin with the same one, which stands for the table.
type Views struct{ Filled, Compared []string }

// matched is the number of a column that says whether an UPDATE changes the row.
const matched int16 = 0

func outputName(column int16) string { return fmt.Sprint("c", column) }

func newTransform(ctx context.Context, setup *setupWriter, h *history, number int) (*transform, error) {
	t := &transform{
		setup: setup, history: h, name: fmt.Sprint(setup.views, ".t", number),
		written: map[int16]bool{}, unrepeatable: map[int16]bool{}, stored: map[int16]string{},
	}
	var columns []string
	for _, c := range h.start.Columns {
		columns = append(columns, nullOf(c)+" AS "+postgres.Ident(c.Name))
		t.carried = append(t.carried, c.Number)
	}
	t.views = Views{Filled: []string{t.name}, Compared: []string{t.name}}
	setup.tables = append(setup.tables, h.root())
	return t, setup.addView(ctx, "CREATE VIEW "+t.name+" AS SELECT "+strings.Join(columns, ", "))
}

func nullOf(c catalog.Column) string { return collated("NULL::"+c.Type, c) }

func collated(value string, c catalog.Column) string {
	if c.Collation == "" {
		return value
	}
	return "(" + value + ") COLLATE " + c.Collation
}

// assigned converts a value as its assignment to a column does. A plain cast would cut a long value short.
func assigned(value string, c catalog.Column) string {
	switch {
	case c.Unlimited == "":
		return value + "::" + c.Type
	case c.Limit < 0: // the shadow's own column refuses it
		return value + "::" + c.Unlimited
	}
	return fmt.Sprintf("%[1]s(%[2]s::%[1]s, %[3]d, false)", c.Unlimited, value, c.Limit)
}

func (t *transform) carries(columns ...int16) bool {
	return !slices.ContainsFunc(columns, func(n int16) bool { return !slices.Contains(t.carried, n) })
}

// step is one view.
type step struct {
	statement syntax.Statement
	// alias is the table's name in its expressions. They know the columns as from has them, and give those of to.
	alias    string
	from, to catalog.Definition
	values   map[int16]string
	// condition, if set, keeps only some rows. The rows to compare have it only with alsoCompared.
	condition    string
	alsoCompared bool
}

func (t *transform) add(ctx context.Context, s step) error {
	var inputs, filled, compared []string
	values := map[int16]string{}
	for _, number := range t.carried {
		name := fmt.Sprint("instep_", number)
		if c, exists := s.from.Column(number); exists {
			name = postgres.Ident(c.Name)
		}
		inputs = append(inputs, name)
		if _, kept := s.to.Column(number); kept || number == matched {
			values[number] = name
		}
	}
	for number, value := range s.values {
		values[number] = value
		t.written[number] = true
	}
	maps.DeleteFunc(values, func(_ int16, value string) bool { return value == "" })
	t.carried = slices.Sorted(maps.Keys(values))
	for _, number := range t.carried {
		value := values[number]
		filled = append(filled, value+" AS "+outputName(number))
		if c, _ := s.to.Column(number); t.unrepeatable[number] {
			c.Type = cmp.Or(c.Type, "bool")
			value = nullOf(c)
		}
		compared = append(compared, value+" AS "+outputName(number))
	}
	view := func(chain *[]string, kind string, columns []string, condition string) string {
		name := fmt.Sprint(t.name, kind, len(*chain))
		sql := fmt.Sprintf("CREATE VIEW %s AS SELECT %s FROM %s %s (%s)",
			name, strings.Join(columns, ", "), (*chain)[len(*chain)-1], postgres.Ident(s.alias), strings.Join(inputs, ", "))
		if condition != "" {
			sql += " WHERE " + condition + " OFFSET 0" // so that no later expression meets a row which this one removes
		}
		*chain = append(*chain, name)
		return sql
	}
	comparedCondition := ""
	if s.alsoCompared {
		comparedCondition = s.condition
	}
	err := t.setup.addView(ctx, view(&t.views.Filled, "_filled_", filled, s.condition), view(&t.views.Compared, "_compared_", compared, comparedCondition))
	if postgres.Code(err) != "" && !postgres.Passing(err) {
		return movable(s.statement, "it reads a generated column, a serial or an identity whose values this transaction makes: %v", err)
	}
	return err
}

// expression writes one, and reports whether it gives the same for a row each time.
func (t *transform) expression(ctx context.Context, node *pg.Node, over catalog.Definition) (sql string, repeatable bool, err error) {
	sql, err = syntax.Expression(node)
	if err != nil {
		return "", false, err
	}
	repeatable, err = catalog.Repeatable(ctx, t.setup.rehearsal.Conn, node)
	for _, name := range syntax.Columns(node) {
		if c, exists := over.Named(name); exists && t.unrepeatable[c.Number] {
			repeatable = false
		}
	}
	return sql, repeatable && len(syntax.Find[*pg.SubLink](node)) == 0, err
}

var serialTypes = []string{"smallserial", "serial2", "serial", "serial4", "bigserial", "serial8"}

// alter takes an ALTER TABLE. All its USINGs see the row as it was before the statement.
func (t *transform) alter(ctx context.Context, r *rehearsal.Result) error {
	st := r.Statement
	s := step{statement: st, alias: st.Altered().Relname, from: r.Before, to: r.After, values: map[int16]string{}}
	unrepeatable := map[int16]bool{}
	var overwritten []string
	for _, now := range r.After.Columns {
		was, existed := r.Before.Column(now.Number)
		retyped, added := retypes(st, now.Name), addition(st, now.Name)
		value, source := "NULL", syntax.ConstraintOf(added, pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
		switch {
		case now.Generated:
			if t.history.fates[now.Number] == computed && t.carries(now.Number) {
				s.values[now.Number] = ""
			}
			continue
		case existed && retyped == nil:
			continue
		case existed:
			value, source = postgres.Ident(was.Name), retyped.RawDefault
			unrepeatable[now.Number] = t.unrepeatable[now.Number]
			overwritten = append(overwritten, was.Name)
		case now.Identity || slices.Contains(serialTypes, syntax.RelationOf(added.GetTypeName().GetNames()).Relname):
			t.stored[now.Number] = now.Default
			continue
		case source == nil && now.Default != "" && !setsDefault(st, now.Name): // its domain's
			value = "(" + now.Default + ")"
			unrepeatable[now.Number] = true
		}
		if source != nil {
			sql, repeatable, err := t.expression(ctx, source, r.Before)
			if err != nil {
				return err
			}
			value = sql
			unrepeatable[now.Number] = !repeatable
		}
		s.values[now.Number] = collated(assigned(value, now), now)
	}
	if err := t.assertBefore(ctx, st, r.Before, r.After, overwritten, false); err != nil || len(s.values) == 0 {
		return err
	}
	maps.Copy(t.unrepeatable, unrepeatable)
	return t.add(ctx, s)
}

func setsDefault(st syntax.Statement, column string) bool {
	return slices.ContainsFunc(st.Commands(), func(c *pg.AlterTableCmd) bool {
		return c.Subtype == pg.AlterTableType_AT_ColumnDefault && c.Name == column
	})
}

// modify takes an UPDATE or a DELETE whose outcome depends on the row alone.
func (t *transform) modify(ctx context.Context, st syntax.Statement) error {
	change, err := st.RowChange()
	if err != nil {
		return err
	}
	table, err := t.setup.rehearsal.Clones.Definition(ctx, t.history.root())
	if err != nil {
		return err
	}
	if err := t.assertBefore(ctx, st, table, table, change.Assigned(), change.Deletes); err != nil {
		return err
	}
	s := step{statement: st, alias: change.Alias, from: table, to: table}
	condition, repeatable := "true", true
	if change.Where != nil {
		condition, repeatable, err = t.expression(ctx, change.Where, table)
		if err != nil {
			return err
		}
	}
	if change.Deletes {
		s.condition = condition + " IS NOT TRUE"
		s.alsoCompared = repeatable
		t.mayLackRows = t.mayLackRows || !repeatable
		return t.add(ctx, s)
	}
	s.values = map[int16]string{matched: condition + "::bool"}
	t.unrepeatable[matched] = !repeatable
	if err := t.add(ctx, s); err != nil {
		return err
	}
	s.values, err = t.assignments(ctx, st, change, table)
	if err != nil {
		return err
	}
	if err := t.add(ctx, s); err != nil {
		return err
	}
	var conditions []assertion // a row that is updated must meet even these
	for _, c := range table.Constraints {
		if !c.IsForeignKey() && !c.Valid {
			conditions = append(conditions, assertion{"instep_0 IS NOT TRUE OR (" + c.Condition + ")", "check constraint " + c.Name, postgres.CheckViolation})
		}
	}
	return t.assert(ctx, st, table, conditions)
}

func (t *transform) assignments(ctx context.Context, st syntax.Statement, change *syntax.RowChange, table catalog.Definition) (map[int16]string, error) {
	values := map[int16]string{}
	unrepeatable := map[int16]bool{}
	for _, c := range table.Columns {
		if c.Generated {
			values[c.Number] = ""
		}
	}
	for _, a := range change.Assignments {
		c, _ := table.Named(a.Column)
		value, repeatable := "("+cmp.Or(c.Default, "NULL")+")", c.Default == ""
		if a.Value == nil && (c.Identity || c.Generated) {
			return nil, movable(st, "it sets the generated column %s to its default", c.Name)
		}
		if a.Value != nil {
			var err error
			value, repeatable, err = t.expression(ctx, a.Value, table)
			if err != nil {
				return nil, err
			}
		}
		value = assigned(value, c)
		if change.Where != nil {
			value = fmt.Sprintf("CASE WHEN instep_0 THEN %s ELSE %s END", value, postgres.Ident(c.Name))
			repeatable = repeatable && !t.unrepeatable[matched] && !t.unrepeatable[c.Number]
		}
		values[c.Number] = collated(value, c)
		unrepeatable[c.Number] = !repeatable
	}
	maps.Copy(t.unrepeatable, unrepeatable)
	return values, nil
}

// complete gives a recipe its columns.
func (t *transform) complete(ctx context.Context, st syntax.Statement, final catalog.Definition, recipe *Rebuild) error {
	if len(t.views.Filled) == 1 {
		if err := t.add(ctx, step{statement: st, alias: "t", from: final, to: final}); err != nil {
			return err
		}
	}
	recipe.MayLackRows = t.mayLackRows
	for _, c := range final.Columns {
		stored, isStored := t.stored[c.Number]
		switch {
		case c.Generated:
		case t.carries(c.Number):
			column := ShadowColumn{Name: postgres.Ident(c.Name), Value: outputName(c.Number)}
			if !t.unrepeatable[c.Number] {
				column.Compare = column.Value
			}
			recipe.Columns = append(recipe.Columns, column)
		case !isStored || stored != c.Default || stored == "" && !c.Identity:
			return movable(st, "column %s gets its values from a definition that a later statement changes", c.Name)
		}
	}
	return nil
}
