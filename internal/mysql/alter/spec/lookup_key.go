package spec

import (
	"strconv"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/syntax"
)

// LookupKeyName names the index, and begins the names of the columns, that a shadow has only so
// that rows can be found by the table's key. The swap drops them.
const LookupKeyName = "instep_address"

func (m *Mapping) chooseLookupKey(r *Rebuild) {
	for i, old := range m.Key {
		now, _ := r.TargetColumn(old.Name)
		name := now.Name
		if !KeepsKeys(old, now) {
			m.ConvertsKey = true
			name = LookupKeyName + "_" + strconv.Itoa(i)
		}
		m.LookupKey = append(m.LookupKey, name)
	}
	m.LookupIndex = LookupKeyName
	for _, index := range r.After.Indexes {
		if index.Visible && index.LeadsWith(m.LookupKey) {
			m.LookupIndex = index.Name
			return
		}
	}
}

// lookupColumns gives the definitions of the virtual columns that the shadow needs.
func (m *Mapping) lookupColumns(r *Rebuild) []syntax.Item {
	var items []syntax.Item
	kind := "VIRTUAL"
	if r.Settings.MariaDB { // there they outlast the RENAME
		kind += " INVISIBLE"
	}
	for i, old := range m.Key {
		if now, _ := r.TargetColumn(old.Name); now.Name != m.LookupKey[i] {
			value := Restored(syntax.Ident(now.Name), old, now)
			sql := syntax.Ident(m.LookupKey[i]) + " " + old.FullType() + " AS (" + value + ") " + kind
			items = append(items, syntax.Item{Name: m.LookupKey[i], SQL: sql})
		}
	}
	return items
}

// LookupKeySQL gives the statements that add and drop a table's lookup key columns and index.
func (m *Mapping) LookupKeySQL(r *Rebuild, table syntax.Name, indexes []mysql.Index) (add, drop []string) {
	if m.LookupIndex != LookupKeyName {
		return nil, nil
	}
	var adds, drops, explicit []string
	for _, column := range m.lookupColumns(r) {
		adds = append(adds, "ADD COLUMN "+column.SQL)
		drops = append(drops, "DROP COLUMN "+syntax.Ident(column.Name))
	}
	for _, index := range indexes {
		if index.BTree && !index.Unique {
			explicit = append(explicit, index.Name)
		}
	}
	// One statement for the columns and another for the index, or the server would copy the table.
	add = []string{
		ddl.Alter(table, adds, ddl.InPlace),
		ddl.Alter(table, append(ddl.KeepIndexes(explicit), "ADD INDEX "+LookupKeyName+" ("+syntax.Idents(m.LookupKey)+")"), ddl.InPlace),
	}
	drop = []string{
		ddl.Alter(table, []string{"DROP INDEX " + LookupKeyName}, ddl.InPlace),
		ddl.Alter(table, drops, ddl.InPlace),
	}
	return add, drop
}
