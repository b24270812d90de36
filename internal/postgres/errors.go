package postgres

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATEs that are told apart.
const (
	InsufficientPrivilege  = "42501"
	UndefinedTable         = "42P01"
	UndefinedSchema        = "3F000"
	UndefinedObject        = "42704"
	Deadlock               = "40P01"
	QueryCanceled          = "57014"
	LockNotAvailable       = "55P03"
	ObjectInUse            = "55006"
	NotInState             = "55000"
	InvalidColumnReference = "42P10"
	UnknownDatabase        = "3D000"
)

// The classes of SQLSTATEs that are told apart.
const (
	ClassData          = "22"
	ClassIntegrity     = "23"
	ClassAuthorization = "28"
)

// Code returns the SQLSTATE of an error from the server, or "".
func Code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// Message returns the server's own words in an error.
func Message(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Message
	}
	return err.Error()
}

// Class returns the first two characters of Code, or "".
func Class(err error) string {
	code := Code(err)
	return code[:min(2, len(code))]
}

// Passing reports whether an error concerns the connection or the moment, and not the statement.
func Passing(err error) bool {
	switch Class(err) {
	case "", "08", "40", "53", "57", "58":
		return true
	}
	return false
}
