package rehearsal

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// Work is what the server does for a statement that takes as long as the table is large.
type Work int

// The kinds of work.
const (
	NoWork Work = iota
	Scan        // it reads every row, to check a constraint or to build an index
	Rewrite
)

// measure runs a statement on the clones, and says what work that has taken.
func (c *Clones) measure(ctx context.Context, st syntax.Statement) (Work, error) {
	sql, err := c.redirect(ctx, st)
	if err != nil {
		return NoWork, err
	}
	before, err := observe(ctx, c.conn, c.prefix)
	if err != nil {
		return NoWork, err
	}
	if err := postgres.ExecAll(ctx, c.conn, sql); err != nil {
		return NoWork, c.refusal(err)
	}
	after, err := observe(ctx, c.conn, c.prefix)
	return workBetween(before, after), err
}

// refusal words the server's error for a clone as one for its table.
func (c *Clones) refusal(err error) Refusal {
	return Refusal{fmt.Errorf("the server refuses this: %w", rewordedError{err, c.WithLiveNames(err.Error())})}
}

// rewordedError is an error with another text.
type rewordedError struct {
	cause error
	text  string
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.cause }

// observation is the state of a clone, or of one of its indexes.
type observation struct {
	isTable bool
	file    uint32
	scans   int64
}

// observe returns the state of each relation in the work schemas, by its oid.
func observe(ctx context.Context, q postgres.Querier, prefix string) (map[uint32]observation, error) {
	rows, _ := q.Query(ctx, `SELECT c.oid, c.relkind = 'r', c.relfilenode, pg_catalog.pg_stat_get_xact_numscans(c.oid)
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		WHERE starts_with(n.nspname, $1) AND c.relkind IN ('r', 'i')`, prefix) // ForEachRow has the error
	all := map[uint32]observation{}
	var oid uint32
	var o observation
	_, err := pgx.ForEachRow(rows, []any{&oid, &o.isTable, &o.file, &o.scans}, func() error {
		all[oid] = o
		return nil
	})
	return all, err
}

func workBetween(before, after map[uint32]observation) Work {
	work := NoWork
	for oid, now := range after {
		was, existed := before[oid]
		switch {
		case !existed || !now.isTable:
		case was.file != now.file:
			return Rewrite
		case was.scans != now.scans:
			work = Scan
		}
	}
	return work
}
