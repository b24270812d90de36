package source

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/replicate"
	"instep/internal/schema"
)

func sqlName(n schema.Name) syntax.Name { return syntax.Name{Schema: n.Schema, Name: n.Table} }

// nameOf gives a name in the form in which the server compares it, which is how it is copied.
func (s *Source) nameOf(n syntax.Name) schema.Name {
	n = s.db.Fold(n)
	return schema.Name{Schema: n.Schema, Table: n.Name}
}

func isInternal(database string) bool {
	return slices.Contains([]string{"mysql", "sys", "information_schema", "performance_schema", "instep"}, database) ||
		strings.HasPrefix(database, "instep_shadow_") || strings.HasPrefix(database, "instep_scratch_")
}

// historyTable is where apply records a folder of migrations.
const historyTable = "instep_migrations"

// isOwn reports whether a name is one that apply gives to a table of its own, or to one that it replaces.
func isOwn(table string) bool {
	return table == historyTable || strings.Contains(table, "_instep_new_") || strings.Contains(table, "_instep_old_")
}

// hears reports whether the stream needs a table's rows. Any table may be a parent, even one that is
// named like another tool's, or be renamed before its rows are handled. On MariaDB a shadow is the
// children's parent for as long as its RENAME has to wait.
func (s *Source) hears(table syntax.Name) bool { return s.maria || !isOwn(table.Name) }

// isScaffold reports whether a name is one that instep, pt-online-schema-change, gh-ost or spirit
// gives to a table of its own.
func isScaffold(table string) bool {
	if !strings.HasPrefix(table, "_") || isOwn(table) {
		return isOwn(table)
	}
	undated := strings.TrimRight(table, "_0123456789")
	return strings.HasPrefix(table, "_spirit_") || slices.ContainsFunc([]string{"_new", "_old", "_gho", "_ghc", "_ghk", "_del", "_chkpnt"},
		func(suffix string) bool { return strings.HasSuffix(undated, suffix) })
}

// covers reports whether a database may have wanted tables. A pattern reaches beyond the URL's
// database only if it names one.
func (s *Source) covers(database string) bool {
	home := s.nameOf(syntax.Name{Schema: s.Address.Schema()}).Schema
	return !isInternal(database) && (home == "" || database == home || slices.ContainsFunc(s.Patterns, func(pattern string) bool {
		part, _, qualified := strings.Cut(pattern, ".")
		return qualified && !strings.HasPrefix(pattern, "!") && replicate.Patterns{part + ".*"}.Match(schema.Name{Schema: database})
	}))
}

func (s *Source) wanted(name schema.Name) bool { return !isScaffold(name.Table) && s.chosen(name) }

// Lists implements replicate.Source.
func (s *Source) Lists(name schema.Name) bool { return s.wanted(name) }

// Has implements replicate.Source. A table that the account may not see is taken to be there.
func (s *Source) Has(ctx context.Context, name schema.Name) (bool, error) {
	t, err := s.describe(ctx, s.db, name)
	return t != nil, err
}

// chosen reports whether the URL and the patterns take in a table.
func (s *Source) chosen(name schema.Name) bool {
	if isInternal(name.Schema) || !s.Patterns.Match(name) {
		return false
	}
	home := s.nameOf(syntax.Name{Schema: s.Address.Schema()}).Schema
	return home == "" || name.Schema == home || slices.ContainsFunc(s.Patterns, func(pattern string) bool {
		return strings.Contains(pattern, ".") && !strings.HasPrefix(pattern, "!") && replicate.Patterns{pattern}.Match(name)
	})
}

// shadows lists the shadows of the rebuilds under way. Only the journal tells one that was given a
// suffix from any other table.
func (s *Source) shadows(ctx context.Context) ([]schema.Name, error) {
	rows, err := s.db.Query(ctx, "SELECT in_flight FROM instep.apply_runs WHERE in_flight IS NOT NULL")
	if mysql.Is(err, mysql.ErMissing...) || mysql.Is(err, mysql.ErDenied...) {
		return nil, nil
	}
	var names []schema.Name
	for _, row := range rows {
		type rebuild struct{ Shadow syntax.Name }
		var state struct {
			Rebuild *rebuild
			Others  []rebuild
		}
		if json.Unmarshal([]byte(row.Text(0)), &state) == nil && state.Rebuild != nil {
			for _, r := range append(state.Others, *state.Rebuild) {
				names = append(names, s.nameOf(r.Shadow))
			}
		}
	}
	return names, err
}
