package shadow

import (
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/syntax"
)

// SourceKey is the table's key.
func (t *Table) SourceKey() rowkey.Columns { return rowkey.New(t.Source().SQL(), t.Mapping.Key) }

// ShadowKey is the shadow's lookup key, which holds the same values.
func (t *Table) ShadowKey() rowkey.Columns {
	return t.SourceKey().On(t.Name.SQL(), t.Mapping.LookupKey)
}

// fromSource and fromShadow force the index, so that a stale estimate never turns a chunk into a scan.
func (t *Table) fromSource(alias string) string {
	return t.Source().SQL() + asAlias(alias) + " FORCE INDEX (" + syntax.Ident(t.Mapping.KeyIndex) + ")"
}

func (t *Table) fromShadow(alias string) string {
	return t.Name.SQL() + asAlias(alias) + " FORCE INDEX (" + syntax.Ident(t.Mapping.LookupIndex) + ")"
}

func column(table syntax.Name, name string) string { return table.SQL() + "." + syntax.Ident(name) }

// InsertValues gives the columns that an insert names, and their values for a row of the table.
func (t *Table) InsertValues(row string) (columns, values []string) {
	for _, f := range t.Mapping.Fills {
		value := f.Constant
		if value == "" {
			value = t.Spec.Converted(row+"."+syntax.Ident(f.From.Name), f.From, f.To)
		}
		columns = append(columns, f.To.Name)
		values = append(values, value)
	}
	return columns, values
}

func (t *Table) sourceAlias() string { return "instep_source_" + t.Spec.Token }

func (t *Table) shadowAlias() string { return "instep_shadow_" + t.Spec.Token }

// AliasLocks are the items of a LOCK TABLES that a Session needs beside the two tables themselves.
// A statement under LOCK TABLES needs a lock for each time that it names a table.
func (t *Table) AliasLocks() []string {
	return []string{
		t.Source().SQL() + asAlias(t.sourceAlias()) + " READ",
		t.Name.SQL() + asAlias(t.shadowAlias()) + " READ",
	}
}

func asAlias(alias string) string {
	if alias == "" {
		return ""
	}
	return " AS " + alias
}
