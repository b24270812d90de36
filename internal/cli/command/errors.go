package command

import (
	"errors"
	"fmt"
)

// ErrReported fails a command whose output has already said what is wrong.
var ErrReported = errors.New("reported")

// Outcome returns ErrReported unless the report that has been printed is all good.
func Outcome(ok bool) error {
	if ok {
		return nil
	}
	return ErrReported
}

type usageError struct{ cause error }

func (u usageError) Error() string { return u.cause.Error() }

// Usage marks an error as a mistake in the arguments, or in a file that they name. It returns nil for nil.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// Usagef makes such an error.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// IsUsage reports whether an error is, or wraps, one of usage.
func IsUsage(err error) bool {
	_, ok := errors.AsType[usageError](err)
	return ok
}

// Exit ends a command with a child's exit status. Its Cause is nil if the child has said all there is to say.
type Exit struct {
	Status int
	Cause  error
}

func (e Exit) Error() string { return fmt.Sprint("exit status ", e.Status) }

// WithStatus gives an error, which may be nil, an exit status. With status 0 it returns the error as it is.
func WithStatus(status int, err error) error {
	if status == 0 {
		return err
	}
	return Exit{Status: status, Cause: err}
}
