package source

import (
	"cmp"
	"context"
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

// catalog is the wanted tables as the server has them.
type catalog map[schema.Name]*shape.Table

func (c catalog) names() []schema.Name {
	return slices.SortedFunc(maps.Keys(c), func(a, b schema.Name) int { return cmp.Compare(a.String(), b.String()) })
}

// definitions have no ids, which only a stream can give.
func (c catalog) definitions() []change.Definition {
	var all []change.Definition
	for _, name := range c.names() {
		all = append(all, change.Definition{Table: c[name].Logical("", name), Problem: c[name].Unfit, Links: c[name].Links})
	}
	return all
}

// readCatalog reads the wanted tables. It asks for those that are known even if they are not
// listed, so that one which the account may no longer see is not taken for dropped.
func (s *Source) readCatalog(ctx context.Context, known []schema.Name) (catalog, error) {
	names, err := s.listTables(ctx)
	if err != nil {
		return nil, err
	}
	// After the list: a shadow is in the journal before it is in the catalog.
	shadows, err := s.shadows(ctx)
	if err != nil {
		return nil, err
	}
	c := catalog{}
	for _, name := range slices.Concat(names, known) {
		if c[name] != nil || !s.wanted(name) || slices.Contains(shadows, name) {
			continue
		}
		if t, err := s.describe(ctx, s.db, name); err != nil {
			return nil, err
		} else if t != nil {
			c[name] = t
		}
	}
	return c, s.addIndirectLinks(ctx, c)
}

func (s *Source) databases(ctx context.Context) ([]string, error) {
	rows, err := s.db.Query(ctx, "SHOW DATABASES")
	var names []string
	for _, row := range rows {
		if name := s.nameOf(syntax.Name{Schema: row.Text(0)}).Schema; s.covers(name) {
			names = append(names, name)
		}
	}
	return names, err
}

func (s *Source) listTables(ctx context.Context) ([]schema.Name, error) {
	databases, err := s.databases(ctx)
	if err != nil {
		return nil, err
	}
	var names []schema.Name
	for _, database := range databases {
		rows, err := s.db.Query(ctx, "SHOW FULL TABLES FROM "+syntax.Ident(database))
		if err != nil && !mysql.Is(err, mysql.ErMissing...) {
			return nil, err
		}
		for _, row := range rows {
			if kind := row.Text(1); kind == "BASE TABLE" || kind == "SYSTEM VERSIONED" {
				names = append(names, s.nameOf(syntax.Name{Schema: database, Name: row.Text(0)}))
			}
		}
	}
	return names, nil
}

// describe returns nil if no table has the name.
func (s *Source) describe(ctx context.Context, q mysql.Querier, name schema.Name) (*shape.Table, error) {
	row, err := mysql.QueryRow(ctx, q, "SHOW CREATE TABLE "+sqlName(name).SQL())
	switch {
	case mysql.Is(err, mysql.ErMissing...), err == nil && row.Index("Create Table") < 0:
		return nil, nil
	case mysql.IsRefusal(err):
		return &shape.Table{Unfit: unreadable(err)}, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read the definition of %s: %w", name, err)
	}
	t := shape.Parse(row.Text(1), name.Schema, s.maria)
	s.foldLinks(t)
	return t, nil
}

func unreadable(err error) string {
	return "it cannot be read: " + strings.ReplaceAll(mysql.Message(err), "; ", ", ") + "; grant SELECT on all of it, or leave it out of tables"
}

func (s *Source) foldLinks(t *shape.Table) {
	for i, link := range t.Links {
		t.Links[i].Parent = s.nameOf(sqlName(link.Parent))
	}
}

// addIndirectLinks ties each table to the ancestors that reach it through tables which are not copied.
func (s *Source) addIndirectLinks(ctx context.Context, c catalog) error {
	others := catalog{}
	for _, t := range c {
		for i := 0; i < len(t.Links); i++ { // the list grows
			near := t.Links[i]
			if c[near.Parent] != nil {
				continue
			}
			between, read := others[near.Parent]
			if !read {
				var err error
				between, err = s.describe(ctx, s.db, near.Parent)
				if err != nil {
					return err
				}
				others[near.Parent] = between
			}
			if between == nil {
				continue
			}
			if len(between.Columns) == 0 && t.Unfit == "" {
				t.Unfit = "cascades may reach it through " + near.Parent.String() + ", which cannot be read; grant SELECT on that, or leave this one out of tables"
			}
			for _, far := range between.Links {
				var columns []string
				for _, id := range far.Columns {
					columns = append(columns, between.Columns[between.Index(id)].Name)
				}
				if link, ok := through(near, far, columns); ok {
					t.AddLink(link)
				}
			}
		}
	}
	return nil
}

// through joins a table's link to its parent with that one's link, whose columns are named.
func through(near, far change.Link, columns []string) (change.Link, bool) {
	var changed change.Action // what becomes of the table when the parent's columns change
	if change.Overlap(near.Referenced, columns) {
		changed = near.OnUpdate
	}
	link := change.Link{Columns: near.Columns, Parent: far.Parent, Referenced: far.Referenced, Indirect: true}
	if far.OnUpdate != "" {
		link.OnUpdate = changed
	}
	if far.OnDelete == change.Follow {
		link.OnDelete = near.OnDelete
	} else if far.OnDelete != "" && changed != "" {
		link.OnDelete = change.SetNull
	}
	return link, link.OnDelete != "" || link.OnUpdate != ""
}
