package script

import (
	"instep/internal/mysql/syntax"
)

// madeTables are those that a script has created so far, and that still have their names.
type madeTables struct {
	fold   func(syntax.Name) syntax.Name
	tables map[syntax.Name]madeTable
	// session counts the files of a folder's plan, each of which will run by itself.
	session int
}

type madeTable struct {
	temporary bool
	session   int
}

func newMadeTables(fold func(syntax.Name) syntax.Name) *madeTables {
	return &madeTables{fold: fold, tables: map[syntax.Name]madeTable{}}
}

// follow is given each statement outside a transaction, once it has been judged.
func (m *madeTables) follow(p Part, ts syntax.Tokens) {
	written, _ := syntax.TableRefs(ts, p.Schema)
	for i, ref := range written {
		name := m.fold(ref.Name)
		switch {
		case ts.HasPrefix("CREATE") && ts.Find("IF", "NOT", "EXISTS") < 0 && ts.Find("INDEX") < 0:
			m.tables[name] = madeTable{temporary: p.Kind == syntax.Opaque, session: m.session}
		case ts.HasPrefix("DROP") && ts.Find("INDEX") < 0, ts.HasPrefix("RENAME"):
			delete(m.tables, name)
		case ts.HasPrefix("ALTER") && i > 0: // it gets the name, or the rows, of another
			delete(m.tables, name)
		}
	}
}

func (m *madeTables) find(name syntax.Name) (madeTable, bool) {
	table, found := m.tables[m.fold(name)]
	return table, found
}

// inSession reports whether a table is one that will have been made by the same apply.
func (m *madeTables) inSession(name syntax.Name) bool {
	table, found := m.find(name)
	return found && table.session == m.session
}
