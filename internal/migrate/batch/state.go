package batch

import (
	"context"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/words"
)

// State is how far a statement has come. Journals store it, so its JSON form is a format.
type State struct {
	// Digest is the statement's.
	Digest string `json:"digest"`
	Table  string `json:"table"`
	// Key lists the columns by which it is cut, and Rows is the server's estimate for the table.
	Key  string `json:"key"`
	Rows int64  `json:"rows"`
	// Identity differs once the keys below may mean other rows, as they do in a table that has been made anew.
	Identity string `json:"identity"`

	// Last is the table's greatest key at the start, and Through that of the last committed chunk.
	Last    rebuild.Key `json:"last"`
	Through rebuild.Key `json:"through"`
	// Remaining is the condition for the rows between the two.
	Remaining string `json:"remaining,omitempty"`
	Walked    int64  `json:"walked"`
	Changed   int64  `json:"changed"`
}

// Finished reports whether no chunk is left.
func (s State) Finished() bool { return s.Through == s.Last }

// Resume returns the state to go on from. It is given the state that the statement would begin with now.
func (s State) Resume(fresh State) (State, error) {
	switch {
	case s.Through == "":
		return fresh, nil
	case s.Table != fresh.Table || s.Key != fresh.Key || s.Identity != fresh.Identity:
		return s, fmt.Errorf("%s has been altered or made anew since this statement began, so instep cannot tell which rows it has changed\n"+
			"  add the condition below to the statement to run it on the rest, or run instep abort to start afresh", s.Table)
	}
	return s, nil
}

// Undo is an engine's Undo for the state that the journal has, once no session works on it.
func (s State) Undo(ctx context.Context, job *migrate.Job) error {
	if s.Through == "" {
		return job.SaveInFlight(ctx, nil)
	}
	job.Run.Partial = &migrate.Partial{
		Digest: s.Digest,
		Left: fmt.Sprintf("the committed chunks stay, and have changed %s of %s; the rows still to do are those where %s",
			words.Count(s.Changed, "row"), s.Table, s.Remaining),
	}
	return nil
}

// Describe makes a step that of a statement which is batched from this state.
func (s State) Describe(step *migrate.Step) {
	step.Method = migrate.Batched
	step.Table = s.Table
	step.Rows = s.Rows
	step.Why = "the table is large"
	step.Locks = "the rows of one chunk at a time, in the order of (" + s.Key + ")"
	step.Blocking = false
	step.Commits = true
	step.Notes = []string{
		"it is not atomic: readers see it half done, and an abort or a failure leaves the committed chunks",
		"each chunk reads the clock and other tables anew, and a row that is written meanwhile may be left out",
	}
	if s.Through != "" {
		step.Why = "an earlier run has begun it, and has changed " + words.Count(s.Changed, "row")
	}
}
