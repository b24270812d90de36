package ddl

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// Admin is the connection on which a rebuild runs its DDL and takes its table locks.
type Admin struct {
	// Conn is for statements that wait for no lock that the application holds.
	Conn *mysql.Conn

	job      *migrate.Job
	locker   *mysql.Locker
	defaults Defaults
}

// Defaults is the state to which Reset returns an Admin.
type Defaults struct {
	Schema   string // replicas that filter by database go by the default one
	TimeZone string // MySQL's catalog shows a TIMESTAMP's default in the zone of the table's last ALTER
	Unlock   string // a named lock, quoted, that the connection must not hold
}

// NewAdmin returns an Admin whose waits for locks are bounded by the job's options.
func NewAdmin(db *mysql.DB, conn *mysql.Conn, job *migrate.Job, defaults Defaults) *Admin {
	locker := &mysql.Locker{DB: db, Timeout: job.Options.LockTimeout}
	return &Admin{Conn: conn, job: job, locker: locker, defaults: defaults}
}

// Reset rolls back, frees the connection's table locks, and puts its settings back.
func (a *Admin) Reset(ctx context.Context) error {
	if err := a.Send(ctx, "ROLLBACK; UNLOCK TABLES; DO RELEASE_LOCK("+a.defaults.Unlock+")"); err != nil {
		return err
	}
	if err := a.Conn.Neutral(ctx); err != nil {
		return err
	}
	if err := a.Conn.Prefer(ctx, Lenient()...); err != nil {
		return err
	}
	err := a.Send(ctx, a.TimeZoneSQL()+"; "+a.LockTimeoutSQL()+"; USE "+syntax.Ident(a.defaults.Schema))
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	return err
}

// TimeZoneSQL sets the default time zone.
func (a *Admin) TimeZoneSQL() string { return "SET time_zone = " + syntax.Literal(a.defaults.TimeZone) }

// LockTimeoutSQL has the server bound each wait for a metadata lock.
func (a *Admin) LockTimeoutSQL() string { return "SET " + a.locker.ServerTimeout() }

// Send runs the statements that are not empty, as one packet.
func (a *Admin) Send(ctx context.Context, statements ...string) error {
	return Send(ctx, a.Conn, statements...)
}

// Try makes one attempt at SQL that locks the tables. It fails with migrate.ErrBlocked if it had to give way.
func (a *Admin) Try(ctx context.Context, sql string, tables ...syntax.Name) error {
	return Retryable(a.locker.Try(ctx, a.Conn, sql, tables))
}

// Run repeats Try for as long as the job's options allow. It does nothing if sql is "".
func (a *Admin) Run(ctx context.Context, sql string, tables ...syntax.Name) error {
	if sql == "" {
		return nil
	}
	return a.job.Retry(ctx, func() error { return a.Try(ctx, sql, tables...) }, wait.Sleep)
}

// AddTrigger gives one of the user's tables a trigger of instep's. When is such as AFTER INSERT.
func (a *Admin) AddTrigger(ctx context.Context, table syntax.Name, name, when, body string) error {
	err := a.Run(ctx, "CREATE TRIGGER "+table.Sibling(name).SQL()+" "+when+" ON "+table.SQL()+" FOR EACH ROW "+body, table)
	if mysql.IsRefusal(err) {
		return fmt.Errorf("cannot make a trigger on %s: %w\n  instep check says what is missing", table, err)
	}
	return err
}

// Retryable turns a lock attempt that gave way into the error that Job.Retry repeats.
func Retryable(err error) error {
	if _, ok := errors.AsType[*mysql.BlockedError](err); ok {
		return Blocked(err)
	}
	return err
}

// Blocked keeps an error's text and makes it a migrate.ErrBlocked.
func Blocked(err error) error { return blocked{err} }

type blocked struct{ error }

func (blocked) Is(target error) bool { return target == migrate.ErrBlocked }

func (b blocked) Unwrap() error { return b.error }
