package resend

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
)

var errKilled = errors.New("killed")

// database is a server in memory, and the Store on it.
type database struct {
	catalog Definitions
	history string
	steps   map[int][]byte
	// ran are the statements that have taken effect, and told the messages to the user.
	ran, told []string
	// lives, if above 0, counts down the calls to the Store and the statements. The one that reaches 0 fails, as do all after it.
	lives int
	dead  bool

	finishesLater bool
}

func newDatabase(t *testing.T, statements ...string) *database {
	t.Helper()
	db := &database{catalog: Definitions{}, steps: map[int][]byte{}}
	for _, sql := range statements {
		must(t, db.execute(sql))
	}
	db.ran = nil
	return db
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (db *database) survive() error {
	db.dead = db.dead || db.lives == 1
	db.lives--
	if db.dead {
		return errKilled
	}
	return nil
}

// statementOf reads "create T", "drop T", "rename T U", "swap T U", "add T C", "widen T C" and "remove T C". Only widen is slow.
func statementOf(sql string) Statement {
	words := strings.Fields(sql)
	st := Statement{Digest: sql, SQL: sql, Objects: words[1:2], Slow: words[0] == "widen", Swaps: words[0] == "swap"}
	if words[0] == "rename" || st.Swaps {
		st.Objects = words[1:]
	}
	return st
}

func (db *database) execute(sql string) error {
	if err := db.survive(); err != nil {
		return err
	}
	words := append(strings.Fields(sql), "")
	verb, name, other := words[0], words[1], words[2]
	table := db.catalog[name]
	switch {
	case verb == "create" && table == nil:
		db.catalog[name] = Parts{"": "table"}
	case table == nil:
		return errors.New("no such table: " + sql)
	case verb == "drop":
		delete(db.catalog, name)
	case verb == "rename" && db.catalog[other] == nil:
		db.catalog[other] = table
		delete(db.catalog, name)
	case verb == "swap":
		db.catalog[name], db.catalog[other] = db.catalog[other], table
	case verb == "add" && table[other] == "":
		table[other] = "int"
	case verb == "widen" && table[other] != "":
		table[other] = "bigint"
	case verb == "remove" && table[other] != "":
		delete(table, other)
	default:
		return errors.New("refused: " + sql)
	}
	db.ran = append(db.ran, sql)
	return nil
}

func (db *database) Load(context.Context) ([]Step, error) {
	steps := make([]Step, len(db.steps))
	for i, number := range slices.Sorted(maps.Keys(db.steps)) {
		if err := json.Unmarshal(db.steps[number], &steps[i]); err != nil {
			return nil, err
		}
	}
	return steps, db.survive()
}

func (db *database) Claim(context.Context) error { return db.survive() }

func (db *database) Write(_ context.Context, remove []int, put *Step) (err error) {
	if err := db.survive(); err != nil {
		return err
	}
	for _, number := range remove {
		delete(db.steps, number)
	}
	if put != nil {
		db.steps[put.Number], err = json.Marshal(put)
	}
	return err
}

func (db *database) Describe(_ context.Context, objects []string) (Definitions, error) {
	return db.catalog.of(objects), db.survive()
}

func (db *database) History(context.Context) (string, error) { return db.history, db.survive() }

// open starts a run.
func (db *database) open(ctx context.Context) (*Record, error) {
	return Open(ctx, db, func(message string) { db.told = append(db.told, message) })
}

// send does what a proxy does with a statement.
func (db *database) send(ctx context.Context, r *Record, sql string) error {
	a, err := r.Begin(ctx, statementOf(sql))
	if err != nil || a.Answered {
		return err
	}
	if a.changed {
		return a.Finish(ctx) // the apply finds its finished run in the journal
	}
	if err := db.execute(sql); err != nil {
		return errors.Join(err, a.Fail(ctx))
	}
	if db.finishesLater && !a.Slow {
		a.FinishLater()
		return nil
	}
	return a.Finish(ctx)
}

// migrate is a run of a framework. Its history has one letter for each finished migration.
func (db *database) migrate(ctx context.Context, migrations ...[]string) (err error) {
	r, err := db.open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close(ctx, err == nil)) }()
	for _, migration := range migrations[len(db.history):] {
		for _, sql := range migration {
			if err := db.send(ctx, r, sql); err != nil {
				return err
			}
		}
		if err := db.survive(); err != nil {
			return err
		}
		db.history += "m"
	}
	return nil
}

// interrupt sends some statements, and leaves the record as a kill after them does.
func (db *database) interrupt(t *testing.T, statements ...string) {
	t.Helper()
	r, err := db.open(t.Context())
	must(t, err)
	for _, sql := range statements {
		must(t, db.send(t.Context(), r, sql))
	}
}

func (db *database) wantRan(t *testing.T, statements ...string) {
	t.Helper()
	if !slices.Equal(db.ran, statements) {
		t.Fatalf("the server has run %q, and not %q", db.ran, statements)
	}
}
