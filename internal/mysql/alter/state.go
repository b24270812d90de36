package alter

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// inFlight is what the journal holds for the statement that has begun: all that is needed to
// finish or undo it without the script. It is part of the journal's format.
type inFlight struct {
	Advance advance       `json:"advance"`
	Direct  *directState  `json:"direct,omitempty"`
	Rebuild *rebuildState `json:"rebuild,omitempty"`
	// Others are the rebuilds of the next statements, which are swapped together with it.
	Others []*rebuildState `json:"others,omitempty"`
}

func (f inFlight) rebuilds() []*rebuildState {
	if f.Rebuild == nil {
		return nil
	}
	return append([]*rebuildState{f.Rebuild}, f.Others...)
}

// advance is the run's position once the statement is done.
type advance struct {
	Done    int    `json:"done"`
	Digest  string `json:"digest"`
	Changes bool   `json:"changes"`
	Alters  bool   `json:"alters"`
}

// directState tells whether a statement that cannot share a commit with the journal has run.
type directState struct {
	// Opaque is set when nothing can tell.
	Opaque  bool            `json:"opaque,omitempty"`
	Objects []syntax.Object `json:"objects,omitempty"`
	Before  migrate.Marks   `json:"before,omitempty"`
	// Table and Columns, if set, are what an ALTER must have led to.
	Table   syntax.Name   `json:"table,omitzero"`
	Columns []syntax.Item `json:"columns,omitempty"`
}

// rebuildState describes a rebuild. Whatever can be seen in the catalog is read from there
// instead, since DDL and the journal cannot commit together.
type rebuildState struct {
	change
	Settings settings `json:"settings"`
	Token    string   `json:"token"` // makes the names of this rebuild's objects unique
	// Started is the moment that a new DEFAULT CURRENT_TIMESTAMP column takes, in Unix microseconds.
	Started int64 `json:"started"`

	Shadow syntax.Name `json:"shadow"`
	// Private, if set, is the schema that holds the shadow until the swap. Only formats 1 and 2 have it.
	Private string      `json:"private,omitempty"`
	Old     syntax.Name `json:"old"`
	KeepOld bool        `json:"keep_old,omitempty"`

	// Renamed are the checks that get temporary names, or in the second rebuild get their own back.
	Renamed []renamedCheck `json:"renamed,omitempty"`
	// Second is set for that second rebuild. The statement itself has taken effect by then.
	Second bool `json:"second,omitempty"`

	// Log, if set, is the table to which triggers write the changed keys. Otherwise the binary log is read.
	Log syntax.Name `json:"log,omitzero"`
	// Hooked are the schemas, beside the table's, that may have such triggers.
	Hooked []string `json:"hooked,omitempty"`

	Built   bool `json:"built,omitempty"`   // the empty shadow was complete
	Armed   bool `json:"armed,omitempty"`   // a swap has been attempted
	Swapped bool `json:"swapped,omitempty"` // recorded before Old, the other proof, is dropped
}

// change is what one ALTER does to one table.
type change struct {
	Before *mysql.Table `json:"before"`
	After  *mysql.Table `json:"after"`
	// Sources has, for each of After's columns, the column of Before that fills it, or "".
	Sources []string `json:"sources"`
	// NewKeys names the foreign keys that the statement adds.
	NewKeys []string `json:"new_keys,omitempty"`
	// Counter is the AUTO_INCREMENT value that the statement sets.
	Counter string `json:"counter,omitempty"`
	// InPlace is set when the server itself would not convert rows, and so not judge their dates.
	InPlace bool `json:"in_place,omitempty"`
}

// settings are those of the user's session that bear on a rebuild.
type settings struct {
	SQLMode          string `json:"sql_mode"`
	TimeZone         string `json:"time_zone"`
	UTC              bool   `json:"utc"`
	ForeignKeyChecks bool   `json:"foreign_key_checks"`
	LogBin           bool   `json:"log_bin"`
	MariaDB          bool   `json:"mariadb,omitempty"`
}

func decodeInFlight(data []byte) (inFlight, error) {
	var state inFlight
	if data == nil {
		return state, nil
	}
	err := json.Unmarshal(data, &state)
	partial := func(r *rebuildState) bool {
		return r == nil || r.Before == nil || r.After == nil || len(r.Sources) != len(r.After.Columns)
	}
	if err == nil && state.Direct == nil && (state.Rebuild == nil || slices.ContainsFunc(state.rebuilds(), partial)) {
		err = errors.New("parts are missing")
	}
	if err != nil {
		return state, fmt.Errorf("this run's state in instep.apply_runs is damaged: %w", err)
	}
	return state, nil
}
