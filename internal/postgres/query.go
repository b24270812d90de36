package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Querier is a pool, a session or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Texts returns the one column of a query's rows.
func Texts(ctx context.Context, q Querier, sql string, args ...any) ([]string, error) {
	rows, _ := q.Query(ctx, sql, args...) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// Rows returns a query's rows, whose columns are the fields of T in order.
func Rows[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, _ := q.Query(ctx, sql, args...) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// Holds returns the value of a condition, with NULL as false.
func Holds(ctx context.Context, q Querier, condition string, args ...any) (holds bool, err error) {
	err = q.QueryRow(ctx, "SELECT coalesce(("+condition+"), false)", args...).Scan(&holds)
	return holds, Explained(err)
}

// ExecAll runs statements until one fails.
func ExecAll(ctx context.Context, q Querier, statements ...string) error {
	for _, sql := range statements {
		if _, err := q.Exec(ctx, sql); err != nil {
			return Explained(err)
		}
	}
	return nil
}

// Explained gives an error of the server its detail, which names the row.
func Explained(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return serverError{e}
	}
	return err
}

type serverError struct{ cause *pgconn.PgError }

func (e serverError) Unwrap() error { return e.cause }

func (e serverError) Error() string {
	text := e.cause.Message + " (SQLSTATE " + e.cause.Code + ")"
	for _, more := range []string{e.cause.Detail, e.cause.Hint} {
		if more != "" {
			text += "\n  " + more
		}
	}
	return text
}

// WithoutCheckOfBodies wraps statements that create functions, so that the server does not read their bodies. It needs a transaction.
func WithoutCheckOfBodies(sql string) string {
	return "SELECT pg_catalog.set_config('instep.check_bodies', pg_catalog.current_setting('check_function_bodies'), true); " +
		"SET LOCAL check_function_bodies = off; " + sql +
		"; SELECT pg_catalog.set_config('check_function_bodies', pg_catalog.current_setting('instep.check_bodies'), true)"
}
