// Package fanout makes a transaction of the source's on its subscribers too.
//
// Package subscribers says which statements each subscriber runs, and in which turn: before the source,
// in the stream at the source's commit, or after it. Here each turn becomes a script of its own, which
// goes through the same stages as the source's, and is a run in that subscriber's journal.
//
// A Planner rehearses those scripts, and gives a State. An Executor carries that out as a list of steps,
// and counts them in the source's journal. Every step can be repeated.
package fanout

import (
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres/subscribers"
)

// State is the subscribers' part in a transaction, and how far that has come. It is stored in the journal.
type State struct {
	*subscribers.Plan // embedded, because its keys are stored beside the others

	// Strategies are by turnKey.
	Strategies map[string]strategy `json:"ways"`
	// AllowBlocking is as the source's transaction has it.
	AllowBlocking bool `json:"allow_blocking,omitempty"`
	// Early and Late are the steps that the user is shown before the source's, and after.
	Early []migrate.Step `json:"early,omitempty"`
	Late  []migrate.Step `json:"late,omitempty"`

	// DoneBefore and DoneAfter count the Executor's steps before the source has Begun, and after it has Committed.
	DoneBefore int          `json:"led,omitempty"`
	Begun      bool         `json:"begun,omitempty"`
	Committed  bool         `json:"committed,omitempty"`
	DoneAfter  int          `json:"followed,omitempty"`
	Resent     resendCursor `json:"resent,omitzero"`
}

// turn is when a subscriber runs some of its statements. The values are stored.
type turn string

const (
	beforeSource turn = "before"
	inStream     turn = "at"
	afterSource  turn = "after"
	undoing      turn = "undo"
)

func turnKey(server string, when turn) string { return string(when) + " " + server }

// statementsOf returns what a subscriber runs in a turn that is planned.
func statementsOf(sub subscribers.SubscriberPlan, when turn) []string {
	switch when {
	case beforeSource:
		return sub.Before
	case inStream:
		return slices.Concat(sub.At...)
	case afterSource:
		return sub.After
	}
	return nil
}

// source makes a script of a turn's statements. The salt gives its run an id of its own.
func (s *State) source(server string, when turn, statements []string) []migrate.Source {
	return []migrate.Source{{Name: server, Text: strings.Join(statements, "\n;"), Salt: s.ID + turnKey(server, when)}}
}

// strategy is how a subscriber runs a turn.
type strategy struct {
	// Method is the costliest of its slow statements, or "" if it has none.
	Method  migrate.Method `json:"method,omitempty"`
	Rebuild bool           `json:"rebuild,omitempty"`
	// Split is set only before format 3, whose turns may have begun statement by statement.
	Split bool `json:"split,omitempty"`

	// enforced is as in plan.Work, and absorbs says that it repeats DML. Only the planner has those.
	enforced []string
	absorbs  bool
}

func (s *State) strategy(server string, when turn) strategy {
	return s.Strategies[turnKey(server, when)]
}

// options are those of the subscriber's run.
func (s strategy) options(source migrate.Options, allowBlocking bool) migrate.Options {
	return migrate.Options{
		AllowBlocking: allowBlocking,
		Split:         s.Split,
		Rebuild:       s.Rebuild,
		Threads:       source.Threads,
		MaxChunkRows:  source.MaxChunkRows,
		LockTimeout:   source.LockTimeout,
		RetryFor:      source.RetryFor,
		MaxLoad:       source.MaxLoad,
	}
}
