package chunked

import (
	"context"
	"fmt"
	"math"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/batch"
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/throttle"
	"instep/internal/mysql/syntax"
)

// erNoWait is MySQL's error for a row that NOWAIT finds locked. MariaDB gives that of a timeout.
const erNoWait mysql.Code = 3572

// Config is where a Target runs.
type Config struct {
	DB      *mysql.DB
	Journal *journal.Journal
	Job     *migrate.Job
	// Session is the user's. The next holder of the run waits for whatever it has been sent.
	Session *mysql.Conn
	// Advance counts the statement as done.
	Advance journal.Advance
}

// Run carries out the statement, or the rest of it.
func (t *Target) Run(ctx context.Context, c Config) error {
	// The plan has not named a table that an earlier statement has made or renamed.
	c.Job.Concerns(t.start.Table)
	if err := c.Journal.ClaimTable(ctx, c.Job.Run, t.start.Table); err != nil {
		return err
	}
	var step migrate.Step
	t.start.Describe(&step)
	for _, note := range step.Notes {
		c.Job.Tell(note)
	}
	if err := c.Journal.AdmitBatch(ctx); err != nil {
		return err
	}
	monitor, err := throttle.NewMonitor(c.DB, c.Job.Options)
	if err != nil {
		return err
	}
	defer monitor.Close()
	usual, err := mysql.QueryRow(ctx, c.Session, "SELECT @@innodb_lock_wait_timeout LIMIT 1")
	if err != nil {
		return err
	}
	if err := mysql.Run(ctx, c.Session, fmt.Sprintf("SET innodb_lock_wait_timeout = %.0f", math.Ceil(c.Job.Options.LockTimeout.Seconds()))); err != nil {
		return err
	}
	s := &statement{
		config:  c,
		dml:     t.subject.dml,
		from:    t.subject.table.Name.SQL() + " AS " + syntax.Ident(t.subject.ref.alias) + " FORCE INDEX (" + syntax.Ident(t.key.index) + ")",
		key:     rowkey.New(syntax.Ident(t.subject.ref.alias), t.key.columns).InAnyMode(),
		table:   t.subject.table.Name,
		monitor: monitor,
		locker:  &mysql.Locker{DB: c.DB, Timeout: c.Job.Options.LockTimeout},
	}
	if err := batch.Run(ctx, c.Job, s, t.start); err != nil {
		return err
	}
	return mysql.Run(ctx, c.Session, "SET innodb_lock_wait_timeout = "+usual.Text(0))
}

// statement implements batch.Statement.
type statement struct {
	config  Config
	dml     *dml
	table   syntax.Name
	from    string // the table, under the name that the statement gives it
	key     rowkey.Columns
	monitor *throttle.Monitor
	locker  *mysql.Locker
}

func (s *statement) Pressure(ctx context.Context) string { return s.monitor.Pressure(ctx) }

func (s *statement) Condition(r rebuild.Range) string {
	return strings.TrimPrefix(s.key.Within(r), "TRUE AND ")
}

func (s *statement) LastKey(ctx context.Context) (rebuild.Key, error) {
	descending := s.key.Each(", ", func(_ int, c rowkey.Column) string { return c.Ref + " DESC" })
	return s.findKey(ctx, "ORDER BY "+descending+" LIMIT 1")
}

func (s *statement) Boundary(ctx context.Context, r rebuild.Range, n int) (rebuild.Key, error) {
	return s.findKey(ctx, fmt.Sprintf("WHERE %s ORDER BY %s LIMIT 1 OFFSET %d", s.key.Within(r), s.key.List(), n-1))
}

// findKey returns the key of the row that some clauses give, or "".
func (s *statement) findKey(ctx context.Context, clauses string) (rebuild.Key, error) {
	rows, err := s.config.Session.Query(ctx, "SELECT "+s.key.Expr()+" FROM "+s.from+" "+clauses)
	if err != nil || len(rows) == 0 {
		return "", blockedIfLocked(err)
	}
	return s.key.Parse(rows[0].Text(0)), nil
}

func (s *statement) Save(ctx context.Context, state batch.State) error {
	return s.config.Journal.Write(ctx, s.saveSQL(state))
}

func (s *statement) saveSQL(state batch.State) string {
	c := s.config
	if state.Finished() {
		return journal.AdvanceSQL(c.Job.Run.ID, c.Advance)
	}
	return journal.InFlightSQL(c.Job.Run.ID, journal.InFlight{Advance: c.Advance, Batch: &state}.Encode())
}

func (s *statement) Commit(ctx context.Context, c batch.Chunk, next func(changed int64) batch.State) error {
	err := s.commit(ctx, c, next)
	if err == nil || mysql.IsDisconnect(err) {
		return err
	}
	if err := mysql.Run(context.WithoutCancel(ctx), s.config.Session, "ROLLBACK; SET "+mysql.LongTimeouts); err != nil {
		return err
	}
	return blockedIfLocked(err)
}

func (s *statement) commit(ctx context.Context, c batch.Chunk, next func(changed int64) batch.State) error {
	conn, within := s.config.Session, s.key.Within(c.Keys)
	if err := mysql.Run(ctx, conn, "SET "+mysql.ShortTimeouts(mysql.MaxSilence)+"; START TRANSACTION"); err != nil {
		return err
	}
	if err := s.lockRows(ctx, c); err != nil {
		return err
	}
	changed, err := conn.Exec(ctx, s.dml.withCondition(within))
	if err != nil {
		return err
	}
	return mysql.Run(ctx, conn, s.saveSQL(next(changed))+"; COMMIT; SET "+mysql.LongTimeouts)
}

// lockRows waits only for a single row. A chunk that waited for one while it held others could
// deadlock with the application, and the server would end the smaller transaction.
func (s *statement) lockRows(ctx context.Context, c batch.Chunk) error {
	sql := "SELECT COUNT(*) FROM " + s.from + " WHERE " + s.key.Within(c.Keys) + " LIMIT 1 FOR UPDATE"
	if c.Single {
		return ddl.Retryable(s.locker.Try(ctx, s.config.Session, sql, []syntax.Name{s.table}))
	}
	_, err := s.config.Session.Query(ctx, sql+" NOWAIT")
	return err
}

func blockedIfLocked(err error) error {
	if mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock, erNoWait) {
		return ddl.Blocked(err)
	}
	return err
}
