// Package catalog says which of a MySQL server's tables a copy wants, and reads their definitions
// as they are now. That may be far ahead of the stream, so no row of the log is decoded by them directly.
package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/mysql"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// Tables are tables by their folded names. One that the account cannot read has no columns, and is unfit.
type Tables map[schema.Name]*shape.Table

// Names are in alphabetical order.
func (ts Tables) Names() []schema.Name {
	return slices.SortedFunc(maps.Keys(ts), func(a, b schema.Name) int { return cmp.Compare(a.String(), b.String()) })
}

// Definitions have no ids, which only a stream can give.
func (ts Tables) Definitions() []change.Definition {
	var all []change.Definition
	for _, name := range ts.Names() {
		all = append(all, change.Definition{Table: ts[name].Logical("", name), Problem: ts[name].Unfit, Links: ts[name].Links})
	}
	return all
}

// Reader reads the catalog. It is safe for concurrent use.
type Reader struct {
	DB    *mysql.DB
	Scope *Scope
}

// Read reads the wanted tables. It asks for those that are known even if they are not listed, so
// that one which the account may no longer see is not taken for dropped.
func (r Reader) Read(ctx context.Context, known []schema.Name) (Tables, error) {
	names, err := r.List(ctx)
	if err != nil {
		return nil, err
	}
	// After the list: a shadow is in the journal before it is in the catalog.
	shadows, err := r.shadows(ctx)
	if err != nil {
		return nil, err
	}
	tables := Tables{}
	for _, name := range slices.Concat(names, known) {
		if tables[name] != nil || !r.Scope.Wants(name) || slices.Contains(shadows, name) {
			continue
		}
		t, err := r.Describe(ctx, r.DB, name)
		if err != nil {
			return nil, err
		}
		if t != nil {
			tables[name] = t
		}
	}
	others := Tables{}
	for _, t := range tables {
		if err := r.addIndirectLinks(ctx, t, tables, others); err != nil {
			return tables, err
		}
	}
	return tables, nil
}

// Databases lists those that may have wanted tables.
func (r Reader) Databases(ctx context.Context) ([]string, error) {
	rows, err := r.DB.Query(ctx, "SHOW DATABASES")
	var names []string
	for _, row := range rows {
		if name := r.Scope.Fold(syntax.Name{Schema: row.Text(0)}).Schema; r.Scope.covers(name) {
			names = append(names, name)
		}
	}
	return names, err
}

// List gives all tables of those databases, wanted or not.
func (r Reader) List(ctx context.Context) ([]schema.Name, error) {
	databases, err := r.Databases(ctx)
	if err != nil {
		return nil, err
	}
	var names []schema.Name
	for _, database := range databases {
		rows, err := r.DB.Query(ctx, "SHOW FULL TABLES FROM "+syntax.Ident(database))
		if err != nil && !mysql.Is(err, mysql.ErMissing...) {
			return nil, err
		}
		for _, row := range rows {
			if kind := row.Text(1); kind == "BASE TABLE" || kind == "SYSTEM VERSIONED" {
				names = append(names, r.Scope.Fold(syntax.Name{Schema: database, Name: row.Text(0)}))
			}
		}
	}
	return names, nil
}

// Describe reads one table in a session. It returns nil if no table has the name.
func (r Reader) Describe(ctx context.Context, q mysql.Querier, name schema.Name) (*shape.Table, error) {
	row, err := mysql.QueryRow(ctx, q, "SHOW CREATE TABLE "+SQLName(name).SQL())
	switch {
	case mysql.Is(err, mysql.ErMissing...), err == nil && row.Index("Create Table") < 0:
		return nil, nil
	case mysql.IsRefusal(err):
		return &shape.Table{Unfit: Unreadable(err)}, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read the definition of %s: %w", name, err)
	}
	t := shape.Parse(row.Text(1), name.Schema, r.DB.IsMariaDB())
	r.Scope.FoldLinks(t)
	return t, nil
}

// Unreadable words the server's refusal to show a table as that table's problem.
func Unreadable(err error) string {
	return "it cannot be read: " + strings.ReplaceAll(mysql.Message(err), "; ", ", ") + "; grant SELECT on all of it, or leave it out of tables"
}

// shadows lists the shadows of the rebuilds under way. Only the journal tells one that was given a
// suffix from any other table.
func (r Reader) shadows(ctx context.Context) ([]schema.Name, error) {
	rows, err := r.DB.Query(ctx, "SELECT in_flight FROM instep.apply_runs WHERE in_flight IS NOT NULL")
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
		if err := json.Unmarshal([]byte(row.Text(0)), &state); err != nil || state.Rebuild == nil {
			continue
		}
		for _, one := range append(state.Others, *state.Rebuild) {
			names = append(names, r.Scope.Fold(one.Shadow))
		}
	}
	return names, err
}

// addIndirectLinks ties a table to the ancestors whose cascades reach it through tables that are
// not copied. Others remembers those tables from one call to the next.
func (r Reader) addIndirectLinks(ctx context.Context, t *shape.Table, copied, others Tables) error {
	for i := 0; i < len(t.Links); i++ { // the list grows
		near := t.Links[i]
		if copied[near.Parent] != nil {
			continue
		}
		between, read := others[near.Parent]
		if !read {
			var err error
			between, err = r.Describe(ctx, r.DB, near.Parent)
			if err != nil {
				return err
			}
			others[near.Parent] = between
		}
		if between != nil {
			linkThrough(t, near, between)
		}
	}
	return nil
}

func linkThrough(t *shape.Table, near change.Link, between *shape.Table) {
	if len(between.Columns) == 0 && t.Unfit == "" {
		t.Unfit = "cascades may reach it through " + near.Parent.String() + ", which cannot be read; " +
			"grant SELECT on that, or leave this one out of tables"
	}
	for _, far := range between.Links {
		var columns []string
		for _, id := range far.Columns {
			columns = append(columns, between.Columns[between.Index(id)].Name)
		}
		if link, ok := shape.Through(near, far, columns); ok {
			t.AddLink(link)
		}
	}
}
