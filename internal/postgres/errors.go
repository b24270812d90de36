package postgres

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATEs that are told apart.
const (
	InsufficientPrivilege   = "42501"
	UndefinedTable          = "42P01"
	UndefinedSchema         = "3F000"
	UndefinedObject         = "42704"
	Deadlock                = "40P01"
	QueryCanceled           = "57014"
	LockNotAvailable        = "55P03"
	ObjectInUse             = "55006"
	NotInState              = "55000"
	InvalidColumnReference  = "42P10"
	UnknownDatabase         = "3D000"
	DuplicateObject         = "42710"
	BadByteSequence         = "22021"
	UntranslatableCharacter = "22P05"
	DuplicateTable          = "42P07"
	DependentObjects        = "2BP01"
	NotSupported            = "0A000"
	NotNullViolation        = "23502"
	ForeignKeyViolation     = "23503"
	UniqueViolation         = "23505"
	CheckViolation          = "23514"
	SerializationFailure    = "40001"
	SyntaxError             = "42601"
	InTransaction           = "25001"
	NotInTransaction        = "25P01"
	InFailedTransaction     = "25P02"
	CannotEndTransaction    = "2D000"
	UnknownSavepoint        = "3B001"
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

// Foreseen marks a fault that instep has found itself with the SQLSTATE that the server would have given it.
func Foreseen(code string, err error) error { return foreseen{code: code, cause: err} }

type foreseen struct {
	code  string
	cause error
}

func (f foreseen) Error() string { return f.cause.Error() }
func (f foreseen) Unwrap() error { return f.cause }

// ForeseenCode is Code for an error that may also be Foreseen.
func ForeseenCode(err error) string {
	if f, ok := errors.AsType[foreseen](err); ok {
		return f.code
	}
	return Code(err)
}
