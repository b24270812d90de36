package alter

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Marks implements migrate.Script.
func (s *script) Marks(ctx context.Context, n int) (migrate.Marks, error) {
	objects := map[syntax.Object]bool{}
	tables := map[string][]string{} // by schema
	for _, u := range s.units[:n] {
		if u.alter != nil {
			objects[syntax.Object{Type: "TABLE", Name: u.alter.Table}] = true
		}
		for _, p := range u.parts {
			ts := p.tokens()
			for _, object := range syntax.Objects(ts, p.schema) {
				objects[object] = true
			}
			if p.kind != syntax.DML {
				continue
			}
			// Which of a query's words are tables is for the catalog to say.
			for _, name := range ts.Names(p.schema) {
				name = s.db.Fold(name)
				if _, listed := tables[name.Schema]; !listed {
					var err error
					tables[name.Schema], err = s.tablesOf(ctx, name.Schema)
					if err != nil {
						return nil, err
					}
				}
				if slices.Contains(tables[name.Schema], name.Name) {
					objects[syntax.Object{Type: "TABLE", Name: name}] = true
				}
			}
		}
	}
	return s.marks(ctx, slices.Collect(maps.Keys(objects)), s.createTime)
}

func (s *Server) tablesOf(ctx context.Context, schema string) ([]string, error) {
	rows, err := s.db.Query(ctx, "SELECT table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE' AND table_schema = "+syntax.Literal(schema))
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = s.db.Fold(syntax.Name{Name: row.Text(0)}).Name
	}
	return names, err
}

func (s *Server) marks(ctx context.Context, objects []syntax.Object, born func(context.Context, syntax.Name) (string, error)) (migrate.Marks, error) {
	marks := migrate.Marks{}
	for _, object := range objects {
		name := object.Name.SQL()
		if object.Type == "DATABASE" {
			name = syntax.Ident(object.Name.Schema)
		}
		row, err := mysql.QueryRow(ctx, s.db, "SHOW CREATE "+object.Type+" "+name)
		if mysql.IsRefusal(err) {
			continue // missing, or hidden from this account
		} else if err != nil {
			return nil, err
		}
		var mark migrate.Mark
		switch object.Type {
		case "TABLE":
			mark.Shape = digest(syntax.ParseDefinition(row.Text(1)).String())
			mark.Born, err = born(ctx, object.Name)
			if err != nil {
				return nil, err
			}
		case "DATABASE", "VIEW":
			mark.Shape = digest(row.Text(1))
		default:
			mark.Shape = digest(row.Text(row.Index("SQL Original Statement", "Create Procedure", "Create Function", "Create Event")))
		}
		marks[object.Type+" "+name] = mark
	}
	return marks, nil
}

// createTime tells a table from an earlier one of its name.
func (s *Server) createTime(ctx context.Context, name syntax.Name) (string, error) {
	row, err := mysql.QueryRow(ctx, s.db, "SELECT MAX(create_time) FROM information_schema.tables WHERE table_schema = "+
		syntax.Literal(name.Schema)+" AND table_name = "+syntax.Literal(name.Name))
	if err != nil {
		return "", err
	}
	return row.Text(0), nil
}

// storageIDs changes with a TRUNCATE, an exchanged partition or a swap of like tables, none of
// which shows in a definition. It is "" without the PROCESS privilege.
func (s *Server) storageIDs(ctx context.Context, name syntax.Name) (string, error) {
	// InnoDB spells any other character as @ and a code.
	pattern := func(name string) string {
		return strings.Map(func(r rune) rune {
			if r == '_' || '0' <= r && r <= '9' || 'a' <= r|0x20 && r|0x20 <= 'z' {
				return r
			}
			return '%'
		}, name)
	}
	path := pattern(name.Schema) + "/" + pattern(name.Name)
	row, err := mysql.QueryRow(ctx, s.db, fmt.Sprintf("SELECT SUM(CRC32(CONCAT(name, table_id))) FROM %[2]s "+
		"WHERE name LIKE '%[1]s' OR name LIKE '%[1]s#%%'", path, s.db.InnoDB("tables")))
	switch {
	case mysql.Is(err, mysql.ErDenied...):
		return "", nil
	case err != nil:
		return "", err
	}
	return row.Text(0), nil
}

// tookEffect says whether a statement that was interrupted had committed.
func (s *Server) tookEffect(ctx context.Context, state *directState) (bool, error) {
	if state.Opaque {
		return false, migrate.ErrUnknownOutcome
	}
	now, err := s.marks(ctx, state.Objects, s.storageIDs)
	if err != nil || now.Equal(state.Before) {
		return false, err
	}
	if state.Columns == nil {
		return true, nil
	}
	definition, err := s.db.Definition(ctx, state.Table)
	switch {
	case err != nil && !mysql.IsRefusal(err):
		return false, err
	case !slices.Equal(definition.WithoutExpressions().Columns, state.Columns):
		return false, migrate.ErrUnknownOutcome // someone else has changed the table
	}
	return true, nil
}
