package replicate

import "instep/internal/replicate/contract"

// These types are in package contract.
type (
	Sink       = contract.Sink
	Source     = contract.Source
	Records    = contract.Records
	Generation = contract.Generation
	Resume     = contract.Resume
	Start      = contract.Start
	Stream     = contract.Stream
	Chunk      = contract.Chunk
	Emit       = contract.Emit
	EmitChange = contract.EmitChange
	Snapshot   = contract.Snapshot
	Inspection = contract.Inspection
	Fault      = contract.Fault
	Fatal      = contract.Fatal
	Ended      = contract.Ended
	Held       = contract.Held
	Rewind     = contract.Rewind
	Standing   = contract.TableAtCommit
	Strain     = contract.ResourceError
	Witness    = contract.StampedSnapshot
	Archive    = contract.ChangeLog
)

// These errors are in package contract.
var (
	ErrBusy    = contract.ErrBusy
	ErrChanged = contract.ErrChanged
	ErrReload  = contract.ErrReload
)

// Reloadf is contract.Reloadf.
func Reloadf(format string, args ...any) error { return contract.Reloadf(format, args...) }

// Faultf is contract.Faultf.
func Faultf(format string, args ...any) error { return contract.Faultf(format, args...) }

// Fatalf is contract.Fatalf.
func Fatalf(format string, args ...any) error { return contract.Fatalf(format, args...) }
