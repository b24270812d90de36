package resend

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
)

// TestKilledAnywhere kills a run at each of its calls, and the next run at each of its own.
func TestKilledAnywhere(t *testing.T) {
	t.Parallel()
	histories := map[string][][]string{
		"several migrations":      {{"create b", "add b x"}, {"add a y", "widen a x"}, {"remove a y", "drop b"}},
		"a column is replaced":    {{"remove a x", "add a x", "widen a x"}},
		"a column comes and goes": {{"add a y", "widen a y", "remove a y", "add a z"}},
		"a table is renamed":      {{"add a y", "rename a b", "add b z", "create a"}},
		"a table is replaced":     {{"create new", "add new y", "drop a", "rename new a"}},
		"a statement recurs":      {{"add a y", "remove a y", "add a y"}, {"remove a y"}, {"add a y"}},
	}
	for name, history := range histories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// killed gives each run its lives, and then lets one finish. It reports whether the last of them has met its kill.
			killed := func(later bool, lives ...int) (met bool) {
				db := newDatabase(t, "create a", "add a x")
				db.finishesLater = later
				for _, db.lives = range lives {
					met = errors.Is(db.migrate(t.Context(), history...), errKilled)
					db.dead = false
				}
				db.lives = 0
				err := db.migrate(t.Context(), history...)
				if err != nil || !slices.Equal(db.ran, slices.Concat(history...)) {
					t.Fatalf("with kills at %v the server has run %q: %v", lives, db.ran, err)
				}
				return met
			}
			for _, later := range []bool{false, true} {
				for first := 1; killed(later, first); first++ {
					for second := 1; killed(later, first, second); second++ {
						continue
					}
				}
			}
		})
	}
}

func TestAFinishedMigrationLeavesNoSteps(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.interrupt(t, "create a")
	must(t, db.migrate(t.Context(), []string{"create a", "add a x"}, []string{"add a y"}))
	db.wantRan(t, "create a", "add a x", "add a y")
	if len(db.steps) > 0 {
		t.Errorf("%d steps are left", len(db.steps))
	}
	if !slices.Contains(db.told, "done in an earlier run: create a") {
		t.Errorf("the user was told %q", db.told)
	}
}

func TestWhatWasUndoneRunsAgain(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "create a")
	db.interrupt(t, "add a x", "add a y")
	must(t, db.execute("remove a x"))
	must(t, db.execute("add a unrelated"))
	db.ran = nil
	must(t, db.migrate(t.Context(), []string{"add a x", "add a y"}))
	db.wantRan(t, "add a x")
}

// A step that Close had left unfinished would take any change of its table for its own effect.
func TestCloseFinishesWhatWasPutOff(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "create a")
	db.finishesLater = true
	r, err := db.open(t.Context())
	must(t, err)
	must(t, db.send(t.Context(), r, "add a x"))
	must(t, r.Close(t.Context(), false))
	must(t, db.execute("remove a x"))
	must(t, db.execute("add a unrelated"))
	db.ran = nil
	must(t, db.migrate(t.Context(), []string{"add a x"}))
	db.wantRan(t, "add a x")
}

func TestALaterMigrationIsNotAnswered(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "create a")
	db.interrupt(t, "add a x")
	db.history = "m"
	if err := db.migrate(t.Context(), nil, []string{"add a x"}); err == nil {
		t.Error("the second migration did not get the server's error")
	}
}

// The first three statements were migrations of their own, which have finished.
func TestWithoutAHistoryOnlyWhatShowsIsAnswered(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.history = NoHistory
	r, err := db.open(t.Context())
	must(t, err)
	r.Note("tables", []byte("none"))
	for _, sql := range []string{"create a", "add a x", "remove a x", "add a y"} {
		must(t, db.send(t.Context(), r, sql))
	}
	db.ran = nil

	r, err = db.open(t.Context())
	must(t, err)
	if stale, err := r.Recall(t.Context(), "tables"); stale != nil || err != nil {
		t.Errorf("it recalls %q: %v", stale, err)
	}
	must(t, db.send(t.Context(), r, "add a y"))
	must(t, db.send(t.Context(), r, "add a x"))
	db.wantRan(t, "add a x")
}

func TestAFailedStatementCanBeEdited(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	if err := db.migrate(t.Context(), []string{"create a", "add missing x"}); err == nil {
		t.Fatal("it has succeeded")
	}
	must(t, db.migrate(t.Context(), []string{"create a", "add a x"}))
	db.wantRan(t, "create a", "add a x")
}

// The DML between the two statements needs the table, and is repeated.
func TestAScratchTableIsMadeAgain(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "create a")
	migration := []string{"create scratch", "add scratch x", "add a x", "drop scratch"}
	db.interrupt(t, migration...)
	db.ran = nil
	must(t, db.migrate(t.Context(), migration))
	db.wantRan(t, "create scratch", "add scratch x", "drop scratch")
}

func TestASwapOfUnknownOutcomeIsRefusedOnce(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "create a", "create b")
	r, err := db.open(t.Context())
	must(t, err)
	_, err = r.Begin(t.Context(), statementOf("swap a b"))
	must(t, err)
	err = db.migrate(t.Context(), []string{"swap a b"})
	if err == nil || !strings.Contains(err.Error(), "cannot tell whether") {
		t.Fatalf("it gave %v", err)
	}
	must(t, db.migrate(t.Context(), []string{"swap a b"}))
	db.wantRan(t, "swap a b")
}

func TestAStatementThatIsLeftOutIsNamed(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "create a", "add a x")
	db.interrupt(t, "remove a x")
	must(t, db.migrate(t.Context(), []string{"add a y"}))
	if len(db.told) != 1 || !strings.Contains(db.told[0], "done then: remove a x") {
		t.Errorf("the user was told %q", db.told)
	}
}

func TestACommandThatOnlyReadsKeepsTheSteps(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.interrupt(t, "create a")
	must(t, db.migrate(t.Context()))
	must(t, db.migrate(t.Context(), []string{"create a"}))
	db.wantRan(t, "create a")
}

func TestAPassingErrorLeavesNoStepOfAnEndedMigration(t *testing.T) {
	t.Parallel()
	for lives := 1; lives <= 3; lives++ {
		db := newDatabase(t, "create a")
		r, err := db.open(t.Context())
		must(t, err)
		must(t, db.send(t.Context(), r, "add a x"))
		db.history = "m"
		db.lives = lives
		if err := db.send(t.Context(), r, "add a y"); !errors.Is(err, errKilled) {
			t.Fatalf("it gave %v", err)
		}
		db.dead = false
		must(t, db.send(t.Context(), r, "add a y"))
		if len(db.steps) != 1 {
			t.Errorf("after an error in call %d, %d steps are stored", lives, len(db.steps))
		}
	}
}

func TestCatalogAnswers(t *testing.T) {
	t.Parallel()
	// interrupted has asked the same before each of two statements.
	interrupted := func() *database {
		db := newDatabase(t, "create a", "add a x")
		r, err := db.open(t.Context())
		must(t, err)
		r.Note("columns", []byte("x"))
		r.Note("huge", make([]byte, MaxAnswers))
		must(t, db.send(t.Context(), r, "remove a x"))
		r.Note("columns", []byte("none"))
		must(t, db.send(t.Context(), r, "add a y"))
		return db
	}
	cases := []struct {
		name        string
		meanwhile   func(*database)
		sent        []string
		query, want string
	}{
		{name: "before the first statement", query: "columns", want: "x"},
		{name: "before the second", sent: []string{"remove a x"}, query: "columns", want: "none"},
		{name: "after the last", sent: []string{"remove a x", "add a y"}, query: "columns"},
		{name: "another query", query: "indexes"},
		{name: "an answer that was too long", query: "huge"},
		{name: "an edited migration", sent: []string{"add a z"}, query: "columns"},
		{name: "a later migration", meanwhile: func(db *database) { db.history = "m" }, query: "columns"},
		{name: "a step has been undone", meanwhile: func(db *database) { must(t, db.execute("remove a y")) }, query: "columns"},
	}
	for _, c := range cases {
		db := interrupted()
		if c.meanwhile != nil {
			c.meanwhile(db)
		}
		r, err := db.open(t.Context())
		must(t, err)
		for _, sql := range c.sent {
			must(t, db.send(t.Context(), r, sql))
		}
		got, err := r.Recall(t.Context(), c.query)
		must(t, err)
		if string(got) != c.want {
			t.Errorf("%s: it recalls %.20q, and not %q", c.name, got, c.want)
		}
	}
}

func TestStoredFormat(t *testing.T) {
	t.Parallel()
	const stored = `{"number":2,"history":"h","statement":{"digest":"d","sql":"s","objects":["a"],"slow":true,"swaps":true,"session":9},` +
		`"answers":{"q":"eA=="},"before":{"a":{"":"1"}},"after":{"a":{"":"2"}},"finished":true}`
	var step Step
	must(t, json.Unmarshal([]byte(stored), &step))
	again, err := json.Marshal(step)
	must(t, err)
	if string(again) != stored {
		t.Errorf("it is read and written as %s", again)
	}
}
