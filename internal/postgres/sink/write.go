package sink

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate/contract"
)

func isLoaded(op change.Op) bool { return op == change.Load }

func isChange(op change.Op) bool { return op.HasRow() && op != change.Load }

// Write implements contract.Sink. A hidden generation takes its rows at once, and on many connections.
func (s *Sink) Write(ctx context.Context, to *contract.Generation, b *change.Batch) error {
	g := s.generations.get(to.ID)
	switch {
	case g == nil:
		return errNoGeneration
	case !g.stored.Hidden || !g.stored.Table.Equal(b.Table):
		return classify(s.writer.stage(ctx, g, b))
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	if err := load(ctx, conn.Conn(), g, b); err != nil {
		return classify(err)
	}
	return classify(copyIn(ctx, conn.Conn(), s.names.changesOf(g.id), &copyText{batch: b, wants: isChange, versioned: true}))
}

func copyIn(ctx context.Context, conn *pgx.Conn, table string, text *copyText) error {
	if !slices.ContainsFunc(text.batch.Ops, text.wants) {
		return nil
	}
	_, err := conn.PgConn().CopyFrom(ctx, text, "COPY "+table+" FROM STDIN")
	badValue := text.end()
	return cmp.Or(badValue, err)
}

// load stores the rows that were read from the source. Of a key that is read twice either row will do:
// if they differ, a change has come that outranks both.
func load(ctx context.Context, conn *pgx.Conn, g *generation, b *change.Batch) error {
	if !slices.ContainsFunc(b.Ops, isLoaded) {
		return nil
	}
	table := quoted(g.stored.At)
	if !g.overlaps.Load() {
		err := copyIn(ctx, conn, table, &copyText{batch: b, wants: isLoaded})
		if code := postgres.Code(err); code != postgres.UniqueViolation && code != postgres.Deadlock {
			return err
		}
		g.overlaps.Store(true)
	}
	for {
		err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			if err := run(ctx, tx, "CREATE TEMPORARY TABLE instep_loaded (LIKE "+table+") ON COMMIT DROP"); err != nil {
				return err
			}
			if err := copyIn(ctx, conn, "pg_temp.instep_loaded", &copyText{batch: b, wants: isLoaded}); err != nil {
				return err
			}
			key := strings.Join(g.stored.key(byName), ", ")
			return run(ctx, tx, "INSERT INTO "+table+" SELECT * FROM pg_temp.instep_loaded ORDER BY "+key+" ON CONFLICT DO NOTHING")
		})
		if postgres.Code(err) != postgres.Deadlock { // with a chunk that began by the plain COPY
			return err
		}
	}
}
