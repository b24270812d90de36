package journal

import (
	"context"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/mysql"
)

// erSubqueryRows is the error with which a write's guard stops it.
const erSubqueryRows mysql.Code = 1242

// Write runs statements that update the journal, unless the claim is lost.
func (j *Journal) Write(ctx context.Context, sql string) error { return j.guarded(ctx, j.db, sql) }

// guarded runs statements unless the claim is lost. The pool replaces a lost connection silently, so
// without the guard a process could overwrite what the next holder has stored. It travels in the same
// packet, since the process may be frozen between two.
func (j *Journal) guarded(ctx context.Context, q mysql.Querier, sql string) error {
	if c := j.claim; c != nil {
		sql = fmt.Sprintf("SET @instep_claim = (SELECT 1 UNION ALL SELECT 2 FROM DUAL WHERE NOT (IS_USED_LOCK(%s) <=> %d)); %s",
			mysql.LockName("run", c.runID), c.owner.ID, sql)
	}
	err := mysql.Run(ctx, q, sql)
	if mysql.Is(err, erSubqueryRows) {
		return mysql.ErrLost
	}
	return err
}

func (j *Journal) atomically(ctx context.Context, sql string) error {
	conn, err := j.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return j.guarded(ctx, conn, "START TRANSACTION; "+sql+"; COMMIT")
}

// updateTimeout is how long, in seconds, a process that is frozen in an update keeps the run's row locked.
const updateTimeout = 5

// update locks a run's row, and commits the statements that next gives for its status and controls.
// Next is given nil if there is no such run.
func (j *Journal) update(ctx context.Context, id string, next func(stored *migrate.Run) string) error {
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
