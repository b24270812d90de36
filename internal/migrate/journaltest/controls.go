package journaltest

import (
	"reflect"
	"strings"
	"time"

	"instep/internal/migrate"
)

func testNoJournal(s *suite) {
	db := s.open()
	runs, err := db.Journal().Unfinished(s.Context())
	s.must(err)
	if run := s.read(db, s.newRun("").ID); run != nil || len(runs) > 0 {
		s.Fatalf("a new server has the runs %v and %v", run, runs)
	}
}

func testRoundTrip(s *suite) {
	db, run := s.open(), s.newRun("")
	run.Schema = db.Schema()
	run.Status = migrate.Stopped
	run.Failure = `it's \ é`
	run.Ended = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	run.Marks = migrate.Marks{"t": {Born: "1", Shape: "2"}}
	run.Position = migrate.Position{Done: 2, Digest: run.ID, Changed: true, InFlight: []byte(`{"a":1}`)}
	s.must(db.Journal().Store(s.Context(), run))
	unfinished, err := db.Journal().Unfinished(s.Context())
	s.must(err)
	if got := s.read(db, run.ID); !reflect.DeepEqual(got, run) || !reflect.DeepEqual(unfinished, []*migrate.Run{run}) {
		s.Fatalf("stored %+v, and read %+v among %d", run, got, len(unfinished))
	}
	s.must(db.Journal().Forget(s.Context(), run.ID))
	testNoJournal(s)
}

func testCommands(s *suite) {
	db, run := s.open(), s.newRun("")
	s.must(db.Journal().Store(s.Context(), run))
	s.must(db.Journal().Steer(s.Context(), run.ID, migrate.CommandCutover))
	s.expectControls(db, run.ID, migrate.Controls{})
	run.Controls.Hold = migrate.Held
	s.must(db.Journal().Store(s.Context(), run))
	for _, step := range []struct {
		command migrate.Command
		want    migrate.Controls
	}{
		{migrate.CommandResume, migrate.Controls{Hold: migrate.Held}},
		{migrate.CommandPause, migrate.Controls{Hold: migrate.Held, Paused: true}},
		{migrate.CommandCutover, migrate.Controls{Hold: migrate.Released, Paused: true}},
		{migrate.CommandAbort, migrate.Controls{Hold: migrate.Released, Paused: true, Aborted: true}},
		{migrate.CommandResume, migrate.Controls{Hold: migrate.Released, Aborted: true}},
	} {
		s.must(db.Journal().Steer(s.Context(), run.ID, step.command))
		s.expectControls(db, run.ID, step.want)
	}

	// A run that has ended has no controls, takes none, and passes none on.
	run.Status = migrate.Stopped
	s.must(db.Journal().Store(s.Context(), run))
	s.must(db.Journal().Steer(s.Context(), run.ID, migrate.CommandAbort))
	s.expectControls(db, run.ID, migrate.Controls{})
	s.must(db.Journal().Store(s.Context(), s.newRun("")))
	s.expectControls(db, run.ID, migrate.Controls{})
	s.must(db.Journal().Forget(s.Context(), run.ID))
}

func testStoreKeepsCommands(s *suite) {
	db, run := s.open(), s.newRun("")
	run.Controls.Hold = migrate.Held
	s.must(db.Journal().Store(s.Context(), run))
	for _, command := range []migrate.Command{migrate.CommandPause, migrate.CommandCutover, migrate.CommandAbort} {
		s.must(db.Journal().Steer(s.Context(), run.ID, command))
	}
	want := migrate.Controls{Hold: migrate.Released, Paused: true, Aborted: true}
	s.must(db.Journal().Store(s.Context(), run))
	s.expectControls(db, run.ID, want)

	fixed := s.newRun("fixed")
	fixed.Replaces = run.ID
	s.must(db.Journal().Store(s.Context(), fixed))
	s.expectControls(db, fixed.ID, want)
	if s.read(db, run.ID) != nil {
		s.Fatal("the run that was replaced is still there")
	}
	s.must(db.Journal().Forget(s.Context(), fixed.ID))
}

func holding(e migrate.Event) bool { return e.Phase == migrate.Holding }
func paused(e migrate.Event) bool  { return strings.HasPrefix(e.Throttled, "paused") }

func held() migrate.Options {
	opts := usual
	opts.Hold = true
	return opts
}

const addColumn = "ALTER TABLE @t ADD COLUMN added int"

func (s *suite) steer(commands ...migrate.Command) error {
	db := s.open()
	runs, err := migrate.Runs(s.Context(), db)
	s.must(err)
	if len(runs) != 1 {
		s.Fatalf("%d runs are unfinished", len(runs))
	}
	for _, command := range commands {
		if err := db.Journal().Steer(s.Context(), runs[0].ID, command); err != nil {
			return err
		}
	}
	return nil
}

func testCommandDuringPlan(s *suite) {
	s.createTable()
	s.applyUntil(holding, held(), addColumn, nil)
	s.applyUntil(paused, usual, addColumn, func() error { return s.steer(migrate.CommandPause, migrate.CommandCutover) })
	_, err := migrate.Apply(s.Context(), s.server.Open, s.sources(addColumn), usual, &user{confirm: func() error {
		return s.steer(migrate.CommandResume, migrate.CommandAbort)
	}})
	s.fails(err, "aborted")
	if s.hasColumn("added") {
		s.Fatal("the table has changed")
	}
}

func testCutovers(s *suite) {
	s.createTable()
	const script = addColumn + "; ALTER TABLE @t ADD COLUMN later int"
	opts := held()
	opts.Split = true
	s.applyUntil(holding, opts, script, nil)
	s.must(s.steer(migrate.CommandCutover))
	opts.Hold = false
	s.applyUntil(holding, opts, script, nil)
	if !s.hasColumn("added") || s.hasColumn("later") {
		s.Fatal("one cutover has not released one statement")
	}
	s.must(s.steer(migrate.CommandCutover))
	_, err := s.apply(opts, script)
	s.must(err)
}

func testCrash(s *suite) {
	s.createTable()
	s.applyUntil(holding, held(), addColumn, nil)
	s.must(s.steer(migrate.CommandPause))
	s.must(s.server.Crash(s.Context()))
	s.applyUntil(holding, usual, addColumn, nil)
	s.must(s.steer(migrate.CommandCutover))
	s.applyUntil(paused, usual, addColumn, nil)
	if s.hasColumn("added") {
		s.Fatal("the table has changed")
	}
	s.must(s.steer(migrate.CommandResume))
	s.mustApply(addColumn)
	if !s.hasColumn("added") {
		s.Fatal("the table has not changed")
	}
}
