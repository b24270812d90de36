package recorder

import (
	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
)

const (
	ownMigration = "Give the schema change and the work on rows a migration each. If one transaction holds several migrations, turn that off: " +
		"in Alembic with transaction_per_migration=True, and in Knex with --disable-transactions and exports.config = { transaction: true }."
	waysOut = ownMigration + " Or pass --allow-blocking, and the application waits until the commit."
)

var errAborted = serverError(postgres.InFailedTransaction, "current transaction is aborted, commands ignored until end of transaction block", "")

// serverError is one that the client gets as if from the server.
func serverError(code, message, hint string) error {
	return &pgconn.PgError{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: code, Message: message, Hint: hint}
}

// refusal has its way out in the message, since not every framework shows a hint.
func refusal(why, wayOut string) error {
	return serverError(postgres.NotSupported, why+"\n"+wayOut, "")
}
