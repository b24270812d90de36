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
	number, own := position(after)
	t := w.state.tables()[number]
	sql := fmt.Sprintf("SELECT %s FROM (SELECT %s FROM %s WHERE %s ORDER BY %[2]s OFFSET %[5]d LIMIT 1) boundary",
		t.keyTextSQL(), t.key(""), t.table(), t.withinSQL(t.key(""), rebuild.Range{After: own}), n-1)
	keys, err := postgres.Texts(ctx, w.session.Conn, sql)
	switch {
	case err != nil:
		return "", postgres.Explained(err)
	case len(keys) > 0:
		return walkKey(number, rebuild.Key(keys[0])), nil
	case number < len(w.state.Others):
		return walkKey(number+1, ""), nil
	}
	return "", nil
}

func (w *worker) Copy(ctx context.Context, chunk rebuild.Range) (int64, error) {
	t, r := w.state.locate(chunk)
	tag, err := w.session.Conn.Exec(ctx, t.copySQL(t.withinSQL(t.key(""), r)))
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
func (w *worker) Compare(ctx context.Context, chunk rebuild.Range) (rows int64, err error) {
	t, r := w.state.locate(chunk)
	conn := w.session.Conn
	var differing *string
	var shadowHasMore bool
	if err := conn.QueryRow(ctx, compareSQL(t, r)).Scan(&rows, &differing, &shadowHasMore); err != nil {
		return rows, postgres.Explained(err)
	}
	if differing == nil && shadowHasMore {
		if err := conn.QueryRow(ctx, surplusSQL(t, r)).Scan(&differing); err != nil {
			return rows, postgres.Explained(err)
		}
	}
	if differing != nil {
		return rows, fmt.Errorf("row (%s)=%s of %s differs between the table and its shadow, and no logged write explains it\n"+
			"  something writes to the table with its triggers disabled; stop it and run the same command again", t.key(""), *differing, t.Tree.Root())
	}
	return rows, nil
}

// compareSQL selects the count of the table's rows t in a range, the first that differs from its row s in the
// shadow, and whether the shadow has more rows there. That last is known only if both keys have one order.
// Each row is one value, since the join of two wide tables would have more columns than the server allows.
func compareSQL(s *Table, r rebuild.Range) string {
	expected, stored := []string{"true"}, []string{"true"}
	for _, c := range s.Columns {
		if c.Compare != "" {
			expected = append(expected, c.Compare)
			stored = append(stored, c.Name)
		}
	}
	var names, keyInRows []string
	for i, k := range s.Key {
		names = append(names, fmt.Sprint("k", i))
		keyInRows = append(keyInRows, k.InRows()+"::"+k.NewType)
	}
	inShadowRange, hasMore := "true", "false"
	if s.Ordered {
		inShadowRange = s.withinSQL(s.shadowKey(""), r)
		hasMore = "count(s.found) <> (SELECT count(*) FROM " + s.shadow() + " WHERE " + inShadowRange + ")"
	}
	keyOfT, keyOfS := "t."+strings.Join(names, ", t."), "s."+strings.Join(names, ", s.")
	differing := fmt.Sprintf(`CASE WHEN s.found AND t.whole *= s.whole OR s.found IS NULL AND %t THEN NULL
		WHEN (%s) IN (SELECT %s FROM %s) THEN NULL ELSE ROW(%[2]s)::text END`, s.MayLackRows, keyOfT, s.newKey(""), s.log())
	table := fmt.Sprintf("(SELECT ROW(%s)::record, %s FROM %s) t (whole, %s)",
		strings.Join(expected, ", "), strings.Join(keyInRows, ", "), s.rowsSQL(s.Compared, s.withinSQL(s.key(""), r)), strings.Join(names, ", "))
	shadow := fmt.Sprintf("(SELECT true, ROW(%s)::record, %s FROM %s WHERE %s) s (found, whole, %s)",
		strings.Join(stored, ", "), s.shadowKey(""), s.shadow(), inShadowRange, strings.Join(names, ", "))
	return fmt.Sprintf("SELECT count(*), min(%s), %s FROM %s LEFT JOIN %s ON (%s) = (%s)", differing, hasMore, table, shadow, keyOfS, keyOfT)
}

// surplusSQL selects the first row in a range of an ordered shadow that the table lacks, and whose key is not in the log.
func surplusSQL(s *Table, r rebuild.Range) string {
	return fmt.Sprintf(`SELECT min(ROW(%s)::text) FROM %s s WHERE %s
		AND NOT EXISTS (SELECT FROM %s t WHERE %s AND (%s) = (%[1]s)) AND (%[1]s) NOT IN (TABLE %[7]s)`,
		s.shadowKey("s."), s.shadow(), s.withinSQL(s.shadowKey("s."), r), s.table(), s.withinSQL(s.key("t."), r), s.key("t."), s.log())
}
