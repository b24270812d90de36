package alter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/source"
)

const (
	mostChunkRows = 1_000_000
	// fewKeys is how many logged keys are replayed through the indexes, whatever the planner makes
	// of a log that it has no statistics for.
	fewKeys = 50_000
	// slowReplay is how long a replay may go unexplained.
	slowReplay = 5 * time.Second
)

// shadow implements rebuild.LoggedShadow.
//
// The log of changed keys is written in the application's own transactions, so it survives anything
// and needs no second look after a restart. All its keys are replayed in one snapshot, which leaves
// the shadow equal to the table as of that snapshot. So a row that breaks a constraint is a true
// fault, nothing is parked, and the keys never leave the server.
type shadow struct {
	*blueprint
	script      *script
	conn        *pgx.Conn
	job         *migrate.Job
	transaction transaction
	state       *state
	settings    []string
	dual        *dualPhase
	// subscriptionsReady says that this process has prepared the subscriptions to the table, and the subscribers of it.
	subscriptionsReady bool
	notice             *source.Notice
}

// record sets a flag in the transaction's entry in the journal. Repeating the transaction sets it again.
func (h *shadow) record(ctx context.Context, q postgres.Querier, flag *bool) error {
	if err := postgres.ExecAll(ctx, q, asConnected); err != nil {
		return err
	}
	*flag = true
	return h.state.save(ctx, q, h.job)
}

// trim removes the rows of chunks that had landed beyond the checkpoint.
func (h *shadow) trim(ctx context.Context) error {
	switch {
	case h.Checkpoint.Copied:
		return nil
	case h.Ordered && h.Checkpoint.Through != "":
		return postgres.ExecAll(ctx, h.conn, "DELETE FROM "+h.shadow()+" WHERE "+h.within(rebuild.Range{After: h.Checkpoint.Through}))
	}
	h.Checkpoint = rebuild.Checkpoint{}
	if err := h.state.save(ctx, h.script.asHolder(), h.job); err != nil {
		return err
	}
	return postgres.ExecAll(ctx, h.conn, "TRUNCATE "+h.shadow())
}

// Size implements rebuild.Shadow.
func (h *shadow) Size() rebuild.Size { return rebuild.Size{Rows: h.Rows, MaxChunkRows: mostChunkRows} }

// Save implements rebuild.Shadow.
func (h *shadow) Save(ctx context.Context, c rebuild.Checkpoint) error {
	h.Checkpoint = c
	return h.state.save(ctx, h.script.asHolder(), h.job)
}

// describe names a row for people.
func (h *shadow) describe(key rebuild.Key) string {
	return "(" + h.key("%[1]s") + ")=" + string(key)
}

// BuildIndexes implements rebuild.Shadow.
func (h *shadow) BuildIndexes(ctx context.Context) error {
	if h.Indexed {
		return nil
	}
	conn, err := h.script.session(ctx, h.settings)
	if err != nil {
		return err
	}
	defer closeConn(conn)
	if err := postgres.ExecAll(ctx, conn, "BEGIN ISOLATION LEVEL REPEATABLE READ"); err != nil {
		return err
	}
	if err := h.replay(ctx, conn); err != nil {
		return err
	}
	if err := postgres.ExecAll(ctx, conn, h.Indexes...); err != nil {
		return err
	}
	var keyed bool
	err = conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_index i JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
		WHERE i.indrelid = $1::text::regclass AND i.indisunique AND i.indpred IS NULL AND '"' || replace(a.attname, '"', '""') || '"' = $2 AND i.indnkeyatts = $3)`, h.shadow(), h.Key[0].Name, len(h.Key)).Scan(&keyed)
	if err == nil && !keyed {
		err = postgres.ExecAll(ctx, conn, "CREATE INDEX instep_by_old_key ON "+h.shadow()+" ("+h.key("%[1]s")+")")
	}
	if err == nil {
		err = postgres.ExecAll(ctx, conn, "ANALYZE "+h.shadow())
	}
	if err == nil {
		err = h.findOrphans(ctx, conn)
	}
	if err == nil {
		err = h.record(ctx, conn, &h.Indexed)
	}
	if err != nil {
		return err
	}
	return postgres.ExecAll(ctx, conn, "COMMIT")
}

func (h *shadow) findOrphans(ctx context.Context, q postgres.Querier) error {
	for _, query := range h.Orphans {
		if found, err := postgres.Texts(ctx, q, query); err != nil {
			return postgres.Explained(err)
		} else if len(found) > 0 {
			return errors.New(found[0])
		}
	}
	return nil
}

// replay brings the rows of all logged keys up to date. It needs a transaction with one snapshot,
// or a table without writers.
func (h *shadow) replay(ctx context.Context, q postgres.Querier) error {
	var logged int
	if err := q.QueryRow(ctx, fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s LIMIT %d) some_keys", h.log(), fewKeys)).Scan(&logged); err != nil || logged == 0 {
		return postgres.Explained(err)
	}
	plan, restore := "ANALYZE "+h.log(), ""
	if h.Indexed && logged < fewKeys {
		plan, restore = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_seqscan = off", "RESET enable_hashjoin; RESET enable_mergejoin; RESET enable_seqscan"
	}
	return postgres.ExecAll(ctx, q, slices.Concat([]string{plan}, h.replaying(), []string{restore})...)
}

func (h *shadow) replaying() []string {
	return []string{fmt.Sprintf("DELETE FROM %s WHERE (%s) IN (SELECT %s FROM %s)", h.shadow(), h.key("%[1]s"), h.key("%[1]s::%[3]s"), h.log()),
		h.insert(fmt.Sprintf("(%s) IN (TABLE %s)", h.key("%[1]s"), h.log())), "DELETE FROM " + h.log()}
}

// within is the condition for a range. A key is the JSON array of its columns' texts.
func (h *shadow) within(r rebuild.Range) string {
	conditions := []string{"true"}
	for i, bound := range []rebuild.Key{r.After, r.Through} {
		var values []string
		if json.Unmarshal([]byte(bound), &values) != nil {
			continue // that end is open
		}
		for j := range values {
			values[j] = postgres.EscapedLiteral(values[j]) + "::" + h.Key[j].Type
		}
		conditions = append(conditions, fmt.Sprintf("(%s) %s (%s)", h.key("%[1]s"), []string{">", "<="}[i], strings.Join(values, ", ")))
	}
	return strings.Join(conditions, " AND ")
}

// Session implements rebuild.LoggedShadow.
func (h *shadow) Session(ctx context.Context) (rebuild.Session, error) {
	conn, err := h.script.session(ctx, append(h.settings[:len(h.settings):len(h.settings)], "SET max_parallel_workers_per_gather = 0"))
	return &worker{h, conn}, err
}

// worker implements rebuild.Session.
type worker struct {
	*shadow
	conn *pgx.Conn
}

func (w *worker) Close() { closeConn(w.conn) }

func (w *worker) keyText() string { return "to_json(ARRAY[" + w.key("%[1]s::text") + "])::text" }

func (w *worker) Boundary(ctx context.Context, after rebuild.Key, n int) (rebuild.Key, error) {
	keys, err := postgres.Texts(ctx, w.conn, fmt.Sprintf("SELECT %s FROM (SELECT %s FROM %s WHERE %s ORDER BY %[2]s OFFSET %[5]d LIMIT 1) boundary",
		w.keyText(), w.key("%[1]s"), w.table(), w.within(rebuild.Range{After: after}), n-1))
	return rebuild.Key(append(keys, "")[0]), postgres.Explained(err)
}

func (w *worker) Copy(ctx context.Context, r rebuild.Range) (int64, error) {
	tag, err := w.conn.Exec(ctx, w.insert(w.within(r)))
	return tag.RowsAffected(), postgres.Explained(err)
}

// Replay implements rebuild.Session. In the dual phase that would race with the trigger, and is left to the swap.
// It is called throughout any wait for the swap, and so is where a long dual phase ends.
func (w *worker) Replay(ctx context.Context) error {
	w.dual.endIfLong()
	if !w.Indexed || w.dual.active() || w.Dual && w.script.stream != nil {
		return nil
	}
	if err := w.dual.checkNoWriters(ctx); errors.Is(err, migrate.ErrBlocked) {
		return nil
	} else if err != nil {
		return err
	}
	slow := time.AfterFunc(slowReplay, func() {
		w.job.Tell("replaying the rows that the application has changed; the swap waits until few are left")
	})
	defer slow.Stop()
	return pgx.BeginTxFunc(ctx, w.conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error { return w.replay(ctx, tx) })
}

// Compare is exact in one statement: a row may differ only while its key is in the log.
func (w *worker) Compare(ctx context.Context, r rebuild.Range) (rows int64, err error) {
	expected, stored := []string{"true"}, []string{"true"}
	for _, c := range w.Columns {
		if c.Compare != "" {
			expected, stored = append(expected, "t."+c.Compare), append(stored, "s."+c.Name)
		}
	}
	shadowRange, unmatched := "true", "false"
	if w.Ordered {
		shadowRange = w.within(r)
		unmatched = "count(s.instep_found) <> (SELECT count(*) FROM " + w.blueprint.shadow() + " WHERE " + shadowRange + ")"
	}
	var differing *string
	var surplus bool
	err = w.conn.QueryRow(ctx, fmt.Sprintf(`SELECT count(*), min(CASE
		  WHEN s.instep_found AND ROW(%s)::record *= ROW(%s)::record THEN NULL WHEN (%s) IN (TABLE %s) THEN NULL ELSE ROW(%[3]s)::text END), %[11]s
		FROM (SELECT * FROM %[5]s WHERE %[6]s) t LEFT JOIN (SELECT *, true AS instep_found FROM %[7]s WHERE %[8]s) s ON (%[9]s) = (%[10]s)`,
		strings.Join(expected, ", "), strings.Join(stored, ", "), w.key("t.%[1]s"), w.log(), w.table(), w.within(r), w.blueprint.shadow(), shadowRange,
		w.key("s.%[1]s"), w.key("t.%[1]s::%[3]s"), unmatched)).Scan(&rows, &differing, &surplus)
	if err == nil && differing == nil && surplus {
		err = w.conn.QueryRow(ctx, fmt.Sprintf(`SELECT min(ROW(%s)::text) FROM %s s WHERE %s AND NOT EXISTS (SELECT FROM %s t WHERE %[3]s AND (%[5]s) = (%[1]s)) AND (%[1]s) NOT IN (TABLE %[6]s)`,
			w.key("s.%[1]s"), w.blueprint.shadow(), shadowRange, w.table(), w.key("t.%[1]s"), w.log())).Scan(&differing)
	}
	if err == nil && differing != nil {
		err = fmt.Errorf("row %s differs between the table and its shadow, and no logged write explains it\n"+
			"  something writes to the table with its triggers disabled; stop it and run the same command again", w.describe(rebuild.Key(*differing)))
	}
	return rows, postgres.Explained(err)
}
