// Package steps keeps the DDL of a framework's unfinished migration in instep.exec_steps. It implements resend.Store.
//
// The claim is a named lock. Every write goes through the connection that holds it, so none can follow its loss.
package steps

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

const (
	// format numbers the table together with its JSON, and the packets in that.
	format = 1
	// claimTimeout is how long the server keeps the claim of a process that it no longer hears from.
	claimTimeout = 30 * time.Second
	// claimWait covers another exec that is about to exit, having let this one's child have the framework's own lock.
	claimWait = 10 * time.Second
	// statementWait is for a statement of an exec that has been killed. Most take milliseconds.
	statementWait = 30 * time.Second
	pingInterval  = 5 * time.Second
	pollInterval  = 50 * time.Millisecond
)

//go:embed create.sql
var createSQL string

// Store has the steps of the target's database.
type Store struct {
	db     *mysql.DB
	target string // as a literal
	exists bool   // the table

	history history

	mu       sync.Mutex
	owner    *mysql.Conn // holds the claim; nil before that
	stopPing func()
}

var _ resend.Store = (*Store)(nil)

// New returns a store whose table need not exist yet. The caller must close it.
func New(db *mysql.DB) *Store {
	home := db.Fold(syntax.Name{Schema: db.Address.Schema()})
	return &Store{db: db, target: syntax.Literal(home.Schema), history: history{db: db}, stopPing: func() {}}
}

// Close gives up the claim.
func (s *Store) Close() {
	s.stopPing()
	s.owner.Close()
}

// Load implements resend.Store.
func (s *Store) Load(ctx context.Context) ([]resend.Step, error) {
	rows, err := s.db.Query(ctx, "SELECT format, step FROM instep.exec_steps WHERE target = "+s.target+" ORDER BY number")
	switch {
	case mysql.Is(err, mysql.ErMissing...):
		return nil, nil
	case mysql.Is(err, mysql.ErDenied...):
		return nil, fmt.Errorf("cannot read instep's journal: %w\n  instep check --sql prints the GRANT that is missing", err)
	case err != nil:
		return nil, err
	}
	s.exists = true
	steps := make([]resend.Step, len(rows))
	for i, row := range rows {
		if row.Int(0) > format {
			return nil, fmt.Errorf("instep.exec_steps has format %d, and this instep reads up to format %d\n  use a newer instep", row.Int(0), format)
		}
		if err := json.Unmarshal(row.Bytes(1), &steps[i]); err != nil {
			return nil, fmt.Errorf("a row of instep.exec_steps is damaged: %w\n  delete those whose target is %s", err, s.target)
		}
	}
	return steps, nil
}

// Claim implements resend.Store.
func (s *Store) Claim(ctx context.Context) error {
	if s.owner == nil {
		if err := s.lock(ctx); err != nil {
			return err
		}
		pingCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
		var pinger sync.WaitGroup
		pinger.Go(func() { s.ping(pingCtx) })
		s.stopPing = func() {
			stop()
			pinger.Wait()
		}
	}
	steps, err := s.Load(ctx)
	if err != nil {
		return err
	}
	for _, step := range steps {
		if step.Finished || step.Statement.Slow {
			continue
		}
		if err := s.awaitSession(ctx, step.Statement); err != nil {
			return err
		}
	}
	if s.exists {
		return nil
	}
	if err := s.write(ctx, createSQL); err != nil {
		return fmt.Errorf("cannot create instep.exec_steps: %w\n  instep check says what is missing", err)
	}
	return nil
}

// ClaimedByAnother reports whether the steps are those of an exec that is still running.
func (s *Store) ClaimedByAnother(ctx context.Context) (bool, error) {
	if s.owner != nil || !s.exists {
		return false, nil
	}
	row, err := mysql.QueryRow(ctx, s.db, "SELECT IS_USED_LOCK("+s.lockName()+")")
	return err == nil && !row.IsNull(0), err
}

func (s *Store) lockName() string { return mysql.LockName("exec", journal.Digest(s.target)) }

func (s *Store) lock(ctx context.Context) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	row, err := mysql.QueryRow(ctx, conn, fmt.Sprintf("SELECT GET_LOCK(%s, %.0f), IS_USED_LOCK(%[1]s)", s.lockName(), claimWait.Seconds()))
	if err == nil && !row.Bool(0) {
		err = fmt.Errorf("another instep exec is migrating this database (connection %s)\n  wait for it to end, and run the same command again", row.Text(1))
	}
	if err == nil {
		err = mysql.Run(ctx, conn, fmt.Sprintf("SET wait_timeout = %.0f", claimTimeout.Seconds()))
	}
	if err != nil {
		conn.Close()
		return err
	}
	s.owner = conn
	return nil
}

func (s *Store) ping(ctx context.Context) {
	for wait.Sleep(ctx, pingInterval) == nil {
		_ = s.write(context.WithoutCancel(ctx), "DO 0") // the next write meets the loss too
	}
}

// awaitSession waits for a statement that the server may still be running for an exec that has died.
func (s *Store) awaitSession(ctx context.Context, st resend.Statement) error {
	query := fmt.Sprintf("SELECT 1 FROM information_schema.processlist WHERE id = %d AND command IN ('Query', 'Execute', 'Killed')"+
		" AND id <> CONNECTION_ID()", st.Session)
	for deadline := time.Now().Add(statementWait); time.Now().Before(deadline); {
		rows, err := s.db.Query(ctx, query)
		if err != nil || len(rows) == 0 {
			return err
		}
		if err := wait.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	return fmt.Errorf("connection %d of an earlier instep exec is still at work, on this statement or one after it: %s\n"+
		"  run the same command again once it has ended", st.Session, st.SQL)
}

// Write implements resend.Store.
func (s *Store) Write(ctx context.Context, remove []int, put *resend.Step) error {
	var statements []string
	if len(remove) > 0 {
		numbers := make([]string, len(remove))
		for i, number := range remove {
			numbers[i] = strconv.Itoa(number)
		}
		statements = append(statements, "DELETE FROM instep.exec_steps WHERE target = "+s.target+" AND number IN ("+strings.Join(numbers, ", ")+")")
	}
	if put != nil {
		step, err := json.Marshal(put)
		if err != nil {
			return err
		}
		statements = append(statements, fmt.Sprintf("REPLACE INTO instep.exec_steps VALUES (%s, %d, %d, %s)", s.target, put.Number, format, syntax.Blob(step)))
	}
	sql := strings.Join(statements, "; ")
	if len(statements) > 1 {
		sql = "START TRANSACTION; " + sql + "; COMMIT"
	}
	if err := s.write(ctx, sql); err != nil {
		_ = s.write(context.WithoutCancel(ctx), "ROLLBACK") // it fails only with the connection
		return fmt.Errorf("cannot write instep.exec_steps: %w", err)
	}
	return nil
}

func (s *Store) write(ctx context.Context, sql string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return mysql.Run(ctx, s.owner, sql)
}
