package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// fetchSize is about the bytes that the writer reads from a cursor at once.
const fetchSize = 4 << 20

var errMovedOn = contract.Reloadf("its copy has just changed")

// Scan implements contract.Sink. Rows are matched on the key of the batch's own table.
func (s *Sink) Scan(ctx context.Context, g *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	if keys != nil && keys.Len() == 0 {
		return nil
	}
	var stopped error
	pass := func(values []schema.Value, stamp uint64) error {
		stopped = emit(values, stamp)
		return stopped
	}
	cursor, l, err := s.declare(ctx, g, keys)
	if err != nil {
		return classify(err)
	}
	if cursor != "" {
		err = s.writer.fetch(ctx, cursor, l, pass)
	} else {
		err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.scanCommitted(ctx, tx, g, keys, pass) })
	}
	if stopped != nil {
		return stopped
	}
	return classify(err)
}

func (s *Sink) scanCommitted(ctx context.Context, tx pgx.Tx, want *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	// The lock keeps the table as its record has it.
	if err := run(ctx, tx, "LOCK TABLE ONLY "+quoted(s.names.forReaders(want.Table.Name))+" IN ACCESS SHARE MODE"); err != nil {
		return err
	}
	g, err := s.state.readGeneration(ctx, tx, want.ID)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && !g.stored.Table.Equal(want.Table) {
		return errMovedOn
	}
	if err != nil {
		return err
	}
	sql, params, err := g.query(ctx, tx, s.names, keys)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := tx.Conn().PgConn().ExecParams(ctx, sql, params, nil, nil, nil)
	if err := read(result, g.stored, emit); err != nil {
		cancel()
		_, _ = result.Close() // cancelled
		return err
	}
	_, err = result.Close()
	return err
}

// declare makes a cursor in the writer's session, if only that can see all of the generation. Otherwise it returns "".
func (s *Sink) declare(ctx context.Context, want *contract.Generation, keys *change.Batch) (cursor string, l *layout, err error) {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	g := s.generations.get(want.ID)
	if s.writer.conn == nil || g == nil || !g.stored.Hidden && !g.pending() {
		return "", nil, nil
	}
	if !g.next.Table.Equal(want.Table) {
		return "", nil, errMovedOn
	}
	cursor, err = s.writer.declare(ctx, g, keys)
	return cursor, g.next, err
}

// declare makes a cursor over a generation's rows, with its pending changes.
func (w *session) declare(ctx context.Context, g *generation, keys *change.Batch) (cursor string, err error) {
	if err := w.spill(ctx, g); err != nil {
		return "", err
	}
	sql, params, err := g.query(ctx, w.conn, w.state.names, keys)
	if err != nil {
		return "", err
	}
	w.lastTemporary++
	cursor = fmt.Sprint("instep_scan_", w.lastTemporary)
	_, err = w.conn.PgConn().ExecParams(ctx, "DECLARE "+cursor+" NO SCROLL CURSOR WITH HOLD FOR "+sql, params, nil, nil, nil).Close()
	return cursor, err
}

// fetch reads a cursor and closes it. It takes the mutex itself, and leaves that free while it emits,
// since the caller may write meanwhile.
func (w *session) fetch(ctx context.Context, cursor string, l *layout, emit contract.Emit) (err error) {
	inSession := func(sql string, each contract.Emit) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.conn == nil {
			return errUnclaimed
		}
		result := w.conn.PgConn().ExecParams(ctx, sql, nil, nil, nil, nil)
		err := read(result, l, each)
		_, closing := result.Close()
		return errors.Join(err, closing)
	}
	defer func() {
		closeErr := inSession("CLOSE "+cursor, nil)
		err = errors.Join(err, closeErr)
	}()
	batch := change.NewBatch(l.Table)
	var values []schema.Value
	for rows := 16; ; rows = max(1, min(4*rows, rows*fetchSize/batch.Size())) {
		batch.Reset()
		err := inSession(fmt.Sprintf("FETCH %d FROM %s", rows, cursor), func(values []schema.Value, _ uint64) error {
			batch.Add(change.Load, change.Version{}, time.Time{}, values)
			return nil
		})
		for row := 0; row < batch.Len() && err == nil; row++ {
			values = batch.Row(row, values)
			err = emit(values, 0)
		}
		if err != nil || batch.Len() < rows {
			return err
		}
	}
}

// query selects a stamp and the values of the generation's rows, with its pending changes.
func (g *generation) query(ctx context.Context, q querier, names naming, keys *change.Batch) (sql string, params [][]byte, err error) {
	r, err := describe(ctx, q, g.oid, g.stored.At)
	if err != nil {
		return "", nil, err
	}
	if r == nil || compare(r, g.stored, g.stored, false).damaged {
		return "", nil, errDamaged
	}
	l := g.next
	filter := "true"
	if keys != nil {
		filter, params = matching(r, l, keys)
	}
	columns := l.each(byID)
	changes := g.changes(names)
	stored := "SELECT t.xmin::text AS stamp, " + l.from(g.stored, of("t", byName), g.fills) + " FROM ONLY " + r.String() + " t"
	stored = "SELECT * FROM (" + stored + ") s WHERE " + filter
	switch {
	case changes == "":
		return stored, params, nil
	case len(l.Table.Key) == 0:
		all := weighted(l, "SELECT * FROM ("+changes+") s WHERE "+filter) +
			" UNION ALL SELECT 1, " + columns + " FROM (" + stored + ") s"
		return "SELECT '0', " + columns + " FROM (" + totals(l, all) + ") totals, generate_series(1, total)", params, nil
	}
	return fmt.Sprintf(`WITH changed AS MATERIALIZED (%s) SELECT '0', %s FROM changed s WHERE NOT deleted AND %s
		UNION ALL SELECT * FROM (%s) t WHERE NOT EXISTS (SELECT FROM changed s WHERE %s)`,
		latest(l, changes), columns, filter, stored, r.sameKey(l, of("t", byID), of("s", byID))), params, nil
}

// matching is a condition on rows called s.
func matching(r *relation, l *layout, keys *change.Batch) (condition string, params [][]byte) {
	var arrays, names, matches []string
	for n, i := range keys.Table.KeyIndexes() {
		c := keys.Table.Columns[i]
		texts := []byte{}
		for row := range keys.Len() {
			v := keys.Columns[i].At(row)
			if v != nil {
				v = appendValue([]byte{}, &c.Type, v)
			}
			if slices.Contains(v, 0) {
				v = nil // no stored text has it
			}
			texts = schema.AppendElement(texts, v)
		}
		params = append(params, []byte(schema.Type{Kind: schema.Text, Array: true}.Format(texts)))
		arrays = append(arrays, fmt.Sprintf("$%d::text[]", n+1))
		names = append(names, byID(c))
		matches = append(matches, fmt.Sprintf("s.%s %s k.%[1]s::%[3]s", byID(c), r.equals(l, c.ID), l.Types[c.ID]))
	}
	condition = fmt.Sprintf("EXISTS (SELECT FROM unnest(%s) k (%s) WHERE %s)",
		strings.Join(arrays, ", "), strings.Join(names, ", "), strings.Join(matches, " AND "))
	return condition, params
}

// read emits the rows of a query from generation.query.
func read(result *pgconn.ResultReader, l *layout, emit contract.Emit) (err error) {
	var parser postgres.Parser
	values := make([]schema.Value, len(l.Table.Columns))
	for result.NextRow() {
		texts := result.Values()
		parser.Reset()
		for i, text := range texts[1:] {
			c := &l.Table.Columns[i]
			values[i] = nil
			if text == nil {
				continue
			}
			values[i], err = parser.Parse(&c.Type, text)
			if err != nil {
				return contract.Faultf("in the copy, column %s holds %s, %w", c.Name, schema.Type{Kind: schema.Text}.Show(text), err)
			}
			if c.Type.Kind == schema.Printed && l.Types[c.ID] == "interval" {
				values[i] = withFraction(c.Native, text)
			}
		}
		stamp, _ := strconv.ParseUint(string(texts[0]), 10, 64) // an xid
		if err := emit(values, stamp); err != nil {
			return err
		}
	}
	return nil
}

// withFraction pads an interval with the zeros that MySQL prints for a TIME of this precision.
func withFraction(native string, text []byte) []byte {
	var digits int
	if _, err := fmt.Sscanf(strings.ToLower(native), "time(%d)", &digits); err != nil || digits == 0 {
		return text
	}
	whole, fraction, _ := strings.Cut(string(text), ".")
	return []byte(whole + "." + fraction + strings.Repeat("0", max(0, digits-len(fraction))))
}
