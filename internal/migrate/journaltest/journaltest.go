// Package journaltest is the contract that every engine's journal must pass: it keeps what users have
// asked of a run through anything, and a script that it records takes effect once, as it was written.
package journaltest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"instep/internal/migrate"
)

// Server is a real server that the suite has to itself, with an empty database.
type Server struct {
	Open migrate.Opener
	// Query runs a statement in the database, and returns the first value that it gives, if any.
	Query func(ctx context.Context, sql string) (string, error)
	// Crash sends the server SIGKILL, and starts it again.
	Crash func(ctx context.Context) error
	// Table ends a CREATE TABLE with the columns id and note, an integer and a text.
	Table string
	// Hex is an expression for the bytes of note, in capitals.
	Hex string
	// Enclosing are statements, each with a %s that is a whole line of a literal, a comment or a routine's body.
	Enclosing []string
	// ReleasedID is the id that the first release gave the script in testReleasedID.
	ReleasedID string
}

// Run runs the suite.
func Run(t *testing.T, server Server) {
	for _, c := range []struct {
		name string
		test func(*suite)
	}{
		{"no journal", testNoJournal},
		{"a run is read as it was stored", testRoundTrip},
		{"commands", testCommands},
		{"a store keeps the commands since its read", testStoreKeepsCommands},
		{"a command during the plan", testCommandDuringPlan},
		{"each table needs a cutover", testCutovers},
		{"a second run", testSecondRun},
		{"a list that grows", testGrownList},
		{"down parts", testDownParts},
		{"line ends", testLineEnds},
		{"the first release's id", testReleasedID},
		{"a crash", testCrash},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.test(&suite{T: t, server: server, table: strings.NewReplacer(" ", "_", "'", "").Replace(c.name)})
		})
	}
}

// suite is one test. In its SQL, @t stands for a table of its own.
type suite struct {
	*testing.T
	server Server
	table  string
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *suite) fails(err error, text string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		s.Fatalf("got the error %v, and want one with %q", err, text)
	}
}

func (s *suite) open() migrate.Database {
	s.Helper()
	db, err := s.server.Open(s.Context())
	s.must(err)
	s.Cleanup(db.Close)
	return db
}

func (s *suite) spell(sql string) string { return strings.ReplaceAll(sql, "@t", s.table) }

func (s *suite) query(sql string) string {
	s.Helper()
	value, err := s.server.Query(s.Context(), s.spell(sql))
	s.must(err)
	return value
}

func (s *suite) expect(sql, want string) {
	s.Helper()
	if got := s.query(sql); got != want {
		s.Fatalf("%s gives %q, and not %q", sql, got, want)
	}
}

func (s *suite) createTable() { s.query("CREATE TABLE @t " + s.server.Table) }

func (s *suite) hasColumn(name string) bool {
	_, err := s.server.Query(s.Context(), s.spell("SELECT count("+name+") FROM @t"))
	return err == nil
}

func (s *suite) sources(files ...string) []migrate.Source {
	sources := make([]migrate.Source, len(files))
	for i, text := range files {
		sources[i] = migrate.Source{Name: fmt.Sprint("file", i+1), Text: s.spell(text)}
	}
	return sources
}

var usual = migrate.Options{Capture: migrate.ByEither, Threads: 1, LockTimeout: time.Second, RetryFor: time.Minute}

func (s *suite) apply(opts migrate.Options, files ...string) (*migrate.Plan, error) {
	return migrate.Apply(s.Context(), s.server.Open, s.sources(files...), opts, &user{})
}

func (s *suite) mustApply(files ...string) *migrate.Plan {
	s.Helper()
	plan, err := s.apply(usual, files...)
	s.must(err)
	return plan
}

// user implements migrate.Observer.
type user struct {
	confirm func() error
	observe func(migrate.Event)
}

func (u *user) Confirm(context.Context, *migrate.Plan) error {
	if u.confirm == nil {
		return nil
	}
	return u.confirm()
}

func (u *user) Observe(e migrate.Event) {
	if u.observe != nil {
		u.observe(e)
	}
}

// applyUntil applies a script until it waits as wanted, and interrupts it there.
func (s *suite) applyUntil(waits func(migrate.Event) bool, opts migrate.Options, sql string, confirm func() error) {
	s.Helper()
	ctx, interrupt := context.WithTimeout(s.Context(), time.Minute)
	defer interrupt()
	_, err := migrate.Apply(ctx, s.server.Open, s.sources(sql), opts, &user{confirm: confirm, observe: func(e migrate.Event) {
		if waits(e) {
			interrupt()
		}
	}})
	s.fails(err, "interrupted")
	if ctx.Err() == context.DeadlineExceeded {
		s.Fatal("it never waited as it should")
	}
}

// newRun returns a run of the test's own that is not stored yet.
func (s *suite) newRun(name string) *migrate.Run {
	id := fmt.Sprintf("%.16x", sha256.Sum256([]byte(s.table+name)))
	return &migrate.Run{ID: id, Tables: []string{s.table}, Statements: 3, Status: migrate.Running, Holder: "the test"}
}

func (s *suite) read(db migrate.Database, id string) *migrate.Run {
	s.Helper()
	run, err := db.Journal().Run(s.Context(), id)
	s.must(err)
	return run
}

func (s *suite) expectControls(db migrate.Database, id string, want migrate.Controls) {
	s.Helper()
	polled, err := db.Journal().Controls(s.Context(), id)
	s.must(err)
	if read := s.read(db, id).Controls; read != want || polled != want {
		s.Fatalf("the run has the controls %+v and its holder sees %+v, and not %+v", read, polled, want)
	}
}
