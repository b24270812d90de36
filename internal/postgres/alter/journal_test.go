package alter_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"instep/internal/migrate"
	"instep/internal/migrate/journaltest"
	"instep/internal/postgres"
	"instep/internal/postgres/alter"
	"instep/internal/testdb"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startServer returns a server of the test's own, a pool of its database, and the way to apply to that.
func startServer(t testing.TB) (*testdb.Postgres, *sql.DB, migrate.Opener) {
	server, err := testdb.StartPostgres(t.Context(), "18", testdb.HastyPostgres...)
	must(t, err)
	t.Cleanup(server.Close)
	address, err := postgres.ParseAddress(server.URL("postgres"))
	must(t, err)
	return server, server.DB, func(ctx context.Context) (migrate.Database, error) {
		return alter.Open(ctx, alter.Config{Address: address})
	}
}

func TestNoBreakSpace(t *testing.T) {
	_, err := new(alter.Server).Load(t.Context(), []migrate.Source{{Name: "f", Text: "SELECT 1;\nDROP\u00a0TABLE t"}})
	if err == nil || !strings.Contains(err.Error(), "f:2: ") || !strings.Contains(err.Error(), "no-break space") {
		t.Fatalf("got %v", err)
	}
}

func TestJournal(t *testing.T) {
	t.Parallel()
	server, db, open := startServer(t)
	journaltest.Run(t, journaltest.Server{
		Open: open,
		Query: func(ctx context.Context, query string) (value string, err error) {
			err = db.QueryRowContext(ctx, query).Scan(&value)
			if errors.Is(err, sql.ErrNoRows) {
				return "", nil
			}
			return value, err
		},
		Crash: func(ctx context.Context) error {
			server.Kill()
			return server.Start(ctx)
		},
		Table: "(id int, note text)",
		Hex:   "upper(encode(convert_to(note, 'UTF8'), 'hex'))",
		Enclosing: []string{
			"SELECT '\n%s\n'", "SELECT E'\\'\n%s\n'", "SELECT '\\', 1 AS \"\n%s\n\"", "/* /* */\n%s\n*/ SELECT 1", "DO $a$ BEGIN\n%s\nEND $a$",
			"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1;\n%s\nSELECT 2; END",
		},
		ReleasedID: "df3208b1a667c8317910e7151ba75a336a7477d820a60234cdb39a4893ece3cf",
	})
}
