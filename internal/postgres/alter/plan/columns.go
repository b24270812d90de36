package plan

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// ShadowColumn is a column of a shadow and its value, in terms of the table's columns.
type ShadowColumn struct {
	Name  string `json:"name"` // quoted
	Value string `json:"value"`
	// Compare is the value in the column's type, if it is sure to be the same each time.
	Compare string `json:"compare,omitempty"`
}

// tableChange is an ALTER TABLE with its clone before and after. It says what becomes of each column's values.
type tableChange struct {
	statement     syntax.Statement
	before, after catalog.Definition
}

func (t tableChange) droppedColumns() []string {
	dropped := []string{}
	for _, was := range t.before.Columns {
		if _, kept := t.after.Column(was.Number); !kept {
			dropped = append(dropped, was.Name)
		}
	}
	return dropped
}

// using returns the USING with which an existing column gets its new type, or nil.
func (t tableChange) using(column string) (expression *pg.Node) {
	for _, c := range t.statement.Commands() {
		if c.Subtype == pg.AlterTableType_AT_AlterColumnType && c.Name == column {
			expression = c.Def.GetColumnDef().RawDefault
		}
	}
	return expression
}

// addedDefault returns the DEFAULT with which a column is added, or nil. A second ADD IF NOT EXISTS of it does nothing.
func (t tableChange) addedDefault(column string) *pg.Node {
	for _, c := range t.statement.Commands() {
		if definition := c.Def.GetColumnDef(); c.Subtype == pg.AlterTableType_AT_AddColumn && definition.Colname == column {
			return syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
		}
	}
	return nil
}

// shadowColumns returns the columns that are given a value when a row is copied.
func (t tableChange) shadowColumns() (columns []ShadowColumn, err error) {
	for _, now := range t.after.Columns {
		_, existed := t.before.Column(now.Number)
		expression := t.using(now.Name)
		if !existed {
			expression = t.addedDefault(now.Name)
		}
		setsDefault := func(c *pg.AlterTableCmd) bool {
			return c.Subtype == pg.AlterTableType_AT_ColumnDefault && c.Name == now.Name
		}
		column := ShadowColumn{Name: postgres.Ident(now.Name)}
		switch {
		case now.Generated:
			continue
		case expression != nil:
			column.Value, err = syntax.Expression(expression)
			if err != nil {
				return nil, err
			}
		case existed:
			column.Value = column.Name
			column.Compare = column.Name + "::" + now.Type
		case slices.ContainsFunc(t.statement.Commands(), setsDefault):
			column.Value = "NULL" // its default came after the rows
		default:
			continue // a serial, an identity, or a domain's default
		}
		columns = append(columns, column)
	}
	return columns, nil
}

// converted returns the columns that a USING gives other values.
func (t tableChange) converted() (names []string) {
	for _, now := range t.after.Columns {
		expression := t.using(now.Name)
		if expression == nil || now.Generated {
			continue
		}
		was, existed := t.before.Column(now.Number)
		if existed && !syntax.IsColumn(expression, was.Name, was.Logical().Kind == schema.Int) {
			names = append(names, now.Name)
		}
	}
	return names
}

func (t tableChange) converts(column string) bool { return slices.Contains(t.converted(), column) }

// values says what the change does to the values that a copy holds.
func (t tableChange) values() *rehearsal.ValueChange {
	v := &rehearsal.ValueChange{}
	for _, name := range t.converted() {
		v.Converted = "USING has changed the values of column " + name
	}
	for _, c := range t.statement.Commands() {
		switch c.Subtype {
		case pg.AlterTableType_AT_SetExpression, pg.AlterTableType_AT_AlterColumnType:
			if slices.ContainsFunc(t.before.Columns, func(was catalog.Column) bool { return was.Name == c.Name && was.Generated }) {
				v.Converted = "column " + c.Name + " has been computed anew"
			}
		case pg.AlterTableType_AT_AddColumn:
			if definition := c.Def.GetColumnDef(); t.addsConstant(definition) {
				v.Constant = append(v.Constant, definition.Colname)
			}
		}
	}
	return v
}

// addsConstant reports whether an added column has the same value in every row: a literal, or NULL.
func (t tableChange) addsConstant(definition *pg.ColumnDef) bool {
	if given := syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_DEFAULT).GetRawExpr(); given != nil {
		return syntax.IsConstant(given)
	}
	return slices.ContainsFunc(t.after.Columns, func(now catalog.Column) bool { return now.Name == definition.Colname && !now.Defaulted })
}
