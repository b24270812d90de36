// Package announce is how a Postgres database tells its copies of schema changes. It has what the
// side that changes tables (alter) and the side that follows them (source) must agree on.
//
//   - A [Description] is a table as the catalog has it. The event triggers and a catalog scan make
//     it with the same query, so the two can be compared.
//   - A [Message] is what the event triggers write to the WAL with each DDL statement. Any role can
//     write a message, so ours are signed with a secret and name their transaction.
//   - A rebuild replaces a table by its shadow. Two messages bracket that [Swap], and its [Notice] says
//     what became of the values. The [Lineage] lets the successor keep the table's id and its columns' ids.
//   - The functions and triggers are installed in the schema instep_stream. See [Installation].
//
// The JSON keys here are a stored format: they are in the WAL, in the installed functions and in each copy's state.
package announce

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// OldestVersion is the first server_version_num that a copy can follow.
const OldestVersion = 150000

// PublishesGenerated is the first server_version_num that can publish generated columns.
const PublishesGenerated = 180000

// Querier is a pool, a connection or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}
