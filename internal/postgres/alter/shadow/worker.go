package shadow

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
)

// slowReplay is how long a replay may go unexplained.
const slowReplay = 5 * time.Second

// worker implements rebuild.Session.
type worker struct {
	session *session.Session
	state   *State
	log     keyLog
	dual    *dualWrite
	// swapsInStream says that a dual write, once begun, lasts until the swap.
	swapsInStream bool
}

func (w *worker) Close() { w.session.Close() }

func (w *worker) Boundary(ctx context.Context, after rebuild.Key, n int) (rebuild.Key, error) {
	s := w.state
	sql := fmt.Sprintf("SELECT %s FROM (SELECT %s FROM %s WHERE %s ORDER BY %[2]s OFFSET %[5]d LIMIT 1) boundary",
		s.keyTextSQL(), s.key(""), s.table(), s.withinSQL(rebuild.Range{After: after}), n-1)
	keys, err := postgres.Texts(ctx, w.session.Conn, sql)
	if err != nil || len(keys) == 0 {
		return "", postgres.Explained(err)
	}
	return rebuild.Key(keys[0]), nil
}

func (w *worker) Copy(ctx context.Context, r rebuild.Range) (int64, error) {
	tag, err := w.session.Conn.Exec(ctx, w.state.copySQL(w.state.withinSQL(r)))
	return tag.RowsAffected(), postgres.Explained(err)
}

// Replay does nothing during a dual write, when it would race with the trigger. The swap replays what is logged then.
// It is called throughout any wait for the swap, and so is where a long dual write is ended.
func (w *worker) Replay(ctx context.Context) error {
	w.dual.endIfLong()
	if !w.state.Indexed || w.dual.active() || w.state.Dual && w.swapsInStream {
		return nil
	}
	err := w.dual.checkNoWriters(ctx)
	if errors.Is(err, migrate.ErrBlocked) {
		return nil
	}
	if err != nil {
		return err
	}
	slow := time.AfterFunc(slowReplay, func() {
		w.session.Job.Tell("replaying the rows that the application has changed; the swap waits until few are left")
	})
	defer slow.Stop()
	return inOneSnapshot(ctx, w.session.Conn, func(tx pgx.Tx) error { return w.log.replay(ctx, tx) })
}

func inOneSnapshot(ctx context.Context, conn *pgx.Conn, do func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, do)
}

// Compare is exact in one statement: a row may differ only while its key is in the log.
func (w *worker) Compare(ctx context.Context, r rebuild.Range) (rows int64, err error) {
	conn := w.session.Conn
	var differing *string
	var shadowHasMore bool
	if err := conn.QueryRow(ctx, compareSQL(w.state, r)).Scan(&rows, &differing, &shadowHasMore); err != nil {
		return rows, postgres.Explained(err)
	}
	if differing == nil && shadowHasMore {
		if err := conn.QueryRow(ctx, surplusSQL(w.state, r)).Scan(&differing); err != nil {
			return rows, postgres.Explained(err)
		}
	}
	if differing != nil {
		return rows, fmt.Errorf("row (%s)=%s differs between the table and its shadow, and no logged write explains it\n"+
			"  something writes to the table with its triggers disabled; stop it and run the same command again", w.state.key(""), *differing)
	}
	return rows, nil
}

// compareSQL selects the count of the table's rows t in a range, the first that differs from its row s in the
// shadow, and whether the shadow has more rows there. That last is known only if both keys have one order.
func compareSQL(s *State, r rebuild.Range) string {
	expected, stored := []string{"true"}, []string{"true"}
	for _, c := range s.Columns {
		if c.Compare != "" {
			expected = append(expected, "t."+c.Compare)
			stored = append(stored, "s."+c.Name)
		}
	}
	inRange := s.withinSQL(r)
	inShadowRange, hasMore := "true", "false"
	if s.Ordered {
		inShadowRange = inRange
		hasMore = "count(s.instep_found) <> (SELECT count(*) FROM " + s.shadow() + " WHERE " + inRange + ")"
	}
	differing := fmt.Sprintf(`CASE WHEN s.instep_found AND ROW(%s)::record *= ROW(%s)::record THEN NULL
		WHEN (%s) IN (TABLE %s) THEN NULL ELSE ROW(%[3]s)::text END`,
		strings.Join(expected, ", "), strings.Join(stored, ", "), s.key("t."), s.log())
	return fmt.Sprintf(`SELECT count(*), min(%s), %s
		FROM (SELECT * FROM %s WHERE %s) t LEFT JOIN (SELECT *, true AS instep_found FROM %s WHERE %s) s ON (%s) = (%s)`,
		differing, hasMore, s.table(), inRange, s.shadow(), inShadowRange, s.key("s."), s.newKey("t."))
}

// surplusSQL selects the first row in a range of an ordered shadow that the table lacks, and whose key is not in the log.
func surplusSQL(s *State, r rebuild.Range) string {
	return fmt.Sprintf(`SELECT min(ROW(%s)::text) FROM %s s WHERE %s
		AND NOT EXISTS (SELECT FROM %s t WHERE %[3]s AND (%[5]s) = (%[1]s)) AND (%[1]s) NOT IN (TABLE %[6]s)`,
		s.key("s."), s.shadow(), s.withinSQL(r), s.table(), s.key("t."), s.log())
}
