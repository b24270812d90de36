package shadow

import (
	"context"
	"slices"

	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/concurrent"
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
// has another order they cannot be found, and that table's copy starts again.
func (f *filler) trimToCheckpoint(ctx context.Context) error {
	s, conn := f.config.State, f.config.Session.Conn
	if s.Checkpoint.Copied {
		return nil
	}
	number, through := position(s.Checkpoint.Through)
	t := s.tables()[number]
	trim := "DELETE FROM " + t.shadow() + " WHERE " + t.withinSQL(t.shadowKey(""), rebuild.Range{After: through})
	if !t.Ordered || through == "" {
		restart := rebuild.Checkpoint{Through: walkKey(number, "")}
		for _, earlier := range s.tables()[:number] {
			restart.Rows += earlier.Rows
		}
		if err := f.Save(ctx, restart); err != nil {
			return err
		}
		trim = "TRUNCATE " + t.shadow()
	}
	statements := []string{trim}
	for _, later := range s.tables()[number+1:] {
		statements = append(statements, "TRUNCATE "+later.shadow())
	}
	return postgres.ExecAll(ctx, conn, statements...)
}

// Size implements rebuild.Shadow.
func (f *filler) Size() rebuild.Size {
	size := rebuild.Size{MaxChunkRows: mostChunkRows}
	for _, t := range f.config.State.tables() {
		size.Rows += t.Rows
	}
	return size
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

// PrepareSwap implements rebuild.SwapPreparer.
func (f *filler) PrepareSwap(ctx context.Context) error { return f.swapper.views.fill(ctx) }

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
	for _, t := range s.tables() {
		if err := buildIndexes(ctx, conn, t); err != nil {
			return err
		}
	}
	if err := concurrent.CheckNoOrphans(ctx, conn, s.Orphans); err != nil {
		return err
	}
	if err := f.config.setFlag(ctx, conn, &s.Indexed); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, conn, "COMMIT")
}

func buildIndexes(ctx context.Context, q postgres.Querier, t *Table) error {
	if err := postgres.ExecAll(ctx, q, t.Indexes...); err != nil {
		return err
	}
	if err := ensureKeyIndex(ctx, q, t); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, q, "ANALYZE "+t.shadow())
}

// ensureKeyIndex makes an index for the replay, if the statement has dropped the key's own.
func ensureKeyIndex(ctx context.Context, q postgres.Querier, s *Table) error {
	const sql = `SELECT EXISTS (SELECT FROM pg_catalog.pg_index i
		JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
		WHERE i.indrelid = $1::text::regclass AND i.indisunique AND i.indpred IS NULL
		AND '"' || replace(a.attname, '"', '""') || '"' = $2 AND i.indnkeyatts = $3)`
	var indexed bool
	err := q.QueryRow(ctx, sql, s.shadow(), s.Key[0].InShadow(), len(s.Key)).Scan(&indexed)
	if err != nil || indexed {
		return err
	}
	return postgres.ExecAll(ctx, q, "CREATE INDEX "+keyIndex+" ON "+s.shadow()+" ("+s.shadowKey("")+")")
}
