// Package journal stores runs in the database instep, and gives one process at a time the claim on a run.
//
// Once a process has made a claim, each of its writes here carries a guard, and fails with mysql.ErrLost
// if the claim has passed to another. The functions whose names end in SQL give updates that the caller
// sends along with one of the user's statements, so that the two commit together or share a packet.
//
// The tables, and all the JSON in them, are a stored format. See format.go.
package journal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

const (
	// Schema is the database that holds the journal.
	Schema = "instep"
	// ScratchPrefix begins the names of scratch databases, so that one GRANT covers them and the journal.
	ScratchPrefix = Schema + "_scratch_"
)

// Journal implements migrate.Journal.
type Journal struct {
	db     *mysql.DB
	exists bool
	claim  *Claim // nil if this process only looks or steers
}

// New returns a server's journal, which need not exist yet.
func New(db *mysql.DB) *Journal { return &Journal{db: db} }

// Run implements migrate.Journal.
func (j *Journal) Run(ctx context.Context, id string) (*migrate.Run, error) {
	runs, err := j.read(ctx, "id = "+syntax.Literal(id))
	if err != nil || len(runs) == 0 {
		return nil, err
	}
	return runs[0], nil
}

// Unfinished implements migrate.Journal.
func (j *Journal) Unfinished(ctx context.Context) ([]*migrate.Run, error) {
	return j.read(ctx, "status IN ('running', 'stopped')")
}

func (j *Journal) read(ctx context.Context, condition string) ([]*migrate.Run, error) {
	exists, err := j.open(ctx)
	if !exists {
		return nil, err
	}
	rows, err := j.db.Query(ctx, "SELECT id, status, about, done, digest, changed, session, in_flight, hold, paused, aborted, "+
		"COALESCE(progress, '{}'), IS_USED_LOCK(CONCAT('instep.run.', id)) "+
		"FROM instep.apply_runs LEFT JOIN instep.apply_progress USING (id) "+
		"WHERE "+condition+" ORDER BY updated_at DESC")
	if err != nil {
		return nil, err
	}
	runs := make([]*migrate.Run, len(rows))
	for i, row := range rows {
		var a about
		if err := json.Unmarshal(row.Bytes(2), &a); err != nil {
			return nil, damaged(row.Text(0), err)
		}
		run := a.Run(row.Text(0), a.Schema, migrate.Status(row.Text(1)))
		run.Position = migrate.Position{
			Done:     int(row.Int(3)),
			Digest:   row.Text(4),
			Changed:  row.Bool(5),
			Session:  row.Bytes(6),
			InFlight: row.Bytes(7),
		}
		run.Controls = controlsAt(row, 8)
		run.Alive = !row.IsNull(12)
		if err := json.Unmarshal(row.Bytes(11), &run.Progress); err != nil {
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

func whereRun(id string) string { return " WHERE id = " + syntax.Literal(id) }

// Store implements migrate.Journal.
func (j *Journal) Store(ctx context.Context, run *migrate.Run) error {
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
		run.Status, syntax.Blob(encode(a)), run.Position.Done, syntax.Literal(run.Position.Digest), run.Position.Changed,
		syntax.Blob(run.Position.Session), syntax.Blob(run.Position.InFlight), controlsSQL(controls))
	sql := "INSERT INTO instep.apply_runs SET id = " + id + ", " + values + " ON DUPLICATE KEY UPDATE " + values + "; "
	if run.Status == migrate.Running {
		progress := syntax.Blob(encode(migrate.Progress{Phase: migrate.Preparing}))
		sql += "INSERT IGNORE INTO instep.apply_progress SET id = " + id + ", progress = " + progress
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

// Forget implements migrate.Journal.
func (j *Journal) Forget(ctx context.Context, id string) error {
	return j.atomically(ctx, forgetSQL(id))
}

func forgetSQL(id string) string {
	return "DELETE FROM instep.apply_runs" + whereRun(id) + "; DELETE FROM instep.apply_progress" + whereRun(id)
}

// SaveInFlight implements migrate.Journal.
func (j *Journal) SaveInFlight(ctx context.Context, id string, state []byte) error {
	return j.Write(ctx, InFlightSQL(id, state))
}

// SaveProgress implements migrate.Journal.
func (j *Journal) SaveProgress(ctx context.Context, id string, p migrate.Progress) error {
	return j.Write(ctx, "UPDATE instep.apply_progress SET progress = "+syntax.Blob(encode(p))+whereRun(id))
}

// Controls implements migrate.Journal.
func (j *Journal) Controls(ctx context.Context, id string) (migrate.Controls, error) {
	if err := j.claim.Check(ctx, j.db); err != nil {
		return migrate.Controls{}, err
	}
	row, err := mysql.QueryRow(ctx, j.db, "SELECT hold, paused, aborted FROM instep.apply_runs"+whereRun(id))
	if err != nil {
		return migrate.Controls{}, err
	}
	return controlsAt(row, 0), nil
}

// Steer implements migrate.Journal.
func (j *Journal) Steer(ctx context.Context, id string, command migrate.Command) error {
	return j.update(ctx, id, func(stored *migrate.Run) string {
		if stored == nil || stored.Status != migrate.Running {
			return "DO 0"
		}
		return "UPDATE instep.apply_runs SET " + controlsSQL(stored.Controls.After(command)) + whereRun(id)
	})
}
