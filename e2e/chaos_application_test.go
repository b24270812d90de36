package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"instep/internal/testdb"
)

// application writes to the source, and keeps a diary from which the twin is made.
//
// Each writer has the rows whose id leaves its number as the remainder of 4, so writers commute. It
// reads a table's columns once it has the table's lock, and so suits its values to any definition.
// Each transaction adds a row to the ledger, which settles a COMMIT that got no answer.
type application struct {
	*route
	seed   uint64
	ledger string
	// gate is held for reading by each transaction.
	gate    sync.RWMutex
	paused  bool
	stop    context.CancelFunc
	writers sync.WaitGroup
	commits atomic.Int64
	// outages is odd while the source is down.
	outages atomic.Int64

	mu     sync.Mutex
	diary  []*entry
	tables []string
	// renaming says that one of the tables may lose its name.
	renaming bool
	err      error
}

// entry is a writer's transaction, or statements of the history's.
type entry struct {
	statements []string
	// serial is its row in the ledger, and saw has the columns that it found in each of its tables.
	serial       int
	saw          map[string]string
	acknowledged bool
	// online says that apply ran the statements, at some time from here to the next entry that is not a writer's.
	online bool
}

func (a *application) note(e *entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.diary = append(a.diary, e)
}

func (a *application) start() {
	const writers = 2
	var ctx context.Context
	ctx, a.stop = context.WithCancel(a.ctx)
	for number := range writers {
		a.writers.Go(func() {
			err := a.write(ctx, number)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.err = errors.Join(a.err, err)
		})
	}
}

func (a *application) close() error {
	a.resume()
	if a.stop != nil {
		a.stop()
	}
	a.writers.Wait()
	return a.err
}

func (a *application) pause() {
	if !a.paused {
		a.gate.Lock()
	}
	a.paused = true
}

func (a *application) resume() {
	if a.paused {
		a.gate.Unlock()
	}
	a.paused = false
}

// await waits for so many more commits.
func (a *application) await(commits int64) error {
	enough := a.commits.Load() + commits
	return eventually("the writers to commit", func() (bool, error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.paused || a.commits.Load() >= enough, a.err
	})
}

// findTables is called whenever the history may have made or renamed one.
func (a *application) findTables() error {
	query := "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name REGEXP '^t[0-9]+$' ORDER BY 1"
	if a.postgres != nil {
		query = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname IN ('shop', 'public') AND tablename ~ '^t[0-9]+$' ORDER BY 1"
	}
	rows, err := queryTexts(a.ctx, a.db, query)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tables, a.renaming = slices.Concat(rows...), false
	return err
}

func (a *application) write(ctx context.Context, number int) error {
	var conn *sql.Conn
	hangUp := func() {
		if conn != nil {
			_, _ = conn.ExecContext(a.ctx, "ROLLBACK") // the server may be gone
			conn.Close()
			conn = nil
		}
	}
	defer hangUp()
	connected := int64(0)
	for serial := number; ctx.Err() == nil; serial += 4 {
		d := newDice(a.seed, uint64(serial)+1, a.postgres != nil)
		time.Sleep(time.Duration(d.IntN(100)) * time.Millisecond)
		a.gate.RLock()
		a.mu.Lock()
		tables, renaming := a.tables, a.renaming
		a.mu.Unlock()
		var err error
		if conn == nil {
			connected = a.outages.Load()
			conn, err = a.db.Conn(a.ctx)
		}
		if err == nil {
			err = a.transact(conn, d, serial, tables)
		}
		if err != nil {
			hangUp()
		}
		a.gate.RUnlock()
		a.mu.Lock()
		renaming = renaming || a.renaming
		a.mu.Unlock()
		outage := connected%2 == 1 || connected != a.outages.Load()
		if err != nil && !outage && !testdb.Retryable(err) && (!renaming || !strings.Contains(err.Error(), " exist")) {
			return fmt.Errorf("the application got an error: %.600s", err.Error())
		}
	}
	return nil
}

func (a *application) transact(conn *sql.Conn, d dice, serial int, tables []string) error {
	e := &entry{serial: serial, saw: map[string]string{}}
	run := func(statement string) error {
		_, err := conn.ExecContext(a.ctx, statement)
		if err != nil {
			return fmt.Errorf("%w in: %s", err, statement)
		}
		return nil
	}
	// At a higher level MySQL would show the columns as of the snapshot.
	begin := "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN"
	if d.postgres {
		begin = "BEGIN"
	}
	if err := run(begin); err != nil {
		return err
	}
	for range oneOf(d, 1, 1, 2) {
		table := oneOf(d, tables...)
		if err := run("DELETE FROM " + table + " WHERE false"); err != nil {
			return err
		}
		columns, err := a.columnsOf(conn, table)
		if err != nil {
			return err
		}
		statement := d.change(table, columns, serial%4)
		if d.chance(8) {
			statement = "SAVEPOINT s; " + statement + "; ROLLBACK TO SAVEPOINT s"
		}
		if err := run(statement); err != nil {
			return err
		}
		e.statements, e.saw[table] = append(e.statements, statement), fmt.Sprint(columns)
	}
	if d.chance(4) { // for longer than apply waits for a lock
		time.Sleep(300 * time.Millisecond)
	}
	if d.chance(5) {
		return run("ROLLBACK")
	}
	e.statements = append(e.statements, fmt.Sprintf("INSERT INTO %s VALUES (%d)", a.ledger, serial))
	if err := run(e.statements[len(e.statements)-1]); err != nil {
		return err
	}
	a.note(e) // while it has its locks, so that the diary has the order of the definitions
	if err := run("COMMIT"); err != nil {
		return err
	}
	e.acknowledged = true
	a.commits.Add(1)
	return nil
}

type liveColumn struct {
	name, typ, nullable, byDefault string
}

func (r *route) columnsOf(db queryer, table string) (columns []liveColumn, err error) {
	if r.postgres != nil {
		rows, err := queryTexts(r.ctx, db, `SELECT attname, format_type(atttypid, atttypmod), NOT attnotnull, pg_get_expr(adbin, adrelid)
			FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
			WHERE attrelid = '`+table+`'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`)
		for _, row := range rows {
			columns = append(columns, liveColumn{row[0], row[1], row[2], row[3]})
		}
		return columns, err
	}
	rows, err := queryTexts(r.ctx, db, "SHOW FULL COLUMNS FROM "+table)
	for _, row := range rows {
		columns = append(columns, liveColumn{row[0], row[1] + " " + row[2], row[3], row[5]})
	}
	return columns, err
}

// mostIDs is the bound of the ids that writers draw.
const mostIDs = 160

func (d dice) id(writer int) int { return 4*d.IntN(mostIDs/4) + writer }

// change draws statements that break no constraint, and touch only a writer's own rows.
func (d dice) change(table string, columns []liveColumn, writer int) string {
	id, other := d.id(writer), d.id(writer)
	switch n := d.IntN(100); {
	case n < 30:
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d; %s", table, id, d.insert(table, columns, id))
	case n < 38:
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d", table, id)
	case n < 48:
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d; UPDATE %[1]s SET id = %[2]d WHERE id = %d", table, id, other)
	case n < 55:
		return fmt.Sprintf("UPDATE %s SET hits = hits + 1 WHERE id %% 4 = %d", table, writer)
	}
	set := "hits = hits + 1"
	for _, c := range columns {
		if value := d.valueFor(table, c, id); value != "" && d.chance(35) {
			set += ", " + d.name(c.name) + " = " + value
		}
	}
	return fmt.Sprintf("UPDATE %s SET %s WHERE id = %d", table, set, id)
}

// insert leaves some columns to their defaults.
func (d dice) insert(table string, columns []liveColumn, ids ...int) string {
	columns = slices.DeleteFunc(slices.Clone(columns), func(c liveColumn) bool { return d.valueFor(table, c, 0) == "" || d.chance(15) })
	names, rows := "id", make([]string, len(ids))
	for _, c := range columns {
		names += ", " + d.name(c.name)
	}
	for i, id := range ids {
		rows[i] = fmt.Sprint("(", id)
		for _, c := range columns {
			rows[i] += ", " + d.valueFor(table, c, id)
		}
	}
	return "INSERT INTO " + table + " (" + names + ") VALUES " + strings.Join(rows, "), ") + ")"
}

// valueFor returns "" for a column that takes no drawn value.
func (d dice) valueFor(table string, c liveColumn, id int) string {
	switch {
	case c.name == "parent": // after a query under an alias, MariaDB cannot rename a column that has a check
		return fmt.Sprintf("(SELECT id FROM %s WHERE id = %d)", parentOf(table), d.id(id%4))
	case c.name[0] == 'n' && d.chance(25):
		return "NULL"
	case c.name[0] == 'n' || c.name[0] == 'v':
		return d.value(c.typ, true)
	}
	return ""
}
