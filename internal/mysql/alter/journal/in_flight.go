package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/migrate/batch"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// InFlight is what the journal holds for the statement that has begun: all that is needed to
// finish or undo it without the script. It is part of the journal's format.
type InFlight struct {
	Advance Advance       `json:"advance"`
	Direct  *Direct       `json:"direct,omitempty"`
	Rebuild *spec.Rebuild `json:"rebuild,omitempty"`
	// Others are the rebuilds of the next statements, which are swapped together with it.
	Others []*spec.Rebuild `json:"others,omitempty"`
	// Batch is how far an UPDATE or a DELETE in chunks has come.
	Batch *batch.State `json:"batch,omitempty"`
}

// RebuildsInFlight is the state of statements that are carried out by a group of rebuilds.
func RebuildsInFlight(advance Advance, group spec.Group) InFlight {
	return InFlight{Advance: advance, Rebuild: group[0], Others: group[1:]}
}

// Group returns the rebuilds in flight, or nil.
func (f InFlight) Group() spec.Group {
	if f.Rebuild == nil {
		return nil
	}
	return append(spec.Group{f.Rebuild}, f.Others...)
}

// Encode gives the state as the journal stores it.
func (f InFlight) Encode() []byte { return encode(f) }

// Direct tells whether a statement that cannot share a commit with the journal has run.
type Direct struct {
	// Opaque is set when nothing can tell.
	Opaque  bool            `json:"opaque,omitempty"`
	Objects []syntax.Object `json:"objects,omitempty"`
	Before  migrate.Marks   `json:"before,omitempty"`
	// Table and Columns, if set, are what an ALTER must have led to.
	Table   syntax.Name   `json:"table,omitzero"`
	Columns []syntax.Item `json:"columns,omitempty"`
}

// DecodeInFlight reads what Encode has given. It reads nil as a state with nothing in flight.
func DecodeInFlight(data []byte) (InFlight, error) {
	const damaged = "this run's state in instep.apply_runs is damaged"
	var state InFlight
	if data == nil {
		return state, nil
	}
	if err := json.Unmarshal(data, &state); err != nil {
		return state, fmt.Errorf("%s: %w", damaged, err)
	}
	if state.Direct == nil && state.Batch == nil && (state.Rebuild == nil || slices.ContainsFunc(state.Group(), isPartial)) {
		return state, errors.New(damaged + ": parts are missing")
	}
	return state, nil
}

func isPartial(r *spec.Rebuild) bool {
	return r == nil || r.Before == nil || r.After == nil || len(r.Sources) != len(r.After.Columns)
}
