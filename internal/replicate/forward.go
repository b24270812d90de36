package replicate

import (
	"context"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/preview"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/state"
	"instep/internal/replicate/typing"
	"instep/internal/replicate/verify"
	"instep/internal/schema"
)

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

// These types have moved.
type (
	Patterns         = mask.Patterns
	Mask             = mask.Mask
	Typing           = typing.Rules
	Event            = progress.Event
	Stats            = progress.Stats
	Phase            = state.Phase
	Prospect         = preview.Table
	Verdict          = verify.Verdict
	Difference       = verify.Difference
	ColumnDifference = verify.ColumnDifference
)

// These constants have moved.
const (
	Waiting    = state.Waiting
	Loading    = state.Loading
	Streaming  = state.Streaming
	Starting   = state.Starting
	Retrying   = state.Retrying
	Failed     = state.Failed
	Done       = state.Done
	Equal      = verify.Equal
	Different  = verify.Different
	Unverified = verify.Unverified
)

// Prospects is Preview.
func (c *Copy) Prospects(ctx context.Context) ([]preview.Table, error) { return c.Preview(ctx) }

// Foresee is Predict.
func (c *Copy) Foresee(before, after *schema.Table, evidence schema.Evidence, problem string) (_ schema.Meaning, failure string) {
	return c.Predict(before, after, evidence, problem)
}
