package journal

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

// Each control of a running run is the comment of a domain of its own, so that it outlives a crash.
// The script's transaction writes only the hold, so it cannot overwrite a pause that came after its snapshot.
const (
	holdControl    = "hold"
	pausedControl  = "paused"
	abortedControl = "aborted"
)

func controlName(control, id string) string { return control + "_" + shortID(id) }

// controlSQL selects one control of a run. Before format 3 it was a column of apply_progress.
func controlSQL(control, id, kind, otherwise string) string {
	const sql = `coalesce((SELECT pg_catalog.obj_description(oid, 'pg_type') FROM pg_catalog.pg_type
		WHERE typnamespace = to_regnamespace('instep') AND typname = %s)::%s, (SELECT %s FROM instep.apply_progress WHERE id = %s), %s)`
	return fmt.Sprintf(sql, postgres.Literal(controlName(control, id)), kind, control, postgres.Literal(id), otherwise)
}

func readControls(ctx context.Context, q postgres.Querier, id string) (c migrate.Controls, err error) {
	controls := []string{
		controlSQL(holdControl, id, "int", "0"),
		controlSQL(pausedControl, id, "bool", "false"),
		controlSQL(abortedControl, id, "bool", "false"),
	}
	err = q.QueryRow(ctx, "SELECT "+strings.Join(controls, ", ")).Scan(&c.Hold, &c.Paused, &c.Aborted)
	return c, err
}

func writeControl[T migrate.Hold | bool](ctx context.Context, q postgres.Querier, control, id string, value T) error {
	if err := ensureDomain(ctx, q, controlName(control, id)); err != nil {
		return err
	}
	return writeComment(ctx, q, controlName(control, id), value)
}

// writeControls writes the controls that differ from the stored ones, or all if stored is nil.
func writeControls(ctx context.Context, q postgres.Querier, id string, c migrate.Controls, stored *migrate.Controls) error {
	if stored == nil || c.Hold != stored.Hold {
		if err := writeControl(ctx, q, holdControl, id, c.Hold); err != nil {
			return err
		}
	}
	if stored == nil || c.Paused != stored.Paused {
		if err := writeControl(ctx, q, pausedControl, id, c.Paused); err != nil {
			return err
		}
	}
	if stored == nil || c.Aborted != stored.Aborted {
		return writeControl(ctx, q, abortedControl, id, c.Aborted)
	}
	return nil
}

func dropControlsSQL(id string) string {
	var domains []string
	for _, control := range []string{holdControl, pausedControl, abortedControl} {
		domains = append(domains, domain(controlName(control, id)))
	}
	return "DROP DOMAIN IF EXISTS " + strings.Join(domains, ", ")
}

// useCutover holds the run's next table again, if a cutover has let this one change.
func useCutover(ctx context.Context, q postgres.Querier, job *migrate.Job) error {
	hold := job.Controls().Hold
	if hold.AfterChange() == hold {
		return nil
	}
	return writeControl(ctx, q, holdControl, job.Run.ID, hold.AfterChange())
}

// Controls implements migrate.Journal.
func (j *Journal) Controls(ctx context.Context, id string) (migrate.Controls, error) {
	if err := j.server.CheckClaim(ctx, j.server.Pool); err != nil {
		return migrate.Controls{}, err
	}
	return readControls(ctx, j.server.Pool, id)
}

// Steer implements migrate.Journal.
func (j *Journal) Steer(ctx context.Context, id string, command migrate.Command) error {
	err := update(ctx, j.server, func(tx pgx.Tx) error {
		e, err := readEntry(ctx, tx, id)
		if err != nil || e == nil || e.Status != migrate.Running {
			return err
		}
		run, err := j.runOf(ctx, tx, e)
		if err != nil {
			return err
		}
		if e.Format == format {
			return writeControls(ctx, tx, id, run.Controls.After(command), &run.Controls)
		}
		if run.Alive {
			return fmt.Errorf("an older instep is running this apply, as %s, and would not see the command\n"+
				"  give it with that instep", run.Holder)
		}
		if err := writeControls(ctx, tx, id, run.Controls.After(command), nil); err != nil {
			return err
		}
		return e.write(ctx, tx)
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		return fmt.Errorf("cannot steer this apply: %s\n  connect as the role that runs it, or as a member of that role", postgres.Message(err))
	}
	return err
}
