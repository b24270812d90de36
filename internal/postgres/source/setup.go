package source

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/replicate/contract"
)

func readInstallation(ctx context.Context, q announce.Querier) (announce.Installation, error) {
	in, err := announce.ReadInstallation(ctx, q)
	if contract.Is[announce.NewerFormatError](err) {
		return in, contract.Fatal{Err: err}
	}
	return in, err
}

// withSetupLock runs a transaction that no other instep's set-up runs beside.
func withSetupLock(ctx context.Context, pool *pgxpool.Pool, do func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if err := postgres.Serialize(ctx, tx, "setup"); err != nil {
			return err
		}
		return do(tx)
	})
}

// install sets up the event triggers if they are missing and the role may. The notice, if any, is for the user.
func install(ctx context.Context, pool *pgxpool.Pool) (in announce.Installation, notice string, err error) {
	err = withSetupLock(ctx, pool, func(tx pgx.Tx) (err error) {
		in, err = readInstallation(ctx, tx)
		if err != nil {
			return err
		}
		if in.Whole {
			if in.Owned && !in.HasSwap {
				_, err = tx.Exec(ctx, announce.AddSwapSQL())
			}
			return err
		}
		if _, err := tx.Exec(ctx, announce.SetupSQL()); err != nil {
			return err
		}
		notice = "installed the event triggers, in the schema instep_stream"
		in, err = readInstallation(ctx, tx)
		return err
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		err = nil
	}
	if !in.Enabled || !in.Usable {
		notice = "no event trigger can be used, so schema changes are found by reading the catalog, and most of them reload the table; " +
			"instep check --sql prints the set-up for an administrator"
	}
	return in, notice, err
}

// uninstall removes the event triggers if no copy uses them. It returns what it did, or "".
func uninstall(ctx context.Context, pool *pgxpool.Pool) (done string, err error) {
	const dropSQL = "DROP SCHEMA instep_stream CASCADE"
	const unusedSQL = `SELECT to_regnamespace('instep_stream') IS NOT NULL AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname ~ $1)
		AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name ~ $1 AND database = current_database())`
	err = withSetupLock(ctx, pool, func(tx pgx.Tx) error {
		var unused bool
		if err := tx.QueryRow(ctx, unusedSQL, postgres.CopyNames).Scan(&unused); err != nil || !unused {
			return err
		}
		if _, err := tx.Exec(ctx, dropSQL); err != nil {
			return err
		}
		done = "dropped the event triggers and the schema instep_stream"
		return nil
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		return "left the event triggers, which an administrator installed and can remove with: " + dropSQL, nil
	}
	return done, err
}

// Detach removes the copy's slot and publication, and the event triggers if no other copy uses
// them. It returns what it did.
func (s *Source) Detach(ctx context.Context) (done []string, err error) {
	if err := s.Lock(ctx); err != nil {
		return nil, err
	}
	in, err := readInstallation(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	dropped, err := s.slot.drop(ctx)
	if err != nil {
		return nil, err
	}
	if dropped {
		done = append(done, "dropped the slot "+s.slot.name)
	}
	dropped, err = s.publications.dropOwn(ctx, in)
	if err != nil {
		return done, err
	}
	if dropped {
		done = append(done, "dropped the publication "+s.publications.ownName)
	}
	triggers, err := uninstall(ctx, s.pool)
	if triggers != "" {
		done = append(done, triggers)
	}
	return done, err
}
