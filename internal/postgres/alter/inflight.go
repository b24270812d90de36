package alter

import (
	"context"
	"encoding/json"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/fanout"
	"instep/internal/postgres/alter/journal"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/shadow"
)

// inFlight is a transaction of the script that has been planned, and how far it has come. It is stored in the
// journal before anything is prepared, and is all that it takes to finish the transaction or to undo it.
type inFlight struct {
	// To and Digest are the run's position once it has taken effect.
	To     int    `json:"to"`
	Digest string `json:"digest"`
	// Slow is the place of its first slow statement, or -1.
	Slow  int            `json:"slow"`
	Steps []migrate.Step `json:"steps"`

	// Work is nil until the preparation begins. Shadow stays so if no table is rebuilt.
	Work   *plan.Work    `json:"work,omitempty"`
	Shadow *shadow.State `json:"rebuild,omitempty"`
	// Adopted says that it has committed without a shadow, and that its Work has yet to end.
	Adopted bool `json:"adopted,omitempty"`

	// InvalidIndexes are those that were so before a REINDEX CONCURRENTLY.
	InvalidIndexes []uint32 `json:"invalid,omitzero"`

	// Fanout is nil if no subscriber has a part in it.
	Fanout *fanout.State `json:"spread,omitempty"`
}

func newInFlight(t *plan.Transaction) *inFlight {
	return &inFlight{To: t.Written.To, Digest: t.Written.Digest, Slow: t.FirstSlow, Steps: t.Steps}
}

// decodeInFlight returns nil if nothing is stored.
func decodeInFlight(stored []byte) (f *inFlight, err error) {
	if stored == nil {
		return nil, nil
	}
	if err := json.Unmarshal(stored, &f); err != nil || f.Work != nil {
		return f, err
	}
	return f, f.upgrade(stored)
}

// upgrade gives Work to a state of format 1 or 2, which has the recipe of one slow statement.
func (f *inFlight) upgrade(stored []byte) error {
	var old struct {
		Preparation *plan.Concurrent
		Rebuild     struct{ Validate []string }
	}
	if err := json.Unmarshal(stored, &old); err != nil {
		return err
	}
	switch {
	case old.Preparation != nil:
		f.Work = &plan.Work{Ahead: []*plan.Concurrent{old.Preparation}, Instead: map[int][]string{f.Slow: old.Preparation.Finish}}
	case f.Shadow != nil:
		f.Work = &plan.Work{Instead: map[int][]string{f.Slow: nil}, Validate: old.Rebuild.Validate}
		f.Shadow.Places = plan.Places{Seal: f.Slow, Swap: f.Slow}
	}
	return nil
}

// hasCommitted reports whether the transaction has taken effect on this server, and its Work has yet to end.
func (f *inFlight) hasCommitted() bool { return f.Adopted || f.Shadow != nil && f.Shadow.Swapped }

// allSteps returns the steps of all servers, in order.
func (f *inFlight) allSteps() []migrate.Step {
	if f.Fanout == nil {
		return f.Steps
	}
	return slices.Concat(f.Fanout.Early, f.Steps, f.Fanout.Late)
}

// save stores the state, in the transaction if q is one.
func (f *inFlight) save(ctx context.Context, q postgres.Querier, job *migrate.Job) error {
	text, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if f.hasCommitted() || f.Fanout != nil && f.Fanout.Committed {
		if err := journal.CloseFile(ctx, q, job, f.To); err != nil {
			return err
		}
	}
	return journal.WriteInFlight(ctx, q, job.Run.ID, text)
}

// saveCommitted stores that the transaction has taken effect on this server, in the transaction if q is one.
// That counts it as done, unless the subscribers have yet to finish.
func (f *inFlight) saveCommitted(ctx context.Context, q postgres.Querier, job *migrate.Job, changed bool) error {
	if f.Fanout == nil {
		return f.countDone(ctx, q, job, changed)
	}
	committed := *f.Fanout
	committed.Committed = true
	rest := &inFlight{To: f.To, Digest: f.Digest, Steps: f.Steps, Fanout: &committed}
	return rest.save(ctx, q, job)
}

// countDone moves the run past the transaction. Changed says that it did more than change its own session.
func (f *inFlight) countDone(ctx context.Context, q postgres.Querier, job *migrate.Job, changed bool) error {
	return journal.Advance(ctx, q, job, migrate.Position{Done: f.To, Digest: f.Digest, Changed: changed})
}
