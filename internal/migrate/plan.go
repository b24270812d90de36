package migrate

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/schema"
)

// Method is the way in which a statement is carried out.
type Method string

// The methods, cheapest first.
const (
	AsWritten  Method = "as-written" // sent to the server unchanged
	Instant    Method = "instant"    // the server changes only its dictionary
	Metadata   Method = "metadata"   // in place, with no row read or written
	Concurrent Method = "concurrent" // indexes built and constraints validated beside the writers
	InPlace    Method = "in-place"   // the server itself reads the rows beside the writers, in one statement
	Rebuild    Method = "rebuild"    // through a shadow table
	Batched    Method = "batched"    // an UPDATE or a DELETE in chunks, each committed by itself
	Undecided  Method = "undecided"  // depends on what an earlier statement does when it runs
)

// Step is the plan for one statement.
type Step struct {
	Origin    string   `json:"origin"`
	SQL       string   `json:"sql"`
	Table     string   `json:"table,omitempty"`
	Method    Method   `json:"method"`
	Why       string   `json:"why,omitempty"`
	Locks     string   `json:"locks"`
	Rows      int64    `json:"rows"`             // the server's estimate for the table
	ExtraDisk int64    `json:"extra_disk_bytes"` // held until the old table is dropped
	Drops     []string `json:"drops"`            // data that is gone afterwards
	Notes     []string `json:"notes,omitempty"`
	// Server is the subscriber on which it runs, and When its place in the order. The source's steps have neither.
	Server string `json:"server,omitempty"`
	When   string `json:"when,omitempty"`
	// Blocking says that it may keep the application out of a table for more than a moment.
	Blocking bool `json:"blocking,omitempty"`
	// Commits says that it changes something, and ends a transaction.
	Commits bool `json:"commits,omitempty"`
	// Changes are what a copy of the tables will see of it, if the engine has been asked for that.
	Changes []Change `json:"-"`
}

// Change is what a statement does to a table, as the source's stream will report it.
type Change struct {
	Table schema.Name
	Rows  int64
	// Before is nil for a new table, After for one that is dropped, and both if the change is not known.
	Before, After *schema.Table
	Evidence      schema.Evidence
	// Problem says why the table cannot be copied afterwards.
	Problem string
}

// Plan says what an apply would do.
type Plan struct {
	// Applied is set when the script has already run, so that apply would do nothing.
	Applied bool `json:"already_applied"`
	// Done counts the statements that an earlier run has carried out.
	Done  int    `json:"statements_done"`
	Steps []Step `json:"steps"`
	// Migrations are the files of a folder that are to run, and Notes what is unusual about the files.
	Migrations []string `json:"migrations,omitzero"`
	Notes      []string `json:"notes,omitempty"`
}

// Statements counts the script's own statements.
func (p *Plan) Statements() int {
	return p.Done + len(slices.DeleteFunc(slices.Clone(p.Steps), func(s Step) bool { return s.Server != "" }))
}

// Preview returns the plan that Apply would follow. It changes nothing.
func Preview(ctx context.Context, db Database, sources []Source, opts Options) (*Plan, error) {
	sources, notes, err := UpParts(ctx, db, sources)
	if err != nil {
		return nil, err
	}
	script, err := db.Load(ctx, sources)
	if err != nil {
		return nil, err
	}
	_, plan, err := prepare(ctx, db, script, opts)
	if err != nil {
		return nil, err
	}
	plan.Notes = notes
	return plan, nil
}

// prepare finds the run that the script continues, or makes a new one, and plans what is left.
func prepare(ctx context.Context, db Database, script Script, opts Options) (*Run, *Plan, error) {
	run, err := findRun(ctx, db, script, opts)
	if err != nil {
		return nil, nil, err
	}
	if run.Status == Finished {
		return run, &Plan{Applied: true, Done: run.Position.Done, Steps: []Step{}}, nil
	}
	steps, err := script.Plan(ctx, run, opts)
	if err != nil {
		return nil, nil, err
	}
	if err := addBatchedTables(ctx, db, run, steps); err != nil {
		return nil, nil, err
	}
	return run, &Plan{Done: run.Position.Done, Steps: steps}, nil
}

// addBatchedTables gives a run the tables that only its plan shows it to work on for long.
func addBatchedTables(ctx context.Context, db Database, run *Run, steps []Step) error {
	altered := len(run.Tables)
	for _, step := range steps {
		if step.Method == Batched && !slices.Contains(run.Tables, step.Table) {
			run.Tables = append(run.Tables, step.Table)
		}
	}
	if len(run.Tables) == altered {
		return nil
	}
	others, err := db.Journal().Unfinished(ctx)
	if err != nil {
		return err
	}
	for _, other := range others {
		if err := other.checkNotInTheWay(run); err != nil {
			return err
		}
	}
	return nil
}

// checkNotInTheWay fails if the run is in the middle of a statement, and has a table in common with another.
func (r *Run) checkNotInTheWay(fresh *Run) error {
	shared := slices.IndexFunc(r.Tables, func(t string) bool { return slices.Contains(fresh.Tables, t) })
	if r.ID == fresh.ID || !r.Working() || shared < 0 {
		return nil
	}
	return fmt.Errorf("another apply of %s, started by %s, is unfinished: %s\n"+
		"  run its command again to finish it, or remove it with: instep abort TARGET %[1]s", r.Tables[shared], r.Holder, r.Progress.SQL)
}

// NewRun returns a run of the script that has yet to begin.
func NewRun(script Script, schema string) *Run {
	statements := script.Statements()
	run := &Run{ID: statements[len(statements)-1].Digest, Schema: schema, Statements: len(statements), Status: Running}
	for _, st := range statements {
		if st.Table != "" && !slices.Contains(run.Tables, st.Table) {
			run.Tables = append(run.Tables, st.Table)
		}
	}
	return run
}

func findRun(ctx context.Context, db Database, script Script, opts Options) (*Run, error) {
	fresh := NewRun(script, db.Schema())
	if opts.once {
		if run, err := db.Journal().Run(ctx, fresh.ID); err != nil || run != nil && run.Status == Finished {
			return run, err
		}
	} else if !opts.Again {
		if run, err := afterFinished(ctx, db, script, fresh); err != nil || run.Status == Finished {
			return run, err
		}
	}
	earlier, err := unfinishedRun(ctx, db, script, fresh)
	if err != nil || earlier == nil || earlier.ID != fresh.ID && earlier.Position.Done < fresh.Position.Done {
		return fresh, err
	}
	fresh.Replaces = earlier.ID
	if earlier.Status == Stopped {
		marks, err := script.Marks(ctx, earlier.Position.Done)
		if err != nil {
			return nil, err
		}
		if earlier.Marks.AllReplaced(marks) {
			way := "pass --again"
			if opts.Again {
				return fresh, nil
			} else if opts.once {
				way = "run instep abort"
			}
			return nil, fmt.Errorf("an earlier apply stopped after statement %d of this script, and its tables have been dropped or rebuilt since\n"+
				"  %s to start from the first statement, or remove the statements that must not run twice", earlier.Position.Done, way)
		}
	}
	fresh.Position = earlier.Position
	if earlier.Partial != nil && !earlier.ContinuesIn(script.Statements()) {
		fresh.Position.InFlight = nil
	}
	return fresh, nil
}

// unfinishedRun returns the run whose finished statements the script begins with. That is
// usually its own, but a script whose failing statement has been fixed also continues.
func unfinishedRun(ctx context.Context, db Database, script Script, fresh *Run) (*Run, error) {
	runs, err := db.Journal().Unfinished(ctx)
	if err != nil {
		return nil, err
	}
	statements := script.Statements()
	var found *Run
	for _, run := range runs {
		if err := run.checkNotInTheWay(fresh); err != nil {
			return nil, err
		}
		switch {
		case run.ID == fresh.ID:
			found = run
		case found != nil || run.Alive || run.Working():
		case run.ContinuesIn(statements) || run.Position.Changed && run.LeadsInto(statements):
			found = run
		}
	}
	return found, nil
}

// LeadsInto reports whether the run has done some statements, and these begin with them.
func (r *Run) LeadsInto(statements []Statement) bool {
	return r.Position.Done > 0 && r.Position.Done <= len(statements) && statements[r.Position.Done-1].Digest == r.Position.Digest
}
