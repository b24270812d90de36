package mysql

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
)

// MaintenanceError is the failure of an ANALYZE, CHECK, OPTIMIZE or REPAIR. The server reports it in
// the statement's rows, and then goes on with the rest of the packet.
type MaintenanceError struct {
	Table, Operation, Message string
}

func (e *MaintenanceError) Error() string {
	return "the server cannot " + e.Operation + " " + e.Table + ": " + e.Message
}

// lockFailure goes by the text, since the rows have no error number.
func (e *MaintenanceError) lockFailure() bool {
	return strings.HasPrefix(e.Message, "Lock wait timeout") || strings.HasPrefix(e.Message, "Deadlock found")
}

// MaintenanceFailed reports whether err stands for a maintenance statement that did not stop its packet.
func MaintenanceFailed(err error) bool {
	if blocked, ok := errors.AsType[*BlockedError](err); ok {
		return blocked.maintenance
	}
	_, ok := errors.AsType[*MaintenanceError](err)
	return ok
}

// RunChecked runs statements, and also fails with a *MaintenanceError if their rows report one.
func (c *Conn) RunChecked(ctx context.Context, sql string) error {
	_, err := c.runChecked(ctx, sql)
	return err
}

// runChecked also reports whether there was a maintenance statement among them.
func (c *Conn) runChecked(ctx context.Context, query string) (maintenance bool, err error) {
	var failure *MaintenanceError
	err = c.interruptible(ctx, func(ctx context.Context) error {
		c.db.log(query)
		rows, err := c.conn.QueryContext(ctx, query)
		if err != nil {
			return err
		}
		defer rows.Close()
		for more := true; more; more = rows.NextResultSet() {
			columns, _ := rows.Columns() // a result without rows has none
			if !slices.Equal(columns, []string{"Table", "Op", "Msg_type", "Msg_text"}) {
				skipRows(rows)
				continue
			}
			maintenance = true
			if failure == nil {
				failure, err = readFailure(rows)
				if err != nil {
					return err
				}
			}
		}
		return rows.Err()
	})
	if err == nil && failure != nil {
		return true, failure
	}
	return maintenance, err
}

// skipRows reads a result to its end. If the driver meets an error among rows that it skips by itself, it waits for more.
func skipRows(rows *sql.Rows) {
	for rows.Next() {
		continue
	}
}

// readFailure returns the first failure in a maintenance statement's result, or nil. A table's last
// row decides, since a repair lists the errors that it has fixed.
func readFailure(rows *sql.Rows) (*MaintenanceError, error) {
	var failure *MaintenanceError
	for rows.Next() {
		var table, operation, kind, text sql.NullString
		if err := rows.Scan(&table, &operation, &kind, &text); err != nil {
			return nil, err
		}
		failed := strings.EqualFold(kind.String, "error") || text.String == "Operation failed"
		switch {
		case failure == nil && failed:
			failure = &MaintenanceError{Table: table.String, Operation: operation.String, Message: text.String}
		case failure != nil && !failed && failure.Table == table.String && kind.String == "status":
			failure = nil
		}
	}
	return failure, rows.Err()
}
