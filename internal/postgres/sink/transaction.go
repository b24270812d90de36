package sink

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/wait"
)

// transaction is the writer's open transaction. Its methods work on tables, and know nothing of generations' bookkeeping.
type transaction struct {
	ctx  context.Context
	conn *pgx.Conn
	// replica says that it fires no ordinary trigger and enforces no foreign key.
	replica bool
}

func (tx transaction) run(statements ...string) error { return run(tx.ctx, tx.conn, statements...) }

// runPrinted runs the statements that a query returns.
func (tx transaction) runPrinted(query string, args ...any) error {
	statements, err := postgres.Texts(tx.ctx, tx.conn, query, args...)
	if err != nil {
		return err
	}
	return tx.run(statements...)
}

// try undoes the work if it fails, and leaves the transaction usable.
func (tx transaction) try(work func() error) error {
	if err := tx.run("SAVEPOINT instep"); err != nil {
		return err
	}
	err := work()
	if err == nil {
		return tx.run("RELEASE instep")
	}
	if lost := tx.run("ROLLBACK TO instep", "RELEASE instep"); lost != nil {
		return errors.New(err.Error()) // whatever its code, it is no longer one table's
	}
	return err
}

// rollbackAndPause ends an attempt, and lets the readers that have queued behind it go ahead.
func (tx transaction) rollbackAndPause() error {
	if err := tx.run("ROLLBACK"); err != nil {
		return err
	}
	return wait.Sleep(tx.ctx, lockPause)
}

func (tx transaction) drop(r *relation) error {
	if err := r.lockOutReaders(tx); err != nil {
		return err
	}
	return tx.run("DROP TABLE " + r.String())
}

func (tx transaction) empty(r *relation) error {
	if err := r.lockOutReaders(tx); err != nil {
		return err
	}
	referenced, err := r.referenced(tx)
	switch {
	case err != nil:
		return err
	case !referenced:
		return tx.run("TRUNCATE ONLY " + r.String())
	case !tx.replica:
		return contract.Faultf("a foreign key in the copy refers to it, and its rows must all be replaced; " +
			"drop that key, or grant the copy's role SET on session_replication_role")
	}
	return tx.run("DELETE FROM ONLY " + r.String())
}

// setNotNull makes columns NOT NULL, which has to wait until the rows are right.
func (tx transaction) setNotNull(r *relation, l *layout) error {
	var clauses []string
	for _, column := range l.Table.Columns {
		if a := r.column(column.Name); column.NotNull && a != nil && !a.NotNull {
			clauses = append(clauses, "ALTER COLUMN "+byName(column)+" SET NOT NULL")
		}
	}
	if clauses == nil {
		return nil
	}
	if err := r.lockOutReaders(tx); err != nil {
		return err
	}
	return tx.run(r.alter(clauses...))
}
