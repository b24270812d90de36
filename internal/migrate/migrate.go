// Package migrate runs a script of schema changes exactly once, whatever interrupts it.
//
// A run is a row in a journal on the server being changed. It is named by a digest of its
// statements, so the same command finds it again from any machine. The journal counts the
// statements that are done, and holds whatever the engine needs to finish or undo the one in
// flight. This package decides what runs next and what a failure means; an engine package
// implements Database and holds all the SQL.
package migrate

import (
	"context"
	"errors"
	"time"

	"instep/internal/check"
)

// ErrEmpty is what Load gives for sources that hold only comments.
var ErrEmpty = errors.New("the SQL has no statement")

// ErrClaimed marks an error from Claim that names another holder.
var ErrClaimed = errors.New("wait for it, or end it with instep abort")

// Options are the choices that a user makes for one apply.
type Options struct {
	Rebuild bool // use a shadow table even where a cheaper way exists
	Hold    bool // wait for a cutover before each table changes
	Again   bool // run a script that has already finished
	Split   bool // allow several commits for a file that would be one transaction
	KeepOld bool // keep the table that a swap replaces

	AllowBlocking bool // run as written what cannot be online
	Batch         bool // run an UPDATE or a DELETE of a large table in chunks

	Capture      Capture
	Suffix       string // if set, the shadow's name is the table's plus this
	Threads      int
	MaxChunkRows int
	DeferIndexes bool // build plain secondary indexes after the copy

	LockTimeout time.Duration // how long one attempt at a lock may hold up the application
	RetryFor    time.Duration // how long such attempts are repeated

	Replicas []string // addresses of servers whose lag throttles the copy
	MaxLag   time.Duration
	MaxLoad  []LoadLimit

	IgnoredSlots []string // replication slots whose readers need no schema change

	// once is set for a file of a folder. Its finished run holds, whatever has become of its tables.
	once bool
	// handover, if set, carries the controls from the end of one such file's run to the start of the next.
	handover *Controls
	// closing, if set, enters such a file in its folder's history.
	closing Closing
}

// Capture is how a rebuild learns of changed rows, where the server has a choice.
type Capture string

// The ways.
const (
	ByEither   Capture = "auto"
	ByBinlog   Capture = "binlog"
	ByTriggers Capture = "triggers"
)

// LoadLimit throttles the copy while a server status variable is above Max.
type LoadLimit struct {
	Variable string
	Max      int64
}

// Database is one connected server.
type Database interface {
	Lexer

	Journal() Journal
	// Load reads the sources into statements, without changing anything.
	Load(ctx context.Context, sources []Source) (Script, error)
	// Claim makes this process the only one working on the run and the tables, until Close.
	// It returns once the server has finished whatever an earlier holder had sent.
	// The context that it returns ends if the claim is lost.
	Claim(ctx context.Context, runID string, tables []string) (context.Context, error)
	// Undo removes all that the job's statement in flight has made. If that statement is past
	// its point of no return, Undo completes it instead, and the journal counts it as done.
	// If a part of it has been committed for good, Undo leaves it in flight and sets the run's Partial.
	Undo(ctx context.Context, job *Job) error
	// Severity says what an error from any of the engine's methods means for a run.
	Severity(err error) Severity
	// Check looks at the settings and privileges that a rebuild needs.
	Check(ctx context.Context) ([]check.Finding, error)
	// Schema is the database that the target names, or "".
	Schema() string
	Close()
}

// Opener connects to the target.
type Opener func(ctx context.Context) (Database, error)

// Script is a list of statements, tied to the Database that loaded them.
type Script interface {
	Statements() []Statement
	// Plan says what the statements after the run's finished ones would do, or why one of
	// them must be refused. It changes nothing. Each is planned under opts.With its Directives.
	Plan(ctx context.Context, run *Run, opts Options) ([]Step, error)
	// Execute runs, or finishes, the first statement that the job's run has not done, and
	// counts it as done in the journal. The job's options have that statement's Directives.
	Execute(ctx context.Context, job *Job) error
	// Marks describes the objects that the first n statements touch, as they are now.
	Marks(ctx context.Context, n int) (Marks, error)
	// Effect describes the statement at a place.
	Effect(i int) Effect
}

// Statement is the unit that runs once: one SQL statement, or one written transaction.
type Statement struct {
	Origin string // file and line
	SQL    string // for display: passwords are hidden
	Table  string // the table that it alters, if it is an ALTER
	// Digest covers this statement and all before it, but not comments, layout or the kind of line end.
	Digest string
	// EndsSource is set for the last statement of a Source.
	EndsSource bool
	// Directives are those of its Source.
	Directives Directives
	// Guards counts the statements directly before it that only choose its text. If it fails they
	// count as not done, since they are what the user has to edit.
	Guards int
}

// Severity is what an error means for a run.
type Severity int

const (
	// Fatal means that the statement cannot succeed, so its work is undone.
	Fatal Severity = iota
	// Passing means that the cause may clear, so the work is kept for the same command to resume.
	Passing
	// Disconnected is Passing, and worth resuming at once.
	Disconnected
)
