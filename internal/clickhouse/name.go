package clickhouse

import "cmp"

// Name is the full name of a table, a view or a dictionary.
type Name struct{ Database, Table string }

// String gives the name for people.
func (n Name) String() string { return n.Database + "." + n.Table }

// SQL gives the name, quoted.
func (n Name) SQL() string { return Ident(n.Database) + "." + Ident(n.Table) }

// Where is the condition that finds the table in system.parts, system.columns or system.mutations.
func (n Name) Where() string {
	return "database = " + Literal(n.Database) + " AND table = " + Literal(n.Table)
}

// WhereTable is the condition that finds it in system.tables.
func (n Name) WhereTable() string {
	return "database = " + Literal(n.Database) + " AND name = " + Literal(n.Table)
}

// Compare orders names.
func (n Name) Compare(other Name) int {
	return cmp.Or(cmp.Compare(n.Database, other.Database), cmp.Compare(n.Table, other.Table))
}
