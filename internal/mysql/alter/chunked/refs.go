package chunked

import (
	"instep/internal/mysql/syntax"
)

// tableRef is a place where SQL names a table or a view.
type tableRef struct {
	name syntax.Name
	// alias is what its columns are qualified with.
	alias string
	at    int
	// nested says that it is in a subquery, and written that it follows INSERT, REPLACE, UPDATE or DELETE FROM.
	nested, written bool
}

// level is where the tokens have come to, within one pair of parentheses.
type level struct {
	inTables  bool // a comma leads to another table
	expecting bool // the next name is a table's
	nested    bool
	written   bool
}

var (
	modifiers  = []string{"LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "LATERAL"}
	clauseEnds = []string{"WHERE", "SET", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", "EXCEPT", "INTERSECT", "RETURNING", "VALUES", ";"}
	noAliases  = []string{"JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "STRAIGHT_JOIN", "ON", "USING", "USE", "FORCE", "IGNORE", "FOR", "LOCK", "PARTITION"}
)

// tableRefs finds the tables in a statement, or in the body of a view or a stored program.
func tableRefs(ts syntax.Tokens, schema string) (refs []tableRef) {
	levels := []level{{}}
	for i, t := range ts {
		here, before := &levels[len(levels)-1], ts.At(i-1)
		switch {
		case t.Is("("):
			inner := level{inTables: here.expecting, expecting: here.expecting, nested: here.nested}
			here.expecting = false
			levels = append(levels, inner)
		case t.Is(")"):
			levels = levels[:max(1, len(levels)-1)]
		case before.IsAny(".", "FOR", "KEY"): // a column, or as in FOR UPDATE, FOR JOIN and ON DUPLICATE KEY UPDATE
		case t.IsAny("SELECT", "WITH"):
			*here = level{nested: here.nested || len(levels) > 1}
		case t.IsAny("UPDATE", "FROM", "TABLE"), t.IsAny("INSERT", "REPLACE") && !ts.At(i+1).Is("("):
			written := !t.IsAny("FROM", "TABLE") || before.IsAny("DELETE", "IGNORE", "QUICK", "LOW_PRIORITY")
			*here = level{inTables: true, expecting: true, nested: here.nested || t.Is("TABLE"), written: written}
		case t.IsAny(",", "JOIN", "STRAIGHT_JOIN"), t.Is("USING") && !ts.At(i+1).Is("("):
			here.expecting = here.inTables
			here.written = false
		case t.IsAny(clauseEnds...):
			*here = level{nested: here.nested}
		case here.expecting && t.IsName() && !t.IsAny(modifiers...):
			here.expecting = false
			name, n := ts[i:].Name(schema)
			refs = append(refs, tableRef{name: name, alias: aliasAfter(ts[i+n:], name), at: i, nested: here.nested, written: here.written})
		}
	}
	return refs
}

// aliasAfter reads what follows a table's name.
func aliasAfter(ts syntax.Tokens, table syntax.Name) string {
	if ts.HasPrefix("PARTITION", "(") {
		_, ts = ts[1:].Parenthesised()
	}
	next := ts.Skip("AS").At(0)
	if next.IsName() && !next.IsAny(noAliases...) && !next.IsAny(clauseEnds...) {
		return next.Value()
	}
	return table.Name
}

// calls returns the names that may be those of stored routines.
func calls(ts syntax.Tokens, schema string) (names []syntax.Name) {
	for i := range ts {
		name, n := ts[i:].Name(schema)
		if n > 0 && !ts.At(i-1).Is(".") && (ts.At(i+n).Is("(") || ts.At(i-1).Is("CALL")) {
			names = append(names, name)
		}
	}
	return names
}
