package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/schema"
)

// pending is a file whose run is not finished, with the record that it is to get.
type pending struct {
	migration Migration
	Record    Record
}

// begun reports whether the file has been tried before. The journal may then hold a run of it under
// another id than its record's, since the record of a fixed file is stored first.
func (p *pending) begun() bool { return p.Record.Salt != "" }

// status is how far a database has come through a folder.
type status struct {
	table ToolTable // nil if the folder is no single tool's
	tool  ToolHistory
	// change brings each history up to the other.
	change Change
	// abandoned are the ids of stopped runs that nothing will resume.
	abandoned []string
	pending   []pending
	notes     []string
}

// shares reports whether the tool's table is written.
func (s *status) shares() bool {
	return s.tool.State == TablePresent || s.tool.State == TableCreatable
}

// status compares the folder with both histories, and changes nothing.
func (f Folder) status(ctx context.Context, db Database, table ToolTable, opts migrate.Options) (*status, error) {
	s := &status{table: table}
	records, err := db.History().Records(ctx)
	if err != nil {
		return nil, err
	}
	if table != nil {
		s.tool, err = table.Read(ctx)
		if err != nil {
			return nil, err
		}
	}
	if len(records) == 0 {
		if err := s.checkNoOtherHistory(ctx, db, f); err != nil {
			return nil, err
		}
	}
	c, err := newComparison(ctx, db, f, s, records)
	if err != nil {
		return nil, err
	}
	if err := c.run(); err != nil {
		return nil, err
	}
	for i := range s.pending {
		p := &s.pending[i]
		if err := s.prepare(ctx, db, p, c.unfinished, opts); err != nil {
			return nil, err
		}
		if err := checkUnedited(ctx, db, *p, c.runs[p.Record.Version]); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// checkNoOtherHistory refuses a database that has been migrated in a way that instep cannot follow.
func (s *status) checkNoOtherHistory(ctx context.Context, db Database, f Folder) error {
	const baseline = "pass --baseline with the last version that has run, or --baseline none if none has"
	known := slices.ContainsFunc(f.Migrations, func(m Migration) bool {
		_, entered := s.tool.Entries[m.key()]
		_, squashed := s.tool.Entries[m.Version]
		return entered || m.Kind == Cumulative && squashed
	})
	if known || s.tool.Baseline != "" {
		return nil
	}
	if f.Baseline != "" {
		return s.checkNoneSkipped(f)
	}
	if len(s.tool.Entries) > 0 {
		return fmt.Errorf("the table %s names no file of this folder, so it may be the history of another\n"+
			"  name this folder's table with --history-table, or %s", s.table.Name(), baseline)
	}
	if s.tool.State == TableAbsent || s.tool.State == TableCreatable {
		alike, err := s.table.Lookalikes(ctx)
		if err != nil {
			return err
		}
		if len(alike) > 0 {
			return fmt.Errorf("%s may keep its history in %s, and instep would run every file again\n"+
				"  if it does, pass --history-table %[2]s; otherwise %s", s.table.Tool(), alike[0], baseline)
		}
	}
	others, err := db.History().OtherToolsTables(ctx)
	if err != nil {
		return err
	}
	if s.tool.State == TablePresent {
		others = slices.DeleteFunc(others, func(name schema.Name) bool { return name.Table == s.table.Name().Table })
	}
	if len(others) > 0 {
		return fmt.Errorf("another tool has migrated this database, as its table %s shows, and instep would run every file again\n  %s", others[0], baseline)
	}
	return nil
}

// checkNoneSkipped is for a table that names no file of the folder. Its highest key must not overrule the baseline.
func (s *status) checkNoneSkipped(f Folder) error {
	for _, m := range f.Migrations {
		if m.key().atMost(s.tool.Through) && !f.takesAsApplied(m) {
			return fmt.Errorf("--baseline says that %s has yet to run, and %s is past it\n"+
				"  if that table is another folder's, name this one's with --history-table, or pass --history-table none", m.Source.Name, s.table.Name())
		}
	}
	return nil
}

// prepare gives a pending file the text that is to be loaded.
func (s *status) prepare(ctx context.Context, db Database, p *pending, unfinished []*migrate.Run, opts migrate.Options) (err error) {
	if p.migration.Refusal != nil {
		return p.migration.Refusal
	}
	if s.table != nil && p.migration.Kind != Repeatable { // which the comparison has expanded
		p.migration, err = s.table.Expand(p.migration)
		if err != nil {
			return err
		}
	}
	up, _, err := migrate.UpParts(ctx, db, []migrate.Source{p.migration.Source})
	if err != nil {
		return err
	}
	p.migration.Source = up[0]
	p.migration.Source.Salt = p.Record.Salt
	p.migration.Source.InTransaction, err = p.runsInTransaction(ctx, db, unfinished, opts)
	return err
}

// runsInTransaction decides Source.InTransaction. That changes how the journal counts the file's statements,
// so a run goes on as it began.
func (p *pending) runsInTransaction(ctx context.Context, db migrate.Database, unfinished []*migrate.Run, opts migrate.Options) (bool, error) {
	source := p.migration.Source
	if !source.InTransaction || source.Directives.NoTransaction {
		return false, nil
	}
	wanted := !opts.With(source.Directives).Batch
	if !p.begun() {
		return wanted, nil
	}
	source.InTransaction = false
	script, err := db.Load(ctx, []migrate.Source{source})
	if errors.Is(err, migrate.ErrEmpty) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	statements := script.Statements()
	for _, run := range unfinished {
		if run.ID == statements[len(statements)-1].Digest {
			return run.Statements < len(statements), nil
		}
		if run.LeadsInto(statements) || run.ContinuesIn(statements) {
			return false, nil
		}
	}
	return wanted, nil
}

// checkUnedited refuses a file that no longer begins with the statements that its run has carried out.
// It would start from the first again.
func checkUnedited(ctx context.Context, db migrate.Database, p pending, run *migrate.Run) error {
	if run == nil || !run.Position.Changed || !p.begun() {
		return nil
	}
	script, err := db.Load(ctx, []migrate.Source{p.migration.Source})
	if errors.Is(err, migrate.ErrEmpty) || err == nil && run.LeadsInto(script.Statements()) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s has been edited in the part that has run, up to its statement %d\n"+
		"  restore that part, or undo its work and run instep abort to start the file afresh", p.migration.Source.Name, run.Position.Done)
}

// note adds a note that ends in a list, unless that is empty.
func (s *status) note(text string, files []string) {
	if len(files) > 0 {
		s.notes = append(s.notes, text+": "+migrate.Abridge(strings.Join(files, ", ")))
	}
}
