package migrate

import (
	"context"
	"maps"
	"time"
)

// Journal stores runs on the server. Reading methods never create it. Once a claim has been
// made, Controls and the holder's writes fail as Disconnected if the claim is lost.
// All but Progress outlives a crash of the server. Package journaltest has the contract.
type Journal interface {
	// Run returns the run with the id, or nil.
	Run(ctx context.Context, id string) (*Run, error)
	// Unfinished returns every run that is Running or Stopped.
	Unfinished(ctx context.Context) ([]*Run, error)
	// Store writes the run, and removes the one that it Replaces. Its controls become ControlsOver
	// that run, or over its own earlier self, so that no command is lost which came since it was read.
	Store(ctx context.Context, run *Run) error
	Forget(ctx context.Context, id string) error
	// SaveInFlight stores the engine's state for the statement in flight; nil clears it.
	SaveInFlight(ctx context.Context, id string, state []byte) error
	SaveProgress(ctx context.Context, id string, p Progress) error
	Controls(ctx context.Context, id string) (Controls, error)
	// Steer records a command for the run's holder, present or future. It does nothing unless the run is Running.
	Steer(ctx context.Context, id string, command Command) error
}

// Status is where a run stands.
type Status string

// The statuses.
const (
	Running  Status = "running" // or interrupted, if it is not Alive
	Stopped  Status = "stopped" // failed or aborted after some statements had taken effect
	Finished Status = "finished"
)

// Run is one script's row in the journal.
type Run struct {
	ID         string
	Schema     string   // the target's database
	Tables     []string // those that it alters
	Statements int
	Status     Status
	Holder     string    // who last worked on it
	Failure    string    // why it Stopped, or the flaw with which it Finished
	Ended      time.Time // when it Stopped or Finished, if that is known
	Marks      Marks     // how it left its objects, once it has Stopped or Finished
	Partial    *Partial  // set if it has Stopped within a statement
	Position   Position
	Controls   Controls
	Progress   Progress

	Alive    bool   // a process holds its claim; not stored
	Replaces string // the id of the run that this one continues; not stored
}

// Position is how far a run has come. The engine advances it in the same commit as the
// statement wherever the server allows.
type Position struct {
	Done     int    // statements carried out
	Digest   string // of the last of them
	Changed  bool   // one of them changed more than its own session
	Session  []byte // the engine's record of session state that later statements may read
	InFlight []byte // the engine's state for the next statement, once it has begun
}

// beforeGuards returns the position ahead of the next statement's Guards.
func (p Position) beforeGuards(statements []Statement) Position {
	guards := statements[p.Done].Guards
	if guards == 0 {
		return p
	}
	p.Done -= guards
	p.Digest = ""
	if p.Done > 0 {
		p.Digest = statements[p.Done-1].Digest
	}
	return p
}

// Marks describes objects, by name. An object that does not exist has no mark.
type Marks map[string]Mark

// Mark describes one object.
type Mark struct {
	Born  string `json:"born"`  // changes when the object is made anew
	Shape string `json:"shape"` // a digest of its definition
}

// Equal reports whether the same objects exist, unchanged.
func (m Marks) Equal(other Marks) bool { return maps.Equal(m, other) }

// AllGone reports whether m has objects and now has none of their names.
func (m Marks) AllGone(now Marks) bool {
	for name := range m {
		if _, ok := now[name]; ok {
			return false
		}
	}
	return len(m) > 0
}

// AllReplaced reports whether m has objects and none of them lives on in now.
func (m Marks) AllReplaced(now Marks) bool {
	for name, mark := range m {
		if later, ok := now[name]; ok && later.Born == mark.Born {
			return false
		}
	}
	return len(m) > 0
}
