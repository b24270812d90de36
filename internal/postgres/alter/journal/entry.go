package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

// format numbers the entries, with their state in flight. Format 2 has its controls in apply_progress.
// In format 1 the state also lacks the keys "spread" and "meaning".
const format = 3

// entry is a run as it is stored.
type entry struct {
	Format        int             `json:"format"`
	ID            string          `json:"id"`
	Status        migrate.Status  `json:"status"`
	migrate.About                 // embedded, because its keys are stored beside the others
	Done          int             `json:"done"`
	Digest        string          `json:"digest,omitempty"`
	Changed       bool            `json:"changed,omitempty"`
	InFlight      json.RawMessage `json:"in_flight,omitempty"`
}

func entryOf(run *migrate.Run) *entry {
	return &entry{
		ID: run.ID, Status: run.Status, About: run.About(),
		Done: run.Position.Done, Digest: run.Position.Digest, Changed: run.Position.Changed, InFlight: run.Position.InFlight,
	}
}

// shortID is as much of a run's id as fits in a name.
func shortID(id string) string { return id[:min(len(id), 40)] }

func entryName(id string) string { return "apply_" + shortID(id) }

func readEntries(ctx context.Context, q postgres.Querier, condition string, args ...any) ([]*entry, error) {
	comments, err := readComments(ctx, q, condition, args...)
	if err != nil {
		return nil, err
	}
	entries := make([]*entry, len(comments))
	for i, comment := range comments {
		var head struct{ Format int }
		if err := json.Unmarshal([]byte(comment), &head); err == nil && head.Format > format {
			return nil, fmt.Errorf("the journal has format %d, and this instep knows up to %d\n  use a newer instep", head.Format, format)
		}
		if err := json.Unmarshal([]byte(comment), &entries[i]); err != nil {
			return nil, fmt.Errorf("an entry of the journal in the schema instep is damaged: %w", err)
		}
	}
	return entries, nil
}

// readEntry returns a run's entry, or nil.
func readEntry(ctx context.Context, q postgres.Querier, id string) (*entry, error) {
	entries, err := readEntries(ctx, q, "t.typname = $1", entryName(id))
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	return entries[0], nil
}

func (e *entry) write(ctx context.Context, q postgres.Querier) error {
	e.Format = format
	return writeComment(ctx, q, entryName(e.ID), e)
}

func amend(ctx context.Context, q postgres.Querier, id string, change func(*entry)) error {
	e, err := readEntry(ctx, q, id)
	if err != nil {
		return err
	}
	if e == nil {
		return errors.New("this run's entry has been deleted from the journal")
	}
	change(e)
	return e.write(ctx, q)
}

// WriteInFlight stores the state of a run's transaction in flight. If q is a transaction, the state
// commits with it. One of the script's own must have had session.ResetRoleSQL.
func WriteInFlight(ctx context.Context, q postgres.Querier, id string, state []byte) error {
	return amend(ctx, q, id, func(e *entry) { e.InFlight = state })
}

// Advance moves the job's run to a position with nothing in flight, through q as WriteInFlight does.
// If the move has Changed something, it uses up a cutover.
func Advance(ctx context.Context, q postgres.Querier, job *migrate.Job, to migrate.Position) error {
	if err := CloseFile(ctx, q, job, to.Done); err != nil {
		return err
	}
	err := amend(ctx, q, job.Run.ID, func(e *entry) {
		e.Done = to.Done
		e.Digest = to.Digest
		e.Changed = e.Changed || to.Changed
		e.InFlight = nil
	})
	if err != nil || !to.Changed {
		return err
	}
	return useCutover(ctx, q, job)
}
