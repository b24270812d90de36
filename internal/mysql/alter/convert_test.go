package alter_test

import (
	"testing"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
	"instep/internal/testdb"
)

// When one key is compared, the server puts its constants in for the key's columns.
func TestOneRowEqualsItsCopyOnMariaDB(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	server, err := testdb.StartMariaDB(ctx)
	must(err)
	defer server.Close()
	_, err = server.DB.ExecContext(ctx, `CREATE DATABASE shop;
		CREATE TABLE shop.s (a DECIMAL(30, 12), b FLOAT, c BIT(9), d YEAR, e DATE, f TIME(3), g ENUM('x', 'y'), h CHAR(3), PRIMARY KEY (a, b, c, d, e, f, g, h));
		INSERT INTO shop.s VALUES (19.25, 35.5, 355, 1994, '2020-01-02', '-01:02:03.5', 'y', 'ab'), (1, 1, 1, 1991, '2020-01-01', 0, 'x', '');
		CREATE TABLE shop.t LIKE shop.s; INSERT INTO shop.t SELECT * FROM shop.s`)
	must(err)
	address, err := mysql.ParseAddress(server.URL("shop"))
	must(err)
	db, err := mysql.Open(ctx, address, nil)
	must(err)
	defer db.Close()
	table, err := db.Table(ctx, syntax.Name{Schema: "shop", Name: "s"})
	must(err)

	source, shadow := rowkey.New("s", table.Columns), rowkey.New("t", table.Columns)
	row, err := mysql.QueryRow(ctx, db, "SELECT "+source.Expr()+" FROM shop.s WHERE a > 1")
	must(err)
	key := []rebuild.Key{source.Parse(row.Text(0))}
	for i, c := range source {
		row, err := mysql.QueryRow(ctx, db, "SELECT COUNT(*) FROM shop.s LEFT JOIN shop.t ON "+source.Joins(shadow)+
			" WHERE "+source.In(key)+" AND (t.a IS NULL OR NOT ("+spec.Same(c.Ref, shadow[i].Ref, c.Def)+"))")
		must(err)
		if row.Int(0) != 0 {
			t.Errorf("a %s differs from its copy", c.Def.Type)
		}
	}
}
