package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// maxDeadlocks bounds the retries of a write to the shadow. Only instep's own sessions lock its
// rows, and they can meet in the gaps of a unique index.
const maxDeadlocks = 20

// session works on one table and its shadow.
type session struct {
	*shadow
	*line
	temps []string // the temporary tables made so far
}

// line is a connection that the sessions of a crew's members share.
type line struct {
	conn     *mysql.Conn
	settings string // as enter has last made them
	// lockedUntil is set while it holds the swap's locks, to when it must let go.
	lockedUntil time.Time
	lapsed      bool // it has had to let go
}

// prepare chooses READ COMMITTED, under which INSERT ... SELECT reads a snapshot and locks no row
// that it reads. That cannot be logged as a statement.
func (l *line) prepare(ctx context.Context) error {
	row, err := mysql.QueryRow(ctx, l.conn, "SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")
	if err == nil && row.Bool(0) {
		err = mysql.Run(ctx, l.conn, "SET binlog_format = 'ROW'")
	}
	if err == nil {
		err = l.conn.Prefer(ctx, "range_optimizer_max_mem_size = 0")
	}
	if err != nil {
		return err
	}
	return mysql.Run(ctx, l.conn, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET unique_checks = 1, sql_auto_is_null = 0")
}

// enter gives the connection the settings under which the member's rows are converted.
func (s *session) enter(ctx context.Context) error {
	settings := "SET sql_mode = " + syntax.Literal(s.sqlMode) + ", time_zone = " + syntax.Literal(s.timeZone)
	if settings == s.settings {
		return nil
	}
	s.settings = settings
	return mysql.Run(ctx, s.conn, settings)
}

func (h *shadow) position() int { return slices.Index(h.members, h) }

// sourceKey is the table's key, and shadowKey the shadow's address.
func (h *shadow) sourceKey() keyset { return newKeyset(h.table().SQL(), h.key) }
func (h *shadow) shadowKey() keyset { return h.sourceKey().on(h.at.SQL(), h.address) }

// The index is forced so that a stale estimate never turns a chunk into a scan.
func (h *shadow) fromSource(alias string) string {
	return h.table().SQL() + as(alias) + " FORCE INDEX (" + syntax.Ident(h.keyIndex) + ")"
}

func (h *shadow) fromShadow(alias string) string {
	return h.at.SQL() + as(alias) + " FORCE INDEX (" + syntax.Ident(h.addressIndex) + ")"
}

func column(table syntax.Name, name string) string { return table.SQL() + "." + syntax.Ident(name) }

func (s *session) keys(ctx context.Context, ks keyset, rest string) ([]rebuild.Key, error) {
	rows, err := s.conn.Query(ctx, "SELECT "+ks.expr()+" FROM "+rest)
	return ks.parseRows(rows), err
}

func (s *session) boundary(ctx context.Context, after rebuild.Key, n int) (rebuild.Key, error) {
	ks := s.sourceKey()
	keys, err := s.keys(ctx, ks, fmt.Sprintf("%s WHERE %s ORDER BY %s LIMIT 1 OFFSET %d", s.fromSource(""), ks.within(rebuild.Range{After: after}), ks.list(), n-1))
	if len(keys) == 0 {
		return "", err
	}
	return keys[0], err
}

// errRollback ends a transaction that only asked a question.
var errRollback = errors.New("roll back")

// transact uses autocommit, since START TRANSACTION would release the swap's locks.
func (s *session) transact(ctx context.Context, work func() error) error {
	begin, end := "SET autocommit = 0", "SET autocommit = 1"
	if s.lockedUntil.IsZero() { // otherwise the timeouts are short already, and must stay so
		begin += ", " + mysql.ShortTimeouts(mysql.MaxSilence)
		end += ", " + mysql.LongTimeouts
	}
	for attempt := 0; ; attempt++ {
		err := mysql.Run(ctx, s.conn, begin)
		if err == nil {
			err = work()
		}
		if err == nil {
			err = s.claim.check(ctx, s.conn)
		}
		if err == nil {
			return mysql.Run(ctx, s.conn, "COMMIT; "+end)
		}
		if failed := mysql.Run(context.WithoutCancel(ctx), s.conn, "ROLLBACK; "+end); failed != nil {
			return failed
		}
		if errors.Is(err, errRollback) {
			return nil
		}
		if !mysql.Is(err, mysql.ErDeadlock) || attempt == maxDeadlocks {
			return err
		}
	}
}

// filling gives the columns that an insert names, and their values for a row of the table.
func (h *shadow) filling(row string) (columns, values []string) {
	for _, f := range h.fills {
		value := f.constant
		if value == "" {
			value = h.converted(row+"."+syntax.Ident(f.from.Name), f.from, f.to)
		}
		columns, values = append(columns, f.to.Name), append(values, value)
	}
	return columns, values
}

// insertSQL copies the rows that meet the condition. The number fills a new AUTO_INCREMENT column.
func (s *session) insertSQL(condition, number string) string {
	columns, values := s.filling(s.table().SQL())
	if s.numbered != "" {
		columns, values = append(columns, s.numbered), append(values, number)
	}
	return "INSERT INTO " + s.at.SQL() + " (" + syntax.Idents(columns) + ") SELECT " + strings.Join(values, ", ") +
		" FROM " + s.fromSource("") + " WHERE " + condition
}

func (s *session) copy(ctx context.Context, r rebuild.Range) (rows int64, parked []rebuild.Key, err error) {
	condition := s.sourceKey().within(r)
	err = s.transact(ctx, func() error {
		number, err := s.nextNumbers(ctx)
		if err != nil {
			return err
		}
		rows, err = s.conn.Exec(ctx, s.insertSQL(condition, number))
		if err != nil {
			return err
		}
		return errors.Join(
			s.checkConversion(ctx, "SELECT "+s.sourceKey().list()+" FROM "+s.fromSource("")+" WHERE "+condition),
			s.checkReferences(ctx, s.shadowKey().within(r)))
	})
	if !mysql.IsRefusal(err) {
		return rows, nil, err
	}
	// Replay tells a passing collision from a true one, and finds the row that cannot be stored.
	return s.replayRange(ctx, r)
}

func (s *session) replayRange(ctx context.Context, r rebuild.Range) (rows int64, parked []rebuild.Key, err error) {
	const batch = 500
	for ks, rest := s.sourceKey(), r; ; {
		keys, err := s.keys(ctx, ks, fmt.Sprintf("%s WHERE %s ORDER BY %s LIMIT %d", s.fromSource(""), ks.within(rest), ks.list(), batch))
		if err != nil || len(keys) == 0 {
			return rows, parked, err
		}
		more, err := s.replay(ctx, keys, rebuild.Range{})
		if err != nil {
			return 0, nil, err
		}
		rows += int64(len(keys))
		parked = append(parked, more...)
		rest.After = keys[len(keys)-1]
	}
}

// nextNumbers numbers a chunk as ALTER TABLE would: in key order and without gaps.
func (s *session) nextNumbers(ctx context.Context) (string, error) {
	if s.numbered == "" {
		return "", nil
	}
	first := "@@auto_increment_offset"
	if s.Counter != "" {
		first = "GREATEST(1, " + s.Counter + ")"
	}
	row, err := mysql.QueryRow(ctx, s.conn, "SELECT COALESCE(MAX("+syntax.Ident(s.numbered)+") + @@auto_increment_increment, "+first+") FROM "+s.at.SQL())
	if err != nil {
		return "", err
	}
	return row.Text(0) + " + (ROW_NUMBER() OVER (ORDER BY " + s.sourceKey().list() + ") - 1) * @@auto_increment_increment", nil
}

// keptNumbers gives replayed rows the numbers that they had, and new rows NULL.
func (s *session) keptNumbers(ctx context.Context, condition string) (string, error) {
	if s.numbered == "" {
		return "", nil
	}
	rows, err := s.conn.Query(ctx, "SELECT "+s.shadowKey().expr()+", "+syntax.Ident(s.numbered)+" FROM "+s.fromShadow("")+" WHERE "+condition)
	if err != nil || len(rows) == 0 {
		return "NULL", err
	}
	ks, sql := s.sourceKey(), "CASE"
	for i, key := range ks.parseRows(rows) {
		sql += " WHEN " + ks.equals(key) + " THEN " + rows[i].Text(1)
	}
	return sql + " END", nil
}

func (s *session) replay(ctx context.Context, keys []rebuild.Key, r rebuild.Range) ([]rebuild.Key, error) {
	if err := s.keepDeadline(ctx); err != nil {
		return nil, err
	}
	var collisions []collision
	err := s.transact(ctx, func() error {
		condition := s.shadowKey().in(keys) + " AND " + s.shadowKey().within(r)
		insert, err := s.clear(ctx, keys, r)
		if err != nil {
			return err
		}
		collisions, err = nil, mysql.Run(ctx, s.conn, insert)
		if mysql.Is(err, mysql.ErDuplicate) {
			collisions, err = s.insertAround(ctx, insert)
		}
		if err != nil {
			return err
		}
		return errors.Join(s.checkConversion(ctx, s.valuesOf(keys)), s.checkReferences(ctx, condition))
	})
	switch {
	case err == nil:
		return s.judge(ctx, collisions)
	case !mysql.IsRefusal(err) || mysql.Is(err, mysql.ErMissing...) || mysql.Is(err, mysql.ErDenied...):
		return nil, err
	case len(keys) == 1:
		return nil, s.badRow(ctx, keys[0], err)
	}
	first, err := s.replay(ctx, keys[:len(keys)/2], r)
	if err != nil {
		return nil, err
	}
	second, err := s.replay(ctx, keys[len(keys)/2:], r)
	return append(first, second...), err
}

// clear deletes the keys' rows from the shadow, and returns the statement that puts them back.
func (s *session) clear(ctx context.Context, keys []rebuild.Key, r rebuild.Range) (insert string, err error) {
	condition := s.shadowKey().in(keys) + " AND " + s.shadowKey().within(r)
	number, err := s.keptNumbers(ctx, condition)
	if err != nil {
		return "", err
	}
	err = mysql.Run(ctx, s.conn, "DELETE "+s.at.SQL()+" FROM "+s.fromShadow("")+" WHERE "+condition)
	return s.insertSQL(s.sourceKey().in(keys)+" AND "+s.sourceKey().within(r), number), err
}

// badRow explains why a row cannot be stored, unless the real cause is that the table has changed.
func (s *session) badRow(ctx context.Context, key rebuild.Key, cause error) error {
	if err := s.checkUnchanged(ctx); err != nil {
		return err
	}
	return fmt.Errorf("row %s of %s does not fit the new definition: %s\n  mend such rows and run the same command again",
		s.describe(ctx, key), s.table(), s.explain(cause))
}

// explain gives a server's message about the shadow as if it were about the table.
func (s *session) explain(err error) string {
	message, _, _ := strings.Cut(mysql.Message(err), " at row ")
	for _, check := range s.Renamed {
		message = strings.ReplaceAll(message, check.Temporary, check.Name)
	}
	// Nothing has been truncated, whatever the server's wording.
	return strings.NewReplacer(s.at.Name, s.table().Name, "Data truncated for", "Data too long or invalid for").Replace(message)
}
