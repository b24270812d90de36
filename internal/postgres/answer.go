package postgres

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/jackc/pgx/v5/pgconn"
)

// Answer is what a statement has told its client, in a form that a second run can be compared with.
type Answer struct {
	// Formats are those in which the client has asked for the columns.
	Formats []int16
	// rows is the sum of the rows' digests, so that their order does not count.
	rows [2]uint64
	// found says that it has returned or changed a row. How many it has changed varies with the application's writes.
	found bool
}

// AddRow takes one that the statement has returned.
func (a *Answer) AddRow(values [][]byte) {
	var row []byte
	for _, value := range values {
		length := int32(len(value))
		if value == nil {
			length = -1
		}
		row = binary.BigEndian.AppendUint32(row, uint32(length))
		row = append(row, value...)
	}
	digest := sha256.Sum256(row)
	a.rows[0] += binary.BigEndian.Uint64(digest[:8])
	a.rows[1] += binary.BigEndian.Uint64(digest[8:])
}

// End takes the tag with which the statement has ended.
func (a *Answer) End(tag pgconn.CommandTag) { a.found = tag.RowsAffected() > 0 }

// CheckRepeated fails if a second run of a statement has told something else. Shown gives the statement for that error.
func (a *Answer) CheckRepeated(second *Answer, shown func() string) error {
	if a.rows == second.rows && a.found == second.found {
		return nil
	}
	return Explained(&pgconn.PgError{
		Severity: "ERROR",
		Code:     SerializationFailure,
		Message:  "instep had to run this statement a second time, and its answer was not the one that the migration has seen: " + shown(),
		Hint: "If the application has changed those rows, run the same command again. If this recurs, as with now() or generated ids, " +
			"give the work on rows a migration of its own, or pass --allow-blocking.",
	})
}
