package contract

import (
	"errors"
	"fmt"
)

// An error from a source or a sink is taken to be passing, and the copy starts again from its
// checkpoint, unless it is one of those below.
var (
	// ErrBusy says that a table is locked.
	ErrBusy = errors.New("the table is locked")
	// ErrChanged says that the source's table is no longer as the stream has described it.
	ErrChanged = errors.New("the table has changed")
	// ErrReload says that a sink needs a new generation.
	ErrReload = errors.New("its copy cannot be changed in place")
)

// Reloadf makes an ErrReload with its own words.
func Reloadf(format string, args ...any) error { return reloadError(fmt.Sprintf(format, args...)) }

type reloadError string

func (r reloadError) Error() string        { return string(r) }
func (r reloadError) Is(target error) bool { return target == ErrReload }

// Fault stops one table, and lets the others go on.
type Fault struct{ Err error }

func (f Fault) Error() string { return f.Err.Error() }
func (f Fault) Unwrap() error { return f.Err }

// Faultf makes a Fault.
func Faultf(format string, args ...any) error { return Fault{fmt.Errorf(format, args...)} }

// ResourceError is a sink's lack of memory, disk or time for one table. It is passing, unless it lasts.
type ResourceError struct{ Err error }

func (r ResourceError) Error() string { return r.Err.Error() }
func (r ResourceError) Unwrap() error { return r.Err }

// Fatal stops one copy, because trying again would not help.
type Fatal struct{ Err error }

func (f Fatal) Error() string { return f.Err.Error() }
func (f Fatal) Unwrap() error { return f.Err }

// Fatalf makes a Fatal.
func Fatalf(format string, args ...any) error { return Fatal{fmt.Errorf(format, args...)} }

// Ended is the loss of a stream between two transactions. It is passing, and what the stream has
// delivered is committed first.
type Ended struct{ Err error }

func (e Ended) Error() string { return e.Err.Error() }
func (e Ended) Unwrap() error { return e.Err }

// Held says that another process feeds the copy.
type Held struct{ Holder string }

func (h Held) Error() string { return "it is being fed by " + h.Holder }

// Rewind says that the source's history does not lead to the copy's position.
type Rewind struct{ Why string }

func (r Rewind) Error() string {
	return "schema rewind: the copy is ahead of its source, as after a restore: " + r.Why +
		"\n  the copy is unchanged; to load it again from the source as it is now, run: instep resync PIPELINE '*'"
}

// Is reports whether an error is, or wraps, one of a type.
func Is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// ConcernsOneTable reports whether a sink's error is a Fault or an ErrReload.
func ConcernsOneTable(err error) bool { return Is[Fault](err) || errors.Is(err, ErrReload) }
