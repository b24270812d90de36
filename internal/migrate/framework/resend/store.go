package resend

import (
	"context"
	"slices"
	"strings"

	"instep/internal/migrate"
)

// Store keeps the steps of one database on its server, and reads its catalog. It is called by one goroutine at a time.
type Store interface {
	// Load returns the steps in the order of their numbers. It creates nothing.
	Load(ctx context.Context) ([]Step, error)
	// Claim makes this process the only one that may write, or fails. It returns once the server has
	// ended what the Session of an unfinished step was running.
	Claim(ctx context.Context) error
	// Write removes the steps with those numbers, and then stores put unless it is nil, in one commit.
	Write(ctx context.Context, remove []int, put *Step) error
	// Describe returns the definitions of those of the objects that exist.
	Describe(ctx context.Context, objects []string) (Definitions, error)
	// History returns a digest of the committed rows of the tables for which IsHistoryTable holds.
	// It gives NoHistory if there is no such table. Otherwise a table without rows must count as one that is missing.
	History(ctx context.Context) (string, error)
}

// NoHistory stands for a history that instep cannot find. The steps may then be those of several migrations, of which
// only the last is sent again. So no answer is recalled, and a statement is answered only if its own effect shows.
const NoHistory = "none"

// Statement is DDL that commits by itself. Its JSON is a stored format.
type Statement struct {
	// Digest covers its text and whatever gives its names their meaning, such as the default database.
	Digest string `json:"digest"`
	// Opening is the digest of its first DDL, if it is a transaction.
	Opening string `json:"opening,omitempty"`
	// Computed are the values that the Digest leaves out, because the framework computes them anew each time.
	Computed []string `json:"computed,omitempty"`
	// SQL is for display: it is short, and passwords are hidden.
	SQL string `json:"sql"`
	// Objects are those that it makes, changes or removes, as Describe takes them.
	Objects []string `json:"objects"`
	// Slow says that it goes through migrate.Apply.
	Slow bool `json:"slow,omitempty"`
	// Swaps says that it may exchange two objects which look alike, so that a second run would undo the first.
	Swaps bool `json:"swaps,omitempty"`
	// Removal goes by the rows that there are now, and so is not stored.
	Removal Removal `json:"-"`
	// Session is the server's id of the connection that runs it, unless it is Slow.
	Session int64 `json:"session,omitempty"`
}

// Step is a statement that has been begun. Its JSON is a stored format.
type Step struct {
	Number    int       `json:"number"`
	History   string    `json:"history"` // as the Store gave it before the statement
	Statement Statement `json:"statement"`
	// Answers are those to the catalog queries since the statement before, by the queries' digests.
	Answers  map[string][]byte `json:"answers,omitempty"`
	Before   Definitions       `json:"before"`
	After    Definitions       `json:"after"`
	Finished bool              `json:"finished"`
}

// historyTables are those of frameworks whose names do not end in "migrations".
var historyTables = []string{"sequelizemeta", "databasechangelog", "__efmigrationshistory", "doctrine_migration_versions", "phinxlog", "atlas_schema_revisions"}

// IsHistoryTable reports whether a framework lists its finished migrations in a table of that name.
func IsHistoryTable(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, "migrations") || strings.Contains(name, "alembic_version") ||
		slices.Contains(historyTables, name) || slices.Contains(migrate.OtherToolsTables, name)
}
