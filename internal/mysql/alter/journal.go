package alter

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// journalFormat numbers the journal's tables together with all the JSON that they hold. A journal
// stays at format 1 until it gets a rebuild that captures by triggers, has several tables, or is on MariaDB.
// Format 3 adds a rebuild that is followed by a second one, which gives checks their names back.
const journalFormat = 3

// homeSchema holds the journal. Scratch schemas have names that begin with it.
const homeSchema = "instep"

// What changes every second is kept apart from the rest, because the binary log repeats a
// whole row for each update.
const createJournal = `CREATE DATABASE IF NOT EXISTS instep CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
USE instep;
CREATE TABLE IF NOT EXISTS apply_runs (
  id CHAR(32) PRIMARY KEY, status VARCHAR(16) NOT NULL, about LONGBLOB NOT NULL,
  done INT NOT NULL, digest CHAR(32) NOT NULL, changed BOOL NOT NULL, session LONGBLOB, in_flight LONGBLOB,
  hold TINYINT NOT NULL, paused BOOL NOT NULL, aborted BOOL NOT NULL,
  updated_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP, KEY (status)) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS apply_progress (
  id CHAR(32) PRIMARY KEY, progress BLOB NOT NULL, checkpoint BLOB, beat BIGINT NOT NULL DEFAULT 0) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS apply_format (version INT PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO apply_format VALUES (1)`

// journal implements migrate.Journal.
type journal struct {
	db     *mysql.DB
	exists bool
	claim  *claim // nil if this process only looks or steers
}

// erSubqueryRows is the error with which a write's guard stops it.
const erSubqueryRows mysql.Code = 1242

// write runs a holder's statement.
func (j *journal) write(ctx context.Context, sql string) error { return j.guarded(ctx, j.db, sql) }

// guarded runs statements unless the claim is lost. The pool replaces a lost connection silently, so
// without the guard a process could overwrite what its successor has stored. It travels in the same
// packet, since the process may be frozen between two.
func (j *journal) guarded(ctx context.Context, q mysql.Querier, sql string) error {
	if c := j.claim; c != nil {
		sql = fmt.Sprintf("SET @instep_claim = (SELECT 1 UNION ALL SELECT 2 FROM DUAL WHERE NOT (IS_USED_LOCK(%s) <=> %d)); %s", lockName("run", c.runID), c.owner.ID, sql)
	}
	err := mysql.Run(ctx, q, sql)
	if mysql.Is(err, erSubqueryRows) {
		return mysql.ErrLost
	}
	return err
}

// about is the part of a run that no SQL statement needs to look into.
type about struct {
	Schema string `json:"schema"`
	migrate.About
}

// open reports whether the server has a journal, and refuses one that a newer instep wrote.
func (j *journal) open(ctx context.Context) (bool, error) {
	if j.exists {
		return true, nil
	}
	row, err := mysql.QueryRow(ctx, j.db, "SELECT MAX(version) FROM instep.apply_format")
	switch {
	case mysql.Is(err, mysql.ErMissing...):
		return false, nil
	case mysql.Is(err, mysql.ErDenied...):
		return false, fmt.Errorf("cannot read instep's journal: %w\n  instep check --sql prints the GRANT that is missing", err)
	case err != nil:
		return false, err
	case row.Int(0) > journalFormat:
		return false, fmt.Errorf("the journal in database instep has format %d, and this instep reads up to format %d\n  use a newer instep", row.Int(0), journalFormat)
	}
	j.exists = !row.IsNull(0)
	return j.exists, nil
}

func (j *journal) create(ctx context.Context) error {
	if ok, err := j.open(ctx); ok || err != nil {
		return err
	}
	conn, err := j.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := mysql.Run(ctx, conn, createJournal); err != nil {
		return fmt.Errorf("cannot create instep's journal: %w\n  instep check says what is missing", err)
	}
	j.exists = true
	return nil
}

func (j *journal) raiseFormat(ctx context.Context, format int) error {
	return j.write(ctx, fmt.Sprintf("INSERT IGNORE INTO instep.apply_format VALUES (%d)", format))
}

func (j *journal) Run(ctx context.Context, id string) (*migrate.Run, error) {
	runs, err := j.read(ctx, "id = "+syntax.Literal(id))
	if err != nil || len(runs) == 0 {
		return nil, err
	}
	return runs[0], nil
}

func (j *journal) Unfinished(ctx context.Context) ([]*migrate.Run, error) {
	return j.read(ctx, "status IN ('running', 'stopped')")
}

func (j *journal) read(ctx context.Context, condition string) ([]*migrate.Run, error) {
	if ok, err := j.open(ctx); !ok {
		return nil, err
	}
	rows, err := j.db.Query(ctx, "SELECT id, status, about, done, digest, changed, session, in_flight, hold, paused, aborted, "+
		"COALESCE(progress, '{}'), IS_USED_LOCK(CONCAT('instep.run.', id)) FROM instep.apply_runs LEFT JOIN instep.apply_progress USING (id) "+
		"WHERE "+condition+" ORDER BY updated_at DESC")
	if err != nil {
		return nil, err
	}
	runs := make([]*migrate.Run, len(rows))
	for i, row := range rows {
		var a about
		if err := json.Unmarshal(bytesAt(row, 2), &a); err != nil {
			return nil, damaged(row.Text(0), err)
		}
		run := a.Run(row.Text(0), a.Schema, migrate.Status(row.Text(1)))
		run.Position = migrate.Position{Done: int(row.Int(3)), Digest: row.Text(4), Changed: row.Bool(5), Session: bytesAt(row, 6), InFlight: bytesAt(row, 7)}
		run.Controls = controlsAt(row, 8)
		run.Alive = !row.IsNull(12)
		if err := json.Unmarshal(bytesAt(row, 11), &run.Progress); err != nil {
			return nil, damaged(run.ID, err)
		}
		runs[i] = run
	}
	return runs, nil
}

func damaged(id string, err error) error {
	return fmt.Errorf("run %s in instep.apply_runs is damaged: %w", id, err)
}

func controlsAt(row mysql.Row, i int) migrate.Controls {
	return migrate.Controls{Hold: migrate.Hold(row.Int(i)), Paused: row.Bool(i + 1), Aborted: row.Bool(i + 2)}
}

func bytesAt(row mysql.Row, i int) []byte {
	if row.IsNull(i) {
		return nil
	}
	return []byte(row.Text(i))
}

func blob(b []byte) string {
	if b == nil {
		return "NULL"
	}
	return "X'" + hex.EncodeToString(b) + "'"
}

// stored lists the types that the journal holds as JSON.
type stored interface {
	about | migrate.Progress | rebuild.Checkpoint | inFlight | variables
}

func encode[T stored](value T) []byte {
	b, err := json.Marshal(value)
	if err != nil {
		panic(err) // these types hold nothing that JSON cannot
	}
	return b
}

func whereRun(id string) string { return " WHERE id = " + syntax.Literal(id) }

func (j *journal) Store(ctx context.Context, run *migrate.Run) error {
	if err := j.create(ctx); err != nil {
		return err
	}
	return j.update(ctx, cmp.Or(run.Replaces, run.ID), func(earlier *migrate.Run) string {
		return storeSQL(run, run.ControlsOver(earlier))
	})
}

func storeSQL(run *migrate.Run, controls migrate.Controls) string {
	id := syntax.Literal(run.ID)
	a := about{run.Schema, run.About()}
	values := fmt.Sprintf("status = '%s', about = %s, done = %d, digest = %s, changed = %t, session = %s, in_flight = %s, %s",
		run.Status, blob(encode(a)), run.Done, syntax.Literal(run.Digest), run.Changed, blob(run.Session), blob(run.InFlight), controlsSQL(controls))
	sql := "INSERT INTO instep.apply_runs SET id = " + id + ", " + values + " ON DUPLICATE KEY UPDATE " + values + "; "
	if run.Status == migrate.Running {
		sql += "INSERT IGNORE INTO instep.apply_progress SET id = " + id + ", progress = " + blob(encode(migrate.Progress{Phase: migrate.Preparing}))
	} else {
		sql += "DELETE FROM instep.apply_progress" + whereRun(run.ID)
	}
	if run.Replaces != "" && run.Replaces != run.ID {
		sql += "; " + forgetSQL(run.Replaces)
	}
	return sql
}

func controlsSQL(c migrate.Controls) string {
	return fmt.Sprintf("hold = %d, paused = %t, aborted = %t", c.Hold, c.Paused, c.Aborted)
}

// updateTimeout is how long, in seconds, a process that is frozen in an update keeps the run's row locked.
const updateTimeout = 5

// update locks a run's row, and commits the statements that next gives for its status and controls.
// Next is given nil if there is no such run.
func (j *journal) update(ctx context.Context, id string, next func(stored *migrate.Run) string) error {
	conn, err := j.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := mysql.Run(ctx, conn, fmt.Sprintf("SET wait_timeout = %d; START TRANSACTION", updateTimeout)); err != nil {
		return err
	}
	// Locking a row that is missing would lock its gap, and two new runs would deadlock on their inserts.
	// Only the holder of a run's claim makes its row.
	query := "SELECT status, hold, paused, aborted FROM instep.apply_runs" + whereRun(id)
	rows, err := conn.Query(ctx, query)
	if err == nil && len(rows) > 0 {
		rows, err = conn.Query(ctx, query+" FOR UPDATE")
	}
	if err != nil {
		return err
	}
	var stored *migrate.Run
	if len(rows) > 0 {
		stored = &migrate.Run{Status: migrate.Status(rows[0].Text(0)), Controls: controlsAt(rows[0], 1)}
	}
	return j.guarded(ctx, conn, next(stored)+"; COMMIT")
}

func (j *journal) Forget(ctx context.Context, id string) error {
	return j.atomically(ctx, forgetSQL(id))
}

func forgetSQL(id string) string {
	return "DELETE FROM instep.apply_runs" + whereRun(id) + "; DELETE FROM instep.apply_progress" + whereRun(id)
}

func (j *journal) atomically(ctx context.Context, sql string) error {
	conn, err := j.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return j.guarded(ctx, conn, "START TRANSACTION; "+sql+"; COMMIT")
}

func (j *journal) SaveInFlight(ctx context.Context, id string, state []byte) error {
	return j.write(ctx, inFlightSQL(id, state))
}

func inFlightSQL(id string, state []byte) string {
	return "UPDATE instep.apply_runs SET in_flight = " + blob(state) + whereRun(id)
}

// advanceSQL counts a statement as done. It is safe to repeat.
func advanceSQL(id string, a advance) string {
	sql := fmt.Sprintf("UPDATE instep.apply_runs SET done = %d, digest = %s, changed = changed OR %t, in_flight = NULL",
		a.Done, syntax.Literal(a.Digest), a.Changes)
	if a.Alters {
		sql += fmt.Sprintf(", hold = IF(hold = %d, %d, hold)", migrate.Released, migrate.Released.AfterChange())
	}
	return sql + whereRun(id) + fmt.Sprintf(" AND done < %d", a.Done)
}

func sessionSQL(id string, v variables) string {
	return "UPDATE instep.apply_runs SET session = " + blob(encode(v)) + whereRun(id)
}

func (j *journal) SaveProgress(ctx context.Context, id string, p migrate.Progress) error {
	return j.write(ctx, "UPDATE instep.apply_progress SET progress = "+blob(encode(p))+whereRun(id))
}

func (j *journal) saveCheckpoint(ctx context.Context, id string, c rebuild.Checkpoint) error {
	return j.write(ctx, "UPDATE instep.apply_progress SET checkpoint = "+blob(encode(c))+whereRun(id))
}

func (j *journal) checkpoint(ctx context.Context, id string) (c rebuild.Checkpoint, err error) {
	row, err := mysql.QueryRow(ctx, j.db, "SELECT COALESCE(checkpoint, '{}') FROM instep.apply_progress"+whereRun(id))
	if err != nil {
		return c, err
	}
	err = json.Unmarshal(bytesAt(row, 0), &c)
	return c, err
}

// fence returns once every transaction that is in the binary log is visible to readers.
// The server logs a transaction before it commits it, but commits in the order of the log,
// so a commit of our own comes after all of them.
func (j *journal) fence(ctx context.Context, id string) error {
	n, err := j.db.Exec(ctx, "UPDATE instep.apply_progress SET beat = beat + 1"+whereRun(id))
	if err == nil && n == 0 {
		return errors.New("this run's row has been deleted from instep.apply_progress")
	}
	return err
}

func (j *journal) Controls(ctx context.Context, id string) (migrate.Controls, error) {
	if err := j.claim.check(ctx, j.db); err != nil {
		return migrate.Controls{}, err
	}
	row, err := mysql.QueryRow(ctx, j.db, "SELECT hold, paused, aborted FROM instep.apply_runs"+whereRun(id))
	if err != nil {
		return migrate.Controls{}, err
	}
	return controlsAt(row, 0), nil
}

func (j *journal) Steer(ctx context.Context, id string, command migrate.Command) error {
	return j.update(ctx, id, func(stored *migrate.Run) string {
		if stored == nil || stored.Status != migrate.Running {
			return "DO 0"
		}
		return "UPDATE instep.apply_runs SET " + controlsSQL(stored.Controls.After(command)) + whereRun(id)
	})
}
