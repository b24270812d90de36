package recorder

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

const (
	ownMigration = "Give the schema change and the work on rows a migration each. If one transaction holds several migrations, turn that off: " +
		"in Alembic with transaction_per_migration=True, and in Knex with --disable-transactions and exports.config = { transaction: true }."
	waysOut = ownMigration + " Or pass --allow-blocking, and the application waits until the commit."
)

var errAborted = serverError(postgres.InFailedTransaction, "current transaction is aborted, commands ignored until end of transaction block")

// serverError is one that the client gets as if from the server.
func serverError(code, message string) error {
	return &pgconn.PgError{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: code, Message: message}
}

// refusal has its way out in the message, since not every framework shows a hint.
func refusal(why, wayOut string) error {
	return serverError(postgres.NotSupported, why+"\n"+wayOut)
}

// rewording puts apply's ways out in the terms of a framework.
var rewording = strings.NewReplacer(
	"a file of its own", "a migration of its own", "a later file", "a later migration", "an earlier file", "an earlier migration",
	"another file", "another migration", "the same file", "the same migration",
	"--batch runs it in chunks", "in a migration without a transaction, --batch runs it in chunks", "rest of the file", "rest of the migration")

// reworded is an error with another text.
type reworded struct {
	text  string
	cause error
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.cause }

// inFrameworksWords also shows the statements that an apply's error names by number, since the user has never seen their SQL.
func inFrameworksWords(err error, recording *parse.Recording) error {
	if err == nil {
		return nil
	}
	text := rewording.Replace(err.Error())
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	var shown []int
	for i := 1; i < len(words); i++ {
		number, _ := strconv.Atoi(words[i]) // 0 if it is none
		if words[i-1] != "statement" || number < 1 || number > len(recording.Statements) || slices.Contains(shown, number) {
			continue
		}
		shown = append(shown, number)
		q := query.Query{Statement: syntax.Statement{SQL: recording.Statements[number-1].SQL}}
		text += fmt.Sprintf("\n  statement %d is: %s", number, q.Shown())
	}
	return reworded{text: text, cause: err}
}
