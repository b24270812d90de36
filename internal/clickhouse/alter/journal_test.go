package alter_test

import (
	"context"
	"strings"
	"testing"

	"instep/internal/migrate/journaltest"
	"instep/internal/testdb"
)

func TestJournal(t *testing.T) {
	t.Parallel()
	own, err := testdb.StartClickHouse(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer own.Close()
	if _, err := own.Query(t.Context(), "CREATE DATABASE contract"); err != nil {
		t.Fatal(err)
	}
	qualify := strings.NewReplacer("TABLE ", "TABLE contract.", "FROM ", "FROM contract.", "INTO ", "INTO contract.")
	journaltest.Run(t, journaltest.Server{
		Open: opener(own.URL("contract"), nil),
		Query: func(ctx context.Context, sql string) (string, error) {
			value, err := own.Query(ctx, qualify.Replace(sql))
			return strings.TrimSpace(value), err
		},
		Crash: func(ctx context.Context) error {
			own.Kill()
			return own.Start(ctx)
		},
		Table:      "(id Int32, note String) ENGINE = MergeTree ORDER BY id",
		Hex:        "hex(note)",
		Enclosing:  []string{"SELECT '\n%s\n'", "SELECT $a$\n%s\n$a$", "/* /* */\n%s\n*/ SELECT 1"},
		ReleasedID: "704b13ee9aadc979471f5f57ac9f1d57a16c00824f529d7c26897167be768db6",
	})
}
