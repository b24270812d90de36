package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Advance is the run's position once a statement is done.
type Advance struct {
	Done    int    `json:"done"`
	Digest  string `json:"digest"`
	Changes bool   `json:"changes"` // the statement changes more than its session
	Alters  bool   `json:"alters"`  // it is an ALTER, which uses up a cutover
}

// Advance counts a statement as done.
func (j *Journal) Advance(ctx context.Context, id string, a Advance) error {
	return j.Write(ctx, AdvanceSQL(id, a))
}

// Rewind takes back an advance: it stores the position that the run had, with a statement in flight.
func (j *Journal) Rewind(ctx context.Context, run *migrate.Run, inFlight []byte) error {
	return j.Write(ctx, fmt.Sprintf("UPDATE instep.apply_runs SET done = %d, digest = %s, in_flight = %s",
		run.Position.Done, syntax.Literal(run.Position.Digest), syntax.Blob(inFlight))+whereRun(run.ID))
}

// AdvanceSQL counts a statement as done. It is safe to repeat.
func AdvanceSQL(id string, a Advance) string {
	sql := fmt.Sprintf("UPDATE instep.apply_runs SET done = %d, digest = %s, changed = changed OR %t, in_flight = NULL",
		a.Done, syntax.Literal(a.Digest), a.Changes)
	if a.Alters {
		sql += fmt.Sprintf(", hold = IF(hold = %d, %d, hold)", migrate.Released, migrate.Released.AfterChange())
	}
	return sql + whereRun(id) + fmt.Sprintf(" AND done < %d", a.Done)
}

// InFlightSQL stores the state of the statement in flight.
func InFlightSQL(id string, state []byte) string {
	return "UPDATE instep.apply_runs SET in_flight = " + syntax.Blob(state) + whereRun(id)
}

// SessionSQL stores the values, as SQL, of the variables that a script has set.
func SessionSQL(id string, variables map[string]string) string {
	return "UPDATE instep.apply_runs SET session = " + syntax.Blob(encode(variables)) + whereRun(id)
}

// SaveCheckpoint stores how far a rebuild's copy has come.
func (j *Journal) SaveCheckpoint(ctx context.Context, id string, c rebuild.Checkpoint) error {
	return j.Write(ctx, "UPDATE instep.apply_progress SET checkpoint = "+syntax.Blob(encode(c))+whereRun(id))
}

// Checkpoint returns what SaveCheckpoint has stored, or the start.
func (j *Journal) Checkpoint(ctx context.Context, id string) (c rebuild.Checkpoint, err error) {
	row, err := mysql.QueryRow(ctx, j.db, "SELECT COALESCE(checkpoint, '{}') FROM instep.apply_progress"+whereRun(id))
	if err != nil {
		return c, err
	}
	err = json.Unmarshal(row.Bytes(0), &c)
	return c, err
}

// AwaitVisible returns once every transaction that is in the binary log is visible to readers.
// The server logs a transaction before it commits it, but commits in the order of the log,
// so a commit of our own comes after all of them.
func (j *Journal) AwaitVisible(ctx context.Context, id string) error {
	n, err := j.db.Exec(ctx, "UPDATE instep.apply_progress SET beat = beat + 1"+whereRun(id))
	if err == nil && n == 0 {
		return errors.New("this run's row has been deleted from instep.apply_progress")
	}
	return err
}
