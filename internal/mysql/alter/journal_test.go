package alter_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"instep/internal/migrate"
	"instep/internal/migrate/journaltest"
	"instep/internal/mysql"
	"instep/internal/mysql/alter"
	"instep/internal/testdb"
)

func TestJournal(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(context.Context, ...string) (*testdb.MySQL, error){"mysql": testdb.StartMySQL, "mariadb": testdb.StartMariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, err := start(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer server.Close()
			journaltest.Run(t, contractServer(t, server))
		})
	}
}

func contractServer(t *testing.T, server *testdb.MySQL) journaltest.Server {
	if _, err := server.DB.ExecContext(t.Context(), "CREATE DATABASE contract CHARACTER SET utf8mb4"); err != nil {
		t.Fatal(err)
	}
	db, err := server.Open("contract")
	if err != nil {
		t.Fatal(err)
	}
	db.SetMaxIdleConns(0) // so that none outlives the crash
	address, err := mysql.ParseAddress(server.URL("contract"))
	if err != nil {
		t.Fatal(err)
	}
	return journaltest.Server{
		Open: func(ctx context.Context) (migrate.Database, error) { return alter.Open(ctx, address, nil) },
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
		Table: "(n INT AUTO_INCREMENT PRIMARY KEY, id INT, note TEXT)",
		Hex:   "HEX(note)",
		Enclosing: []string{
			"DO '\n%s\n'", "DO \"\n%s\n\"", "/*\n%s\n*/ DO 1", "CREATE PROCEDURE p() BEGIN DO 1;\n%s\nDO 2; END",
			"DELIMITER //\nCREATE PROCEDURE q() BEGIN DO 1;\n%s\nDO 2; END//\nDELIMITER ;\nDO 1",
		},
		ReleasedID: "71753e9e942c7c6b45fe7ede38bb42b0",
	}
}
