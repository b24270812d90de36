package shadow

import (
	"context"
	"errors"
	"slices"

	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/pressure"
	"instep/internal/postgres/alter/session"
)

const mostChunkRows = 1_000_000

// filler implements rebuild.LoggedShadow, which is how package rebuild drives the copy, the comparison and the swap.
type filler struct {
	config   *Config
	settings []string // for the sessions that it opens
	log      keyLog
	dual     *dualWrite
	swapper  *swapper
}

// trimToCheckpoint removes the rows of chunks that had landed beyond the checkpoint. If the new key
// has another order they cannot be found, and the copy starts again.
func (f *filler) trimToCheckpoint(ctx context.Context) error {
	s, conn := f.config.State, f.config.Session.Conn
	switch {
	case s.Checkpoint.Copied:
		return nil
	case s.Ordered && s.Checkpoint.Through != "":
		return postgres.ExecAll(ctx, conn, "DELETE FROM "+s.shadow()+" WHERE "+s.withinSQL(rebuild.Range{After: s.Checkpoint.Through}))
	}
	if err := f.Save(ctx, rebuild.Checkpoint{}); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, conn, "TRUNCATE "+s.shadow())
}

// Size implements rebuild.Shadow.
func (f *filler) Size() rebuild.Size {
	return rebuild.Size{Rows: f.config.State.Rows, MaxChunkRows: mostChunkRows}
}

// Save implements rebuild.Shadow.
func (f *filler) Save(ctx context.Context, c rebuild.Checkpoint) error {
	f.config.State.Checkpoint = c
	return f.config.Save(ctx, f.config.Session.Server.Fenced())
}

// Pressure implements rebuild.Shadow.
func (f *filler) Pressure(ctx context.Context) string {
	return pressure.Excess(ctx, f.config.Session.Server.Pool, f.config.Session.Job.Options)
}

// Session implements rebuild.LoggedShadow.
func (f *filler) Session(ctx context.Context) (rebuild.Session, error) {
	own := f.config.Session
	sess, err := own.Server.Open(ctx, own.Job, slices.Concat(f.settings, []string{"SET max_parallel_workers_per_gather = 0"}))
	if err != nil {
		return nil, err
	}
	return &worker{session: sess, state: f.config.State, log: f.log, dual: f.dual, swapsInStream: f.config.Recording != nil}, nil
}

// Swap implements rebuild.LoggedShadow.
func (f *filler) Swap(ctx context.Context) error { return f.swapper.attempt(ctx) }

// BuildIndexes implements rebuild.Shadow. It first replays the log in the same snapshot, so that a
// duplicate or an orphan that it finds is really in the table.
func (f *filler) BuildIndexes(ctx context.Context) error {
	s := f.config.State
	if s.Indexed {
		return nil
	}
	conn, err := f.config.Session.Server.Connect(ctx, f.settings)
	if err != nil {
		return err
	}
	defer session.Close(conn)
	if err := postgres.ExecAll(ctx, conn, "BEGIN ISOLATION LEVEL REPEATABLE READ"); err != nil {
		return err
	}
	if err := f.log.replay(ctx, conn); err != nil {
		return err
	}
	if err := postgres.ExecAll(ctx, conn, s.Indexes...); err != nil {
		return err
	}
	if err := ensureKeyIndex(ctx, conn, s); err != nil {
		return err
	}
	if err := postgres.ExecAll(ctx, conn, "ANALYZE "+s.shadow()); err != nil {
		return err
	}
	if err := checkNoOrphans(ctx, conn, s); err != nil {
		return err
	}
	if err := f.config.setFlag(ctx, conn, &s.Indexed); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, conn, "COMMIT")
}

// ensureKeyIndex makes an index for the replay, if the statement has dropped the key's own.
func ensureKeyIndex(ctx context.Context, q postgres.Querier, s *State) error {
	const sql = `SELECT EXISTS (SELECT FROM pg_catalog.pg_index i
		JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
		WHERE i.indrelid = $1::text::regclass AND i.indisunique AND i.indpred IS NULL
		AND '"' || replace(a.attname, '"', '""') || '"' = $2 AND i.indnkeyatts = $3)`
	var indexed bool
	err := q.QueryRow(ctx, sql, s.shadow(), s.Key[0].Name, len(s.Key)).Scan(&indexed)
	if err != nil || indexed {
		return err
	}
	return postgres.ExecAll(ctx, q, "CREATE INDEX "+keyIndex+" ON "+s.shadow()+" ("+s.key("")+")")
}

// checkNoOrphans fails if a foreign key would refuse a row of the shadow.
func checkNoOrphans(ctx context.Context, q postgres.Querier, s *State) error {
	for _, query := range s.Orphans {
		found, err := postgres.Texts(ctx, q, query)
		if err != nil {
			return postgres.Explained(err)
		}
		if len(found) > 0 {
			return errors.New(found[0])
		}
	}
	return nil
}
