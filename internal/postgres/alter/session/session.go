package session

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/wait"
)

// ResetRoleSQL ends any SET ROLE of the script for the rest of the transaction, so that it may write the journal.
const ResetRoleSQL = "SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL ROLE NONE"

// noTimeoutsSQL ends the script's timeouts, which are meant for its plain statements, and would cut the online work short.
const noTimeoutsSQL = "SET statement_timeout = 0; SET lock_timeout = 0"

// RewindSQL gives a session the settings that it would have had from Connect with these SETs.
func RewindSQL(settings []string) string {
	return strings.Join(slices.Concat([]string{"RESET ALL; RESET SESSION AUTHORIZATION; RESET ROLE"}, settings, []string{noTimeoutsSQL}), "\n; ")
}

// Connect opens a connection with the role's own settings, and then runs some SETs. If the server
// is claimed, the connection counts as working for the run.
func (s *Server) Connect(ctx context.Context, settings []string) (*pgx.Conn, error) {
	conn, err := s.Address.AsUser(ctx, s.Trace)
	if err != nil {
		return nil, err
	}
	var join []string
	if s.claim != nil {
		join = []string{fmt.Sprintf("SELECT pg_advisory_lock_shared(%d); %s", s.claim.work, s.claim.guardSQL())}
	}
	ours := noTimeoutsSQL + "; " + SilenceLimitSQL(FrozenAfter)
	if err := postgres.ExecAll(ctx, conn, slices.Concat(join, settings, []string{ours})...); err != nil {
		Close(conn)
		return nil, err
	}
	return conn, nil
}

// Close closes a connection, and waits at most a second for the server.
func Close(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the server ends the session either way
}

// Session is a connection that works for a job.
type Session struct {
	Conn   *pgx.Conn
	Server *Server
	Job    *migrate.Job

	wasBlocked bool
}

// Open is Connect for a job.
func (s *Server) Open(ctx context.Context, job *migrate.Job, settings []string) (*Session, error) {
	conn, err := s.Connect(ctx, settings)
	if err != nil {
		return nil, err
	}
	return &Session{Conn: conn, Server: s, Job: job}, nil
}

// Close ends the session.
func (s *Session) Close() { Close(s.Conn) }

// Retry repeats an attempt until it gets its locks, or the job's time for that is up.
func (s *Session) Retry(ctx context.Context, do func(*Attempt) error) error {
	return s.Job.Retry(ctx, func() error { return s.Try(ctx, "", do) }, wait.Sleep)
}

// RunNonBlocking runs statements whose waits hold up no reader or writer, and tells the job who they wait for.
func (s *Session) RunNonBlocking(ctx context.Context, statements ...string) error {
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer s.Job.Throttle("")
	defer stop()
	pid := s.Conn.PgConn().PID()
	watcher.Go(func() {
		for wait.Sleep(watching, time.Second) == nil {
			blockers, err := postgres.Texts(ctx, s.Server.Pool, "SELECT 'the transaction of pid ' || unnest(pg_blocking_pids($1))", pid)
			if err == nil && watching.Err() == nil {
				s.Job.Throttle(strings.Join(blockers, ", "))
			}
		}
	})
	return postgres.ExecAll(ctx, s.Conn, statements...)
}
