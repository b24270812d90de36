package source

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/mysql"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
	"instep/internal/testdb"
)

var servers = map[string]*testdb.MySQL{}

func TestMain(m *testing.M) {
	var starting sync.WaitGroup
	var my, maria *testdb.MySQL
	var errs [2]error
	options := slices.Concat(testdb.Hasty, testdb.Logged, []string{"--default-time-zone=-03:30"})
	starting.Go(func() { my, errs[0] = testdb.StartMySQL(context.Background(), options...) })
	starting.Go(func() { maria, errs[1] = testdb.StartMariaDB(context.Background(), options...) })
	starting.Wait()
	servers["mysql"], servers["mariadb"] = my, maria
	if errs == [2]error{} {
		m.Run()
	}
	for _, server := range servers {
		if server != nil {
			server.Close()
		}
	}
	if errs != [2]error{} {
		fmt.Fprintln(os.Stderr, errs)
		os.Exit(1)
	}
}

// mirror follows the table t of a database of its own, whose key is the integer id, and keeps its rows in memory.
type mirror struct {
	*testing.T
	server   *testdb.MySQL
	database string
	conn     *sql.Conn
	source   *Source
	stream   contract.Stream

	definition change.Definition
	rows       map[string]map[schema.ColumnID]string
	// stale says why the rows must be read again.
	stale   string
	scanned bool
	altered string // by this, last
}

func newMirror(t *testing.T, server *testdb.MySQL, database, setup string) *mirror {
	m := &mirror{T: t, server: server, database: database, rows: map[string]map[schema.ColumnID]string{}}
	var err error
	m.conn, err = server.DB.Conn(t.Context())
	m.must(err)
	t.Cleanup(func() { m.conn.Close() })
	m.exec("CREATE DATABASE " + database + "; USE " + database + "; " + setup)
	return m
}

func (m *mirror) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *mirror) exec(statements string) {
	m.Helper()
	if _, err := m.conn.ExecContext(m.Context(), statements); err != nil {
		m.Fatalf("%v in: %.2000s", err, statements)
	}
}

// follow replaces the source by one that goes on from what is stored.
func (m *mirror) follow(resume contract.Resume) error {
	if m.source != nil {
		m.source.Close()
	}
	address, err := mysql.ParseAddress(m.server.URL(m.database))
	m.must(err)
	m.source, err = Open(m.Context(), Config{Address: address, Pipeline: "p", Copy: "c", Patterns: mask.Patterns{"t"}})
	m.must(err)
	m.Cleanup(m.source.Close)
	m.must(m.source.Lock(m.Context()))
	m.scanned = false
	m.stream, _, err = m.source.Follow(m.Context(), resume)
	return err
}

func (m *mirror) catchUp() { m.catchUpWith(m) }

func (m *mirror) catchUpWith(h change.Handler) {
	m.Helper()
	ctx, cancel := context.WithTimeout(m.Context(), 3*time.Minute)
	defer cancel()
	passed, err := m.source.Horizon(ctx)
	m.must(err)
	for !m.scanned || m.definition.Pending || !passed(m.stream.Position()) {
		m.must(m.stream.Next(ctx, nil, h))
	}
}

// read returns the table's rows as a load gets them.
func (m *mirror) read() (map[string]map[schema.ColumnID]string, error) {
	snapshot, err := m.source.Open(m.Context(), m.definition.Table)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	rows := map[string]map[schema.ColumnID]string{}
	return rows, snapshot.Scan(m.Context(), "", func(values []schema.Value, _ uint64) error {
		key, row := m.printed(values)
		rows[key] = row
		return nil
	})
}

// compare fails unless the stream has led to the rows that the table has.
func (m *mirror) compare(after string) {
	m.Helper()
	want, err := m.read()
	if err != nil || m.stale != "" || len(want) != len(m.rows) {
		m.fail("after %s: %d rows of %d, stale for %q, and the error %v", after, len(m.rows), len(want), m.stale, err)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		for _, c := range m.definition.Table.Columns {
			if got := m.rows[key][c.ID]; got != want[key][c.ID] {
				m.fail("after %s: row %s has %.300q in %s %s, and the table %.300q", after, key, got, c.Name, c.Native, want[key][c.ID])
				return
			}
		}
	}
}

// fail also has the table defined afresh, so that the test can go on.
func (m *mirror) fail(format string, args ...any) {
	m.Helper()
	m.Errorf(format, args...)
	live, err := m.source.Tables(m.Context())
	m.must(err)
	for i, c := range live[0].Table.Columns {
		if followed := m.definition.Table.Columns; i < len(followed) && (followed[i].Native != c.Native || followed[i].NotNull != c.NotNull) {
			m.Logf("the catalog has %v, and the stream %v", c, followed[i])
		}
	}
	m.exec("SET sql_mode = ''; CREATE TABLE fresh LIKE t; RENAME TABLE t TO old, fresh TO t; DROP TABLE old")
	m.catchUp()
}

func (m *mirror) printed(values []schema.Value) (key string, row map[schema.ColumnID]string) {
	row = map[schema.ColumnID]string{}
	for i, c := range m.definition.Table.Columns {
		row[c.ID] = printed(c.Type, values[i])
	}
	return row[m.definition.Table.Key[0]], row
}

// printed gives a text that a widening leaves as it is.
func printed(t schema.Type, v schema.Value) string {
	switch text := t.Format(v); {
	case v == nil:
		return `\N`
	case t.Kind == schema.Float && t.Size == 32:
		return fmt.Sprint(float64(math.Float32frombits(binary.LittleEndian.Uint32(v))))
	case t.Kind == schema.Float:
		return fmt.Sprint(math.Float64frombits(binary.LittleEndian.Uint64(v)))
	case t.Kind == schema.Decimal && t.Scale > 0:
		return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	default:
		return text
	}
}

func (m *mirror) Begin(change.Tx)                        {}
func (m *mirror) Commit(uint64) error                    { return nil }
func (m *mirror) Cascade(schema.TableID, change.Cascade) {}
func (m *mirror) Supersede(id schema.TableID) error      { return m.Drop(id) }
func (m *mirror) CatalogScanned()                        { m.scanned = true }

func (m *mirror) Drop(id schema.TableID) error {
	m.Doubt(id, "it was dropped")
	return nil
}

func (m *mirror) Doubt(_ schema.TableID, why string) {
	if m.stale == "" {
		m.stale = why
	}
}

func (m *mirror) Truncate(schema.TableID) error {
	clear(m.rows)
	return nil
}

func (m *mirror) Define(d change.Definition, evidence schema.Evidence) error {
	before := m.definition.Table
	m.definition = d
	if before == nil {
		m.Doubt("", "first load")
	} else if meaning := schema.Mean(before, d.Table, evidence); meaning.Effect == schema.Reload {
		m.Doubt("", meaning.Why)
	}
	for id, fill := range evidence.Fill {
		for _, row := range m.rows {
			row[id] = printed(d.Table.Columns[d.Table.Index(id)].Type, fill)
		}
	}
	return nil
}

func (m *mirror) Row(id schema.TableID, decoder change.Decoder) error {
	if id == "" || m.stale != "" {
		return nil
	}
	rows, err := decoder.Decode(m.definition.Table)
	for i := 0; err == nil && i < len(rows); i++ {
		key, row := m.printed(rows[i].Values)
		m.rows[key] = row
		if rows[i].Op == change.Delete {
			delete(m.rows, key)
		}
	}
	return err
}
