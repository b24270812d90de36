package e2e

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"instep/internal/testdb"
)

// serialTwin gives the twin each write, and the migration, in the order in which the source had them.
// The migration ends by inserting into the table history, so a write can tell on which side of it it fell.
type serialTwin struct {
	scenario  *applyScenario
	migration string
	before    int // rows in history
	migrated  bool
}

const historySQL = "SELECT count(*) FROM public.history"

func (t *serialTwin) migrate() error {
	if t.migrated {
		return nil
	}
	t.migrated = true
	return t.scenario.asOwner(t.scenario.twin, t.migration)
}

// write must have the same outcome on both. So it may fail only where the plain migration makes it fail.
func (t *serialTwin) write(ctx context.Context, conn *sql.Conn, statements string) error {
	var rows int
	_, failure := conn.ExecContext(ctx, "BEGIN; "+statements)
	if failure != nil {
		if _, err := conn.ExecContext(ctx, "ROLLBACK; BEGIN"); err != nil {
			return err
		}
	}
	if err := conn.QueryRowContext(ctx, historySQL).Scan(&rows); err != nil {
		return err
	}
	if _, err := conn.ExecContext(ctx, "COMMIT"); err != nil {
		failure = err
	}
	if rows > t.before {
		if err := t.migrate(); err != nil {
			return err
		}
	}
	_, onTwin := t.scenario.twin.ExecContext(ctx, statements)
	if (failure == nil) != (onTwin == nil) {
		return fmt.Errorf("%s\ngave %s on the source, and %s on the twin", statements, fmt.Sprint(failure), fmt.Sprint(onTwin))
	}
	return nil
}

// atomic takes the writes, the migration, its statements' methods by their first letters, and flags.
func (s *applyScenario) atomic(args []string) error {
	writes := s.statements(args[0])
	twin := &serialTwin{scenario: s, migration: s.statements(args[1]) + ";\nINSERT INTO public.history DEFAULT VALUES"}
	if err := s.checkMethods(s.statements(args[1]), args[2], args[3:]); err != nil {
		return err
	}
	if err := s.db.QueryRowContext(s.ctx, historySQL).Scan(&twin.before); err != nil {
		return err
	}
	s.load = testdb.StartLoad(s.ctx, s.db, 1, sampled(80, 200), func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
		return twin.write(ctx, conn, strings.ReplaceAll(writes, "@N@", fmt.Sprint(random.IntN(1000))))
	})
	applied := s.exits("0", append([]string{"apply", s.ts.Getenv("OWNER"), "-e", twin.migration}, args[3:]...)...)
	if err := errors.Join(applied, s.steerLoad([]string{"stop"})); err != nil {
		return err
	}
	if err := twin.migrate(); err != nil {
		return err
	}
	return s.unchanged()
}

func (s *applyScenario) checkMethods(migration, want string, flags []string) error {
	if err := s.exits("0", append([]string{"plan", s.ts.Getenv("OWNER"), "--json", "--fail-on", "non-atomic", "-e", migration}, flags...)...); err != nil {
		return err
	}
	var plan struct {
		Steps []struct {
			Method   string
			Blocking bool
		}
	}
	if err := json.Unmarshal([]byte(s.ts.ReadFile("stdout")), &plan); err != nil {
		return err
	}
	got := ""
	for _, step := range plan.Steps {
		got += step.Method[:1]
		if step.Blocking {
			got += "!"
		}
	}
	if got != want {
		return fmt.Errorf("the methods are %s, and not %s", got, want)
	}
	return nil
}
