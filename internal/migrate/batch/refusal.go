package batch

import "fmt"

// unbatched is the way out that every refusal has.
const unbatched = "run it without --batch and -- instep: batch, as one transaction"

// Refuse returns the error for a statement that chunks would get wrong. The way out may be "".
func Refuse(table, why, wayOut string) error {
	if wayOut != "" {
		wayOut += ", or "
	}
	return fmt.Errorf("cannot change %s in chunks: %s\n  %s%s", table, why, wayOut, unbatched)
}

// The refusals that every engine has.

// RefuseWritten is for a statement in a written transaction.
func RefuseWritten(table string) error {
	return Refuse(table, "the statement is inside a written BEGIN ... COMMIT", "move it out of the transaction")
}

// RefuseView is for a statement that writes through a view.
func RefuseView(view string) error {
	return Refuse(view, "it is a view", "name the view's table")
}

// RefuseKeyless is for a table with no key to cut it by.
func RefuseKeyless(table string) error {
	return Refuse(table, "it has no usable key", "give it a primary key, or a unique index on plain NOT NULL columns")
}

// RefuseMovedKey is for a statement that changes each key that the table could be cut by. The culprit is what does that.
func RefuseMovedKey(table, culprit, column string) error {
	return Refuse(table, culprit+" assigns the key column "+column+", so a row could come into a later chunk again",
		"give the table a unique index on NOT NULL columns that stay as they are")
}

// RefuseSelfRead is for a statement whose later chunks would see the work of the earlier ones. Reader is what reads a table,
// and read that table, with how the statement changes it unless it is the statement's own.
func RefuseSelfRead(table, reader, read string) error {
	return Refuse(table, reader+" reads other rows of "+read+", and would see what earlier chunks have changed",
		"first store what it needs in another table with CREATE TABLE ... AS, and read that")
}

// RefuseUnstable is for a subquery that would give each chunk other rows.
func RefuseUnstable(table, what string) error {
	return Refuse(table, "a subquery has "+what+", and would give each chunk other rows",
		"first store its rows in another table with CREATE TABLE ... AS, and read that")
}
