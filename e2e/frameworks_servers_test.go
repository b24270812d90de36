package e2e

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"strings"
	"testing"

	"instep/internal/testdb"
)

// twins are a source database and its twin, on either kind of server.
type twins interface {
	urls() (source, twin *url.URL)
	// flags are those that exec needs for this variant of the server.
	flags() []string
	both(script string) error
	// startWriters makes each write to both databases. A write that either refuses is a failure.
	startWriters(script string) error
	awaitWrites() error
	stopWriters() error
	// sameAsTwin fails unless definitions and rows are equal, and instep has left nothing but its journal.
	sameAsTwin() error
}

// frameworkServer is a kind of server. Its dialect is in the names of the SQL files in testdata/frameworks.
type frameworkServer struct {
	name, dialect string
	start         func(*testing.T) twins
}

func (s frameworkServer) script(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/frameworks/" + name + "_" + s.dialect + ".sql")
	must(t, err)
	return string(text)
}

func mysqlServer(v variant) frameworkServer {
	return frameworkServer{v.String(), "mysql", func(t *testing.T) twins {
		w, err := newWorld(t.Context(), v)
		must(t, err)
		t.Cleanup(w.close)
		m := mysqlTwins{world: w}
		m.sourceURL, err = url.Parse(w.server.URL(source))
		must(t, err)
		return m
	}}
}

type mysqlTwins struct {
	*world
	sourceURL *url.URL
}

func (m mysqlTwins) urls() (_, _ *url.URL) { return m.sourceURL, m.sourceURL.JoinPath("..", twin) }
func (m mysqlTwins) flags() []string       { return m.arguments([]string{"apply"})[1:] }
func (m mysqlTwins) awaitWrites() error    { return m.writers.awaitMore() }

func postgresServer(version string) frameworkServer {
	return frameworkServer{"postgres" + version, "postgres", func(t *testing.T) twins {
		r, err := newRoute(t.Context(), itinerary{from: "postgres" + version})
		must(t, err)
		t.Cleanup(r.close)
		s := &applyScenario{pipelineScenario: &pipelineScenario{route: r}}
		must(t, s.makeTwin())
		t.Cleanup(func() { _ = s.stopLoad() }) // the test has failed already, if it is still running
		return postgresTwins{s}
	}}
}

// postgresTwins belong to a role that is no superuser.
type postgresTwins struct{ scenario *applyScenario }

func (p postgresTwins) urls() (source, twin *url.URL) {
	name := p.scenario.name
	source = &url.URL{Scheme: "postgresql", User: url.UserPassword(name, "pw"), Host: p.scenario.postgres.Addr, Path: "/" + name}
	return source, source.JoinPath("..", name+"_twin")
}

func (postgresTwins) flags() []string { return nil }

func (p postgresTwins) both(script string) error {
	if err := p.scenario.asOwner(p.scenario.db, script); err != nil {
		return err
	}
	return p.scenario.asOwner(p.scenario.twin, script)
}

// startWriters takes a script as MySQL's writers do. There is one writer, so that sequences number both databases' rows alike.
func (p postgresTwins) startWriters(script string) error {
	s := p.scenario
	lines := strings.Split(strings.TrimSpace(script), "\n")
	s.load = testdb.StartLoad(s.ctx, s.db, 1, sampled(80, 200), func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
		statements := fill(lines[random.IntN(len(lines))], random)
		if _, err := conn.ExecContext(ctx, statements); err != nil {
			return fmt.Errorf("the application's %s failed: %s", statements, err.Error()) // unwrapped, so that no deadlock is retried
		}
		_, err := s.twin.ExecContext(ctx, statements)
		return err
	})
	return p.awaitWrites()
}

func (p postgresTwins) awaitWrites() error { return p.scenario.steerLoad([]string{"wait"}) }
func (p postgresTwins) stopWriters() error { return p.scenario.steerLoad([]string{"stop"}) }

// sameAsTwin numbers the history's rows anew, since a transaction that has been killed has used up an id.
func (p postgresTwins) sameAsTwin() error {
	const renumber = `DO $$ DECLARE history regclass := coalesce(to_regclass('django_migrations'), to_regclass('knex_migrations')); BEGIN
		IF history IS NOT NULL THEN
		  EXECUTE format('UPDATE %1$s h SET id = -(SELECT count(*) FROM %1$s WHERE id <= h.id); UPDATE %1$s SET id = -id;
		    SELECT setval(pg_get_serial_sequence(%1$L, ''id''), max(id)) FROM %1$s', history);
		END IF; END $$`
	if err := p.both(renumber); err != nil {
		return err
	}
	return p.scenario.unchanged()
}
