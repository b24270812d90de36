package source

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"instep/internal/mysql/source/rows"
	"instep/internal/replicate/contract"
)

// TestRandomChanges alters a table at random. The stream must know the definition that the server
// ends with, keep rows only where the server has kept them, and decode each value as a load reads it.
func TestRandomChanges(t *testing.T) {
	steps := 120
	if os.Getenv("INSTEP_TEST_ALL") != "" {
		steps = 2000
	}
	for name, server := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMirror(t, server, "random", "CREATE TABLE t (id int PRIMARY KEY, tick int DEFAULT 0)")
			m.must(m.follow(contract.Resume{}))
			m.catchUp()
			g, inPlace := generator{rand.New(rand.NewPCG(uint64(len(name)), uint64(steps)))}, 0
			for range steps {
				if m.step(g) {
					inPlace++
				}
			}
			t.Logf("%d of %d were followed in place", inPlace, steps)
			if inPlace < steps/4 {
				t.Fail()
			}
		})
	}
}

// step writes some rows and tries an ALTER. It reports whether that ran, and was followed in place.
func (m *mirror) step(g generator) (inPlace bool) {
	if m.stale != "" {
		m.stale = ""
		m.exec("TRUNCATE t; INSERT IGNORE INTO t (id) VALUES (1), (2), (3)")
	}
	table := m.definition.Table
	writes := g.writes(table)
	m.exec("SET sql_mode = 'NO_ZERO_IN_DATE'; " + writes)
	m.catchUp()
	m.compare(m.altered + "; " + writes)
	if m.stale != "" {
		return false
	}

	alter := "SET sql_mode = " + pick(g, "''", "DEFAULT", "DEFAULT") + "; " + g.alter(table)
	if _, err := m.conn.ExecContext(m.Context(), alter); err != nil {
		return false
	}
	m.catchUp()
	inPlace = m.stale == ""
	if inPlace {
		m.compare(alter)
	}
	why := m.stale
	m.altered = alter
	if _, err := m.read(); err != nil && !strings.Contains(err.Error(), "which is no date") || strings.Contains(why, "not understood") {
		m.fail("after %s: %v; %s", alter, err, why)
	}
	return inPlace
}

// TestManyMaps has the server number more maps than the stream remembers.
func TestManyMaps(t *testing.T) {
	m := newMirror(t, servers["mariadb"], "maps", "CREATE TABLE t (id int PRIMARY KEY, v int) ENGINE = MEMORY")
	m.must(m.follow(contract.Resume{}))
	m.catchUp()
	m.stale = ""
	m.exec(fmt.Sprintf("FOR i IN 1..%d DO FLUSH LOCAL TABLES t; REPLACE INTO t VALUES (i %% 7, i); END FOR", rows.MostMaps+10))
	m.catchUp()
	m.compare("the flushes")
}
