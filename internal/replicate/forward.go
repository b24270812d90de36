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

// Sink is contract.Sink.
type Sink = contract.Sink

// Source is contract.Source.
type Source = contract.Source

// Records is contract.Records.
type Records = contract.Records

// Generation is contract.Generation.
type Generation = contract.Generation

// Resume is contract.Resume.
type Resume = contract.Resume

// Start is contract.Start.
type Start = contract.Start

// Stream is contract.Stream.
type Stream = contract.Stream

// Chunk is contract.Chunk.
type Chunk = contract.Chunk

// Emit is contract.Emit.
type Emit = contract.Emit

// EmitChange is contract.EmitChange.
type EmitChange = contract.EmitChange

// Snapshot is contract.Snapshot.
type Snapshot = contract.Snapshot

// Inspection is contract.Inspection.
type Inspection = contract.Inspection

// Fault is contract.Fault.
type Fault = contract.Fault

// Fatal is contract.Fatal.
type Fatal = contract.Fatal

// Ended is contract.Ended.
type Ended = contract.Ended

// Held is contract.Held.
type Held = contract.Held

// Rewind is contract.Rewind.
type Rewind = contract.Rewind

// Standing is contract.TableAtCommit.
type Standing = contract.TableAtCommit

// Strain is contract.ResourceError.
type Strain = contract.ResourceError

// Witness is contract.StampedSnapshot.
type Witness = contract.StampedSnapshot

// Archive is contract.ChangeLog.
type Archive = contract.ChangeLog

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

// Patterns is mask.Patterns.
type Patterns = mask.Patterns

// Mask is mask.Mask.
type Mask = mask.Mask

// Typing is typing.Rules.
type Typing = typing.Rules

// Event is progress.Event.
type Event = progress.Event

// Stats is progress.Stats.
type Stats = progress.Stats

// Phase is state.Phase.
type Phase = state.Phase

// Prospect is preview.Table.
type Prospect = preview.Table

// Verdict is verify.Verdict.
type Verdict = verify.Verdict

// Difference is verify.Difference.
type Difference = verify.Difference

// ColumnDifference is verify.ColumnDifference.
type ColumnDifference = verify.ColumnDifference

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
