package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/jackc/puddle/v2"
)

const (
	// maxConnections is above what any caller uses at once, so that nested queries cannot starve.
	maxConnections = 128
	// maxIdle is below the time after which a load balancer forgets a connection.
	maxIdle = time.Minute
)

// DB is a pool of connections.
type DB struct {
	Address Address
	pool    *puddle.Pool[*connection]
	trace   func(sql string)
}

// Open connects. The settings apply to every query, over those in the URL, and a server that does
// not know one ignores it. Trace, if not nil, is given each query.
func Open(ctx context.Context, address Address, settings map[string]string, trace func(string)) (*DB, error) {
	address.options.Settings = slices.Clone(address.options.Settings)
	for key, value := range settings {
		address.options.Settings = append(address.options.Settings, ch.Setting{Key: key, Value: value})
	}
	pool, err := puddle.NewPool(&puddle.Config[*connection]{
		Constructor: address.connect, Destructor: func(c *connection) { _ = c.client.Close() }, MaxSize: maxConnections,
	})
	if err != nil {
		return nil, err
	}
	if err := pool.CreateResource(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("cannot connect to %s: %w", address, plain(err))
	}
	return &DB{Address: address, pool: pool, trace: trace}, nil
}

func (db *DB) acquire(ctx context.Context) (*puddle.Resource[*connection], error) {
	for {
		conn, err := db.pool.Acquire(ctx)
		if err != nil || conn.IdleDuration() < maxIdle {
			return conn, err
		}
		conn.Destroy()
	}
}

// Table gives the full, quoted name of a table in the address's database.
func (db *DB) Table(name string) string { return db.Address.Table(name) }

// Close ends the connections.
func (db *DB) Close() { db.pool.Close() }

// Do runs a query. An error from the server is an *Error.
func (db *DB) Do(ctx context.Context, q ch.Query) error {
	if db.trace != nil {
		db.trace(q.Body)
	}
	conn, err := db.acquire(ctx)
	if err != nil {
		return ConnectionError{fmt.Errorf("cannot connect to %s: %w", db.Address, plain(err))}
	}
	err = conn.Value().do(ctx, q)
	if err == nil && !conn.Value().client.IsClosed() {
		conn.Release()
		return nil
	}
	conn.Destroy() // it may be in the middle of a packet
	if err == nil {
		return nil
	}
	err = plain(err)
	if Code(err) != 0 {
		return err
	}
	return ConnectionError{fmt.Errorf("%s: %w", db.Address, err)}
}

// ConnectionError says that a query got no answer, so it may have run or not.
type ConnectionError struct{ error }

func (e ConnectionError) Unwrap() error { return e.error }

// Exec runs a statement that gives no rows.
func (db *DB) Exec(ctx context.Context, sql string) error { return db.Do(ctx, ch.Query{Body: sql}) }

// Strings runs a query whose columns are all of type String.
func (db *DB) Strings(ctx context.Context, sql string) ([][]string, error) {
	var rows [][]string
	var results proto.Results
	err := db.Do(ctx, ch.Query{Body: sql, Result: results.Auto(), OnResult: func(_ context.Context, block proto.Block) error {
		for i := range block.Rows {
			row := make([]string, len(results))
			for j, column := range results {
				text, ok := column.Data.(*proto.ColStr)
				if !ok {
					return fmt.Errorf("column %s is a %s and not a String", column.Name, column.Data.Type())
				}
				row[j] = text.Row(i)
			}
			rows = append(rows, row)
		}
		return nil
	}})
	return rows, err
}

// Error is an error that the server reported.
type Error struct {
	Code    proto.Error
	Message string
}

func (e *Error) Error() string {
	return fmt.Sprintf("ClickHouse: %s (code %d)", e.Message, int(e.Code))
}

func plain(err error) error {
	if e, ok := ch.AsException(err); ok {
		return &Error{e.Code, e.Message}
	}
	return err
}

// Code returns the code of an error from the server, or 0.
func Code(err error) proto.Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return 0
}
