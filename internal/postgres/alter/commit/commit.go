// Package commit is the last stage of an apply. It runs a transaction's statements in order, in one brief
// session.Attempt. Each slow statement is replaced by the adoption of what has been prepared for it.
//
// The journal is written in that same transaction, so a script's transaction has either taken effect and
// been counted, or neither.
package commit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// Adoption gives a slow statement's result in a moment, from work that was done beforehand.
type Adoption func(context.Context, *session.Attempt) error

// Adoptions are by the places of the statements.
type Adoptions struct {
	// Locks are taken first, unless the caller has taken some.
	Locks []session.TableLock
	// Before are run ahead of a statement, and Instead in its place.
	Before  map[int][]Adoption
	Instead map[int][]string
}

// Transaction is one of a script's transactions, on one server.
type Transaction struct {
	Written parse.Transaction
	// Rewind, if not empty, takes back the script's later SETs, which the session has had for the preparation.
	Rewind []string
	// Check, if not nil, comes before each attempt.
	Check func(context.Context) error
	// Topology is the server's subscribers. It is nil if the server is one itself.
	Topology *topology.Topology
	// Subscribers is their part in the transaction, or nil. It has the signals that the transaction sends them.
	Subscribers *subscribers.Plan
}

// Commit repeats the transaction until it gets its locks and commits. Count writes the journal, as its last step.
func (t *Transaction) Commit(ctx context.Context, s *session.Session, adoptions Adoptions, count func(postgres.Querier) error) error {
	return t.retry(ctx, s, func(a *session.Attempt) error {
		if err := t.Run(ctx, a, adoptions); err != nil {
			return err
		}
		if err := postgres.ExecAll(ctx, a.Conn, "SET CONSTRAINTS ALL IMMEDIATE; "+session.ResetRoleSQL); err != nil {
			return err
		}
		if err := checkKeysKept(ctx, a.Conn, s.Server.Pool); err != nil {
			return err
		}
		return count(a.Conn)
	})
}

// Record is Commit for a subscriber's transaction that the stream will commit. It fails with session.ErrRecorded if all is well.
func (t *Transaction) Record(ctx context.Context, s *session.Session, adoptions Adoptions, recording *session.Recording) error {
	return t.retry(ctx, s, func(a *session.Attempt) error {
		return recording.Take(a, func() error { return t.Run(ctx, a, adoptions) })
	})
}

func (t *Transaction) retry(ctx context.Context, s *session.Session, do func(*session.Attempt) error) error {
	return s.Job.Retry(ctx, func() error {
		if t.Check != nil {
			if err := t.Check(ctx); err != nil {
				return err
			}
		}
		return s.Try(ctx, t.Written.Begin, do)
	}, wait.Sleep)
}

// Run runs the statements and their signals in an attempt that the caller has begun, and will count and commit.
func (t *Transaction) Run(ctx context.Context, a *session.Attempt, adoptions Adoptions) error {
	opening := t.Rewind
	if t.Subscribers != nil {
		opening = slices.Concat(opening, t.Subscribers.Opening)
	}
	for place, st := range t.Written.Statements {
		if st.Kind() != syntax.Setting { // SET TRANSACTION must come first
			if err := lockAll(ctx, a, adoptions.Locks); err != nil {
				return err
			}
			if err := a.Run(ctx, opening...); err != nil {
				return err
			}
			opening = nil
			if err := reserveTable(ctx, a, st); err != nil {
				return err
			}
		}
		for _, adopt := range adoptions.Before[place] {
			if err := adopt(ctx, a); err != nil {
				return err
			}
		}
		if err := t.runStatement(ctx, a, place, adoptions); err != nil {
			return err
		}
		if t.Subscribers != nil {
			if err := a.Run(ctx, t.Subscribers.SignalSQL(t.Topology, place, a.LockTimeout)...); err != nil {
				return err
			}
		}
	}
	return nil
}

func lockAll(ctx context.Context, a *session.Attempt, locks []session.TableLock) error {
	if a.HasDeadline() {
		return nil
	}
	if err := a.LockOutVacuum(ctx, session.Tables(locks)...); err != nil {
		return err
	}
	return a.LockTables(ctx, locks)
}

// reserveTable drives autovacuum off the table that a statement alters, unless others may be queueing already.
func reserveTable(ctx context.Context, a *session.Attempt, st syntax.Statement) error {
	if a.HasDeadline() || st.Altered() == nil {
		return nil
	}
	const sql = "SELECT $1::text FROM pg_catalog.pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p')"
	tables, err := postgres.Texts(ctx, a.Conn, sql, syntax.Written(st.Altered()))
	if err != nil {
		return postgres.Explained(err)
	}
	return a.LockOutVacuum(ctx, tables...)
}

func (t *Transaction) runStatement(ctx context.Context, a *session.Attempt, place int, adoptions Adoptions) error {
	st := t.Written.Statements[place]
	instead, replaced := adoptions.Instead[place]
	switch {
	case replaced && len(instead) == 0:
		return nil
	case replaced:
		return t.naming(st, a.Run(ctx, strings.Join(instead, "\n; ")))
	case !st.Opaque():
		return t.runAsWritten(ctx, a, st)
	case t.Written.EndsFile:
		return t.runOpaque(ctx, a, st)
	}
	return keepingSettings(ctx, a.Conn, st, func() error { return t.runOpaque(ctx, a, st) })
}

// runAsWritten sends a statement. DML waits for rows as it always would, until the transaction holds a
// lock that others may queue behind.
func (t *Transaction) runAsWritten(ctx context.Context, a *session.Attempt, st syntax.Statement) (err error) {
	locksNoTable := st.Kind() == syntax.Setting || st.Kind() == syntax.Data && !st.RunsCode()
	switch {
	case st.Answer != nil:
		err = repeatAnswer(ctx, a, st)
	case st.Rows != nil:
		err = copyRows(ctx, a, st)
	case locksNoTable && !a.HasDeadline():
		err = a.RunWithoutDeadline(ctx, st.InTransaction())
	default:
		err = a.Run(ctx, st.InTransaction())
	}
	return t.naming(st, err)
}

// naming gives an error its statement's line. Package migrate names only where the transaction begins.
func (t *Transaction) naming(st syntax.Statement, err error) error {
	if err != nil && st.Origin != t.Written.Origin() {
		return fmt.Errorf("at %s: %w", st.Origin, err)
	}
	return err
}
