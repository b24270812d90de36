package source

import (
	"context"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/syntax"
)

// Check reports on the settings, the privileges and the tables.
func (s *Source) Check(ctx context.Context) ([]check.Finding, error) {
	ready, grants, err := s.preflight.readiness(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := s.catalog.Read(ctx, nil)
	if err != nil {
		return nil, err
	}
	reading, err := s.preflight.reading(ctx, grants, tables)
	if err != nil {
		return nil, err
	}
	excluded, err := s.preflight.excludedByName(ctx)
	if err != nil {
		return nil, err
	}
	retention, err := s.preflight.retention(ctx)
	version := []check.Finding{{Name: "the source is " + s.server.DB.Banner}}
	return slices.Concat(version, ready, reading, tableFindings(tables), excluded, retention), err
}

// reading reports on the account's privileges in each database.
func (p preflight) reading(ctx context.Context, grants *mysql.Grants, tables catalog.Tables) ([]check.Finding, error) {
	databases, err := p.catalog.Databases(ctx)
	if err != nil {
		return nil, err
	}
	hasKeyless := map[string]bool{}
	for name, t := range tables {
		if t.Key == nil {
			hasKeyless[name.Schema] = true
		}
	}
	var findings []check.Finding
	for _, database := range databases {
		needed := []string{"SELECT"}
		if !p.server.MariaDB && hasKeyless[database] {
			needed = append(needed, "LOCK TABLES")
		}
		f := grants.Finding("reading "+database, database, syntax.Ident(database)+".*", needed...)
		f.Optional = f.Problem != ""
		if f.Optional {
			f.Problem += ", which leaves out the tables that it cannot see, and may hold up the load of one without a key"
		}
		findings = append(findings, f)
	}
	return findings, nil
}

func tableFindings(tables catalog.Tables) []check.Finding {
	var findings []check.Finding
	for _, name := range tables.Names() {
		t := tables[name]
		problem, advice, _ := strings.Cut(t.Unfit, "; ")
		switch {
		case problem != "":
			findings = append(findings, check.Finding{Name: "table " + name.String(), Problem: problem, Advice: advice})
		case t.Key == nil && t.Links != nil:
			findings = append(findings, check.Finding{
				Name: "table " + name.String(), Optional: true, Advice: "add a primary key",
				Problem: "it has no key, so each cascade from " + t.Links[0].Parent.String() + " loads it again, and frequent ones keep it stale",
			})
		}
	}
	return findings
}

// excludedByName warns of those that are left out only for their names.
func (p preflight) excludedByName(ctx context.Context) ([]check.Finding, error) {
	names, err := p.catalog.List(ctx)
	var findings []check.Finding
	for _, name := range names {
		if p.catalog.Scope.ExcludesByName(name) {
			findings = append(findings, check.Finding{
				Name: "table " + name.String(), Optional: true, Advice: "if it is yours, rename it",
				Problem: "it is not copied, since it is named like the table of a tool that alters tables online",
			})
		}
	}
	return findings, err
}
