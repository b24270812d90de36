package testdb

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
)

// Transaction does one transaction's work on a connection, between its BEGIN and its COMMIT.
type Transaction func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error

// Load is an application that writes until it is stopped.
type Load struct {
	stop    chan struct{}
	writers sync.WaitGroup

	mu    sync.Mutex
	stats LoadStats
}

// LoadStats is what the application has seen.
type LoadStats struct {
	Commits int
	// Retries counts the errors that a plain ALTER can cause too: deadlocks, and snapshots that
	// are older than the table.
	Retries int
	// Stall is the longest that one transaction took.
	Stall time.Duration
	// Err is the first error of any other kind. It ends its writer.
	Err error
}

// StartLoad starts writers that together attempt perSecond transactions a second.
func StartLoad(ctx context.Context, db *sql.DB, writers, perSecond int, work Transaction) *Load {
	l := &Load{stop: make(chan struct{})}
	for i := range writers {
		l.writers.Go(func() {
			err := l.write(ctx, db, time.Second*time.Duration(writers)/time.Duration(perSecond), rand.New(rand.NewPCG(rand.Uint64(), uint64(i))), work)
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.stats.Err == nil {
				l.stats.Err = err
			}
		})
	}
	return l
}

func (l *Load) write(ctx context.Context, db *sql.DB, interval time.Duration, random *rand.Rand, work Transaction) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	time.Sleep(time.Duration(random.Int64N(int64(interval))))
	for ticks := time.Tick(interval); ; {
		began := time.Now()
		_, err = conn.ExecContext(ctx, "BEGIN")
		if err == nil {
			err = work(ctx, conn, random)
		}
		end := "COMMIT"
		if err != nil {
			end = "ROLLBACK"
		}
		_, endErr := conn.ExecContext(ctx, end)
		if err != nil && !Retryable(err) || endErr != nil {
			return errors.Join(err, endErr)
		}
		l.mu.Lock()
		l.stats.Stall = max(l.stats.Stall, time.Since(began))
		if err == nil {
			l.stats.Commits++
		} else {
			l.stats.Retries++
		}
		l.mu.Unlock()
		select {
		case <-l.stop:
			return nil
		case <-ticks:
		}
	}
}

// ErrorNumber returns the number of a MySQL error, or 0.
func ErrorNumber(err error) int {
	if e, ok := errors.AsType[*driver.MySQLError](err); ok {
		return int(e.Number)
	}
	return 0
}

// Retryable reports whether a client should simply run its transaction again.
func Retryable(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		const serializationFailure, deadlockDetected = "40001", "40P01"
		return e.Code == serializationFailure || e.Code == deadlockDetected
	}
	const deadlock, definitionChanged = 1213, 1412
	return slices.Contains([]int{deadlock, definitionChanged}, ErrorNumber(err))
}

// Stats returns the figures so far.
func (l *Load) Stats() LoadStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// Stop lets the transactions in progress finish, and returns the figures.
func (l *Load) Stop() LoadStats {
	close(l.stop)
	l.writers.Wait()
	return l.Stats()
}
