package alter

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// touchedObjects returns what the units make, change, remove or may write to.
func touchedObjects(ctx context.Context, db *mysql.DB, units []script.Unit) ([]syntax.Object, error) {
	objects := map[syntax.Object]bool{}
	tables := tableLists{}
	for _, u := range units {
		if u.Alter != nil {
			objects[syntax.Object{Type: "TABLE", Name: u.Alter.Table}] = true
		}
		for _, p := range u.Parts {
			ts := p.Tokens()
			for _, object := range syntax.Objects(ts, p.Schema) {
				objects[object] = true
			}
			if p.Kind != syntax.DML {
				continue
			}
			// Which of a query's words are tables is for the catalog to say.
			named, err := tables.among(ctx, db, ts.Names(p.Schema))
			if err != nil {
				return nil, err
			}
			for _, name := range named {
				objects[syntax.Object{Type: "TABLE", Name: name}] = true
			}
		}
	}
	return slices.Collect(maps.Keys(objects)), nil
}

// tableLists caches the names of each schema's tables.
type tableLists map[string][]string

// among returns those of the names that tables have, folded.
func (l tableLists) among(ctx context.Context, db *mysql.DB, names []syntax.Name) (tables []syntax.Name, err error) {
	for _, name := range names {
		name = db.Fold(name)
		if _, listed := l[name.Schema]; !listed {
			l[name.Schema], err = db.TableNames(ctx, name.Schema)
			if err != nil {
				return nil, err
			}
		}
		if slices.Contains(l[name.Schema], name.Name) {
			tables = append(tables, name)
		}
	}
	return tables, nil
}

// bornFunc gives what tells a table from an earlier one of its name, for a migrate.Mark.
type bornFunc func(context.Context, *mysql.DB, syntax.Name) (string, error)

func createTime(ctx context.Context, db *mysql.DB, name syntax.Name) (string, error) {
	return db.CreateTime(ctx, name)
}

// readMarks describes those of the objects that exist.
func readMarks(ctx context.Context, db *mysql.DB, objects []syntax.Object, born bornFunc) (migrate.Marks, error) {
	marks := migrate.Marks{}
	for _, object := range objects {
		name := object.Name.SQL()
		if object.Type == "DATABASE" {
			name = syntax.Ident(object.Name.Schema)
		}
		row, err := mysql.QueryRow(ctx, db, "SHOW CREATE "+object.Type+" "+name)
		if mysql.IsRefusal(err) {
			continue // missing, or hidden from this account
		}
		if err != nil {
			return nil, err
		}
		var mark migrate.Mark
		switch object.Type {
		case "TABLE":
			mark.Shape = journal.Digest(syntax.ParseDefinition(row.Text(1)).String())
			mark.Born, err = born(ctx, db, object.Name)
			if err != nil {
				return nil, err
			}
		case "DATABASE", "VIEW":
			mark.Shape = journal.Digest(row.Text(1))
		default:
			body := row.Index("SQL Original Statement", "Create Procedure", "Create Function", "Create Event")
			mark.Shape = journal.Digest(row.Text(body))
		}
		marks[object.Type+" "+name] = mark
	}
	return marks, nil
}

// storageDigest changes with a TRUNCATE, an exchanged partition or a swap of like tables, none of
// which shows in a definition. It is "" without the PROCESS privilege.
func storageDigest(ctx context.Context, db *mysql.DB, name syntax.Name) (string, error) {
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
	row, err := mysql.QueryRow(ctx, db, fmt.Sprintf("SELECT SUM(CRC32(CONCAT(name, table_id))) FROM %[2]s "+
		"WHERE name LIKE '%[1]s' OR name LIKE '%[1]s#%%'", path, db.InnoDB("tables")))
	switch {
	case mysql.Is(err, mysql.ErDenied...):
		return "", nil
	case err != nil:
		return "", err
	}
	return row.Text(0), nil
}

// tookEffect says whether a statement that was interrupted had committed.
func tookEffect(ctx context.Context, db *mysql.DB, state *journal.Direct) (bool, error) {
	if state.Opaque {
		return false, migrate.ErrUnknownOutcome
	}
	now, err := readMarks(ctx, db, state.Objects, storageDigest)
	if err != nil || now.Equal(state.Before) {
		return false, err
	}
	if state.Columns == nil {
		return true, nil
	}
	definition, err := db.Definition(ctx, state.Table)
	switch {
	case err != nil && !mysql.IsRefusal(err):
		return false, err
	case !slices.Equal(definition.WithoutExpressions().Columns, state.Columns):
		return false, migrate.ErrUnknownOutcome // someone else has changed the table
	}
	return true, nil
}
