package proxy

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

// The SQLSTATEs of the protocol.
const (
	protocolViolation  = "08P01"
	unknownStatement   = "26000"
	unknownPortal      = "34000"
	duplicateStatement = "42P05"
)

var (
	errSeveralCommands = errors.New("cannot insert multiple commands into a prepared statement")
	errFunctionCall    = errors.New("instep exec does not take the protocol's function calls, which large objects use\n  call lo_get and lo_put in SQL")
)

// errorResponse has the fields of the server's error, if that is the cause. Its message is instep's, if instep has added to it.
func errorResponse(err error) *pgproto3.ErrorResponse {
	e, fromServer := errors.AsType[*pgconn.PgError](err)
	if !fromServer {
		return &pgproto3.ErrorResponse{Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: codeOf(err), Message: err.Error()}
	}
	response := &pgproto3.ErrorResponse{
		Severity:            e.Severity,
		SeverityUnlocalized: e.SeverityUnlocalized,
		Code:                codeOf(err),
		Message:             err.Error(),
		SchemaName:          e.SchemaName,
		TableName:           e.TableName,
		ColumnName:          e.ColumnName,
		DataTypeName:        e.DataTypeName,
		ConstraintName:      e.ConstraintName,
		File:                e.File,
		Line:                e.Line,
		Routine:             e.Routine,
	}
	if err.Error() == e.Error() || err.Error() == postgres.Explained(e).Error() {
		response.Message = e.Message
		response.Detail = e.Detail
		response.Hint = e.Hint
		response.Position = e.Position
		response.InternalPosition = e.InternalPosition
		response.InternalQuery = e.InternalQuery
		response.Where = e.Where
	}
	return response
}

// codeOf gives an error of instep's own the SQLSTATE that is most like it.
func codeOf(err error) string {
	switch {
	case errors.Is(err, migrate.ErrAborted), errors.Is(err, context.Canceled):
		return postgres.QueryCanceled
	case errors.Is(err, migrate.ErrBlocked), errors.Is(err, migrate.ErrClaimed):
		return postgres.LockNotAvailable
	}
	return cmp.Or(postgres.ForeseenCode(err), postgres.NotSupported)
}
