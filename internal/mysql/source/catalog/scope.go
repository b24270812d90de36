package catalog

import (
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
)

// Scope says which tables a copy wants, by their names alone. It asks the server nothing.
type Scope struct {
	db       *mysql.DB
	patterns mask.Patterns
	// home is the database in the source's URL, or "".
	home string
}

// NewScope takes the database from the server's address.
func NewScope(db *mysql.DB, patterns mask.Patterns) *Scope {
	return &Scope{db: db, patterns: patterns, home: db.Fold(syntax.Name{Schema: db.Address.Schema()}).Schema}
}

// SQLName gives a name in the form that can be quoted.
func SQLName(n schema.Name) syntax.Name { return syntax.Name{Schema: n.Schema, Name: n.Table} }

// Fold gives a name in the form in which the server compares it, which is how it is copied.
func (s *Scope) Fold(n syntax.Name) schema.Name {
	n = s.db.Fold(n)
	return schema.Name{Schema: n.Schema, Table: n.Name}
}

// FoldLinks folds the names of a table's parents.
func (s *Scope) FoldLinks(t *shape.Table) {
	for i, link := range t.Links {
		t.Links[i].Parent = s.Fold(SQLName(link.Parent))
	}
}

// Wants reports whether a table of a folded name is copied.
func (s *Scope) Wants(name schema.Name) bool { return !IsToolTable(name.Table) && s.matches(name) }

// ExcludesByName reports whether a table would be copied if it were not named like a tool's.
func (s *Scope) ExcludesByName(name schema.Name) bool {
	return IsToolTable(name.Table) && name.Table != historyTable && s.matches(name)
}

// matches reports whether the URL and the patterns take in a table.
func (s *Scope) matches(name schema.Name) bool {
	if IsInternal(name.Schema) || !s.patterns.Match(name) {
		return false
	}
	return s.home == "" || name.Schema == s.home || slices.ContainsFunc(s.patterns, func(pattern string) bool {
		return strings.Contains(pattern, ".") && !strings.HasPrefix(pattern, "!") && mask.Patterns{pattern}.Match(name)
	})
}

// covers reports whether a database may have wanted tables. A pattern reaches beyond the URL's
// database only if it names one.
func (s *Scope) covers(database string) bool {
	if IsInternal(database) {
		return false
	}
	return s.home == "" || database == s.home || slices.ContainsFunc(s.patterns, func(pattern string) bool {
		part, _, qualified := strings.Cut(pattern, ".")
		return qualified && !strings.HasPrefix(pattern, "!") && mask.Patterns{part + ".*"}.Match(schema.Name{Schema: database})
	})
}

// IsInternal reports whether a database is the server's own or instep's.
func IsInternal(database string) bool {
	return slices.Contains([]string{"mysql", "sys", "information_schema", "performance_schema", "instep"}, database) ||
		strings.HasPrefix(database, "instep_shadow_") || strings.HasPrefix(database, "instep_scratch_")
}

// historyTable is where apply records a folder of migrations.
const historyTable = "instep_migrations"

// IsApplyTable reports whether a name is one that apply gives to a table of its own, or to one that it replaces.
func IsApplyTable(table string) bool {
	return table == historyTable || strings.Contains(table, "_instep_new_") || strings.Contains(table, "_instep_old_")
}

// toolSuffixes end the names of other tools' tables, but for a date.
var toolSuffixes = []string{"_new", "_old", "_gho", "_ghc", "_ghk", "_del", "_chkpnt"}

// IsToolTable reports whether a name is one that instep, pt-online-schema-change, gh-ost or spirit
// gives to a table of its own.
func IsToolTable(table string) bool {
	if IsApplyTable(table) || strings.HasPrefix(table, "_spirit_") {
		return true
	}
	undated := strings.TrimRight(table, "_0123456789")
	return strings.HasPrefix(table, "_") && slices.ContainsFunc(toolSuffixes, func(suffix string) bool { return strings.HasSuffix(undated, suffix) })
}
