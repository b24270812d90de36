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
	// Slow is the place of its slow statement, or -1.
	Slow  int            `json:"slow"`
	Steps []migrate.Step `json:"steps"`

	// At most one of these is set.
	Concurrent *plan.Concurrent `json:"preparation,omitempty"`
	Shadow     *shadow.State    `json:"rebuild,omitempty"`

	// InvalidIndexes are those that were so before a REINDEX CONCURRENTLY.
	InvalidIndexes []uint32 `json:"invalid,omitzero"`

	// Fanout is nil if no subscriber has a part in it.
	Fanout *fanout.State `json:"spread,omitempty"`
}

func newInFlight(t *plan.Transaction) *inFlight {
	f := &inFlight{To: t.Written.To, Digest: t.Written.Digest, Slow: t.FirstSlow(), Steps: t.Steps()}
	if f.Slow >= 0 {
		f.Concurrent = t.Decisions[f.Slow].Concurrent
	}
	return f
}

// decodeInFlight returns nil if nothing is stored.
func decodeInFlight(stored []byte) (f *inFlight, err error) {
	if stored != nil {
		err = json.Unmarshal(stored, &f)
	}
	return f, err
}

// slowMethod is the method of the slow statement, or "".
func (f *inFlight) slowMethod() migrate.Method {
	if f.Slow < 0 {
		return ""
	}
	return f.Steps[f.Slow].Method
}

func (f *inFlight) swapped() bool { return f.Shadow != nil && f.Shadow.Swapped }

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
