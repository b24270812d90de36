package spec

import (
	"strconv"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/syntax"
)

// AddressName names the index, and begins the names of the columns, that a shadow has only so
// that rows can be found by the table's key. The swap drops them.
const AddressName = "instep_address"

func (m *Mapping) chooseAddress(r *Rebuild) {
	for i, old := range m.Key {
		now, _ := r.TargetColumn(old.Name)
		name := now.Name
		if !KeepsKeys(old, now) {
			m.ConvertsKey = true
			name = AddressName + "_" + strconv.Itoa(i)
		}
		m.Address = append(m.Address, name)
	}
	m.AddressIndex = AddressName
	for _, index := range r.After.Indexes {
		if index.Visible && index.LeadsWith(m.Address) {
			m.AddressIndex = index.Name
			return
		}
	}
}

// addressColumns gives the definitions of the virtual columns that the shadow needs.
func (m *Mapping) addressColumns(r *Rebuild) []syntax.Item {
	var items []syntax.Item
	kind := "VIRTUAL"
	if r.Settings.MariaDB { // there they outlast the RENAME
		kind += " INVISIBLE"
	}
	for i, old := range m.Key {
		if now, _ := r.TargetColumn(old.Name); now.Name != m.Address[i] {
			value := Restored(syntax.Ident(now.Name), old, now)
			sql := syntax.Ident(m.Address[i]) + " " + old.FullType() + " AS (" + value + ") " + kind
			items = append(items, syntax.Item{Name: m.Address[i], SQL: sql})
		}
	}
	return items
}

// AddressSQL gives the statements that add and drop a table's address columns and index.
func (m *Mapping) AddressSQL(r *Rebuild, table syntax.Name, indexes []mysql.Index) (add, drop []string) {
	if m.AddressIndex != AddressName {
		return nil, nil
	}
	var adds, drops, explicit []string
	for _, column := range m.addressColumns(r) {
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
		ddl.Alter(table, append(ddl.KeepIndexes(explicit), "ADD INDEX "+AddressName+" ("+syntax.Idents(m.Address)+")"), ddl.InPlace),
	}
	drop = []string{
		ddl.Alter(table, []string{"DROP INDEX " + AddressName}, ddl.InPlace),
		ddl.Alter(table, drops, ddl.InPlace),
	}
	return add, drop
}
