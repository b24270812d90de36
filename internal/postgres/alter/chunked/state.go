package chunked

import (
	"context"
	"encoding/json"

	"instep/internal/migrate"
	"instep/internal/migrate/batch"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/journal"
)

// inFlight is the journal's state for a batched statement. It has none of the keys of a transaction's.
type inFlight struct {
	Batch *batch.State `json:"batch"`
}

// Begun returns the state of the batched statement that a run has in flight, or nil.
func Begun(run *migrate.Run) *batch.State {
	var stored inFlight
	_ = json.Unmarshal(run.Position.InFlight, &stored) // whoever reads it as a transaction's reports the damage
	return stored.Batch
}

// save stores a state, in the transaction if q is one.
func save(ctx context.Context, q postgres.Querier, job *migrate.Job, state batch.State) error {
	if state.Finished() {
		return journal.Advance(ctx, q, job, migrate.Position{Done: job.Run.Position.Done + 1, Digest: state.Digest, Changed: true})
	}
	text, err := json.Marshal(inFlight{&state})
	if err != nil {
		return err
	}
	return journal.WriteInFlight(ctx, q, job.Run.ID, text)
}
