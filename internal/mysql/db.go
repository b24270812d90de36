// Package mysql connects to MySQL and MariaDB, reads their catalogs, and bounds waits for metadata locks.
//
// A DB has a small pool for short queries. A Conn is one session, whose locks and settings outlast a
// cancelled statement. The packages alter and source are built on both.
package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"strings"

	driver "github.com/go-sql-driver/mysql"

	"instep/internal/mysql/syntax"
)

// pooled is how many connections are kept for Exec and Query.
const pooled = 4

// neutral are the settings of instep's own sessions. Under them SHOW CREATE prints all of a
// definition, characters of four bytes included, and the server takes that text back.
var neutral = map[string]string{
	"sql_mode":              "''",
	"character_set_results": "NULL",
	"foreign_key_checks":    "1",
	"sql_quote_show_create": "1",
	"sql_safe_updates":      "0",
	"sql_select_limit":      "18446744073709551615",
	"max_execution_time":    "0",
	"autocommit":            "1",
	"completion_type":       "0",
	"time_zone":             "'+00:00'",
	"wait_timeout":          "31536000",
	"lock_wait_timeout":     "60",
}

// DB is a server. Its own Exec and Query use pooled sessions with neutral settings.
type DB struct {
	Address Address
	// Version is the server's, as in versioned comments: 80402 for 8.4.2.
	Version int
	// Banner is the version as the server gives it.
	Banner string

	foldsNames bool
	trace      func(sql string)
	pool       *sql.DB // shared, neutral
	own        *sql.DB // opens a neutral session and never reuses it
	user       *sql.DB // the same, with the settings that any client of the address would get
}

// Open connects to a server. If trace is not nil it is given every statement, passwords hidden.
func Open(ctx context.Context, address Address, trace func(sql string)) (*DB, error) {
	db := &DB{Address: address, trace: trace}
	var err error
	db.user, err = openPool(address, nil, 0)
	if err != nil {
		return nil, err
	}
	// Not through the pool: another kind of server may refuse the neutral settings.
	row, err := QueryRow(ctx, runner{db, db.user}, "SELECT VERSION(), @@lower_case_table_names")
	if err != nil {
		_ = db.user.Close() // it has no connection
		return nil, fmt.Errorf("cannot connect to %s: %w", address, err)
	}
	var major, minor, patch int
	_, _ = fmt.Sscanf(row.Text(0), "%d.%d.%d", &major, &minor, &patch) // a strange banner reads as too old
	db.Banner = row.Text(0)
	db.Version = major*10000 + minor*100 + patch
	db.foldsNames = row.Int(1) != 0
	settings := maps.Clone(neutral)
	if db.IsMariaDB() {
		delete(settings, "max_execution_time")
		settings["max_statement_time"] = "0"
	}
	db.own, err = openPool(address, settings, 0)
	if err != nil {
		return nil, err
	}
	db.pool, err = openPool(address, settings, pooled)
	if err != nil {
		return nil, err
	}
	return db, nil
}

// OpenOther connects to another server, such as a replica, and gives its statements to the same trace.
func (db *DB) OpenOther(ctx context.Context, address Address) (*DB, error) {
	return Open(ctx, address, db.trace)
}

// LimitConnections makes Exec and Query wait for one of a few connections, and not open more.
func (db *DB) LimitConnections() { db.pool.SetMaxOpenConns(pooled) }

func openPool(address Address, settings map[string]string, idle int) (*sql.DB, error) {
	cfg := address.Config()
	cfg.MultiStatements = true
	cfg.ParseTime = false
	cfg.ClientFoundRows = false
	cfg.ReadTimeout = 0
	cfg.Logger = &driver.NopLogger{}
	if cfg.Params == nil {
		cfg.Params = map[string]string{}
	}
	for name, value := range settings {
		cfg.Params[name] = value
	}
	if settings != nil || !strings.HasPrefix(cfg.Collation, "utf8") {
		if err := cfg.Apply(driver.Charset("utf8mb4", "")); err != nil {
			return nil, err
		}
	}
	pool := sql.OpenDB(watchedConnector{address, cfg})
	pool.SetMaxIdleConns(idle)
	return pool, nil
}

// Close closes the pooled sessions. A Conn must be closed by its user.
func (db *DB) Close() {
	for _, pool := range []*sql.DB{db.pool, db.own, db.user} {
		_ = pool.Close() // nothing is pending on an idle connection
	}
}

// IsMariaDB reports whether the server is MariaDB.
func (db *DB) IsMariaDB() bool { return strings.Contains(db.Banner, "MariaDB") }

// Either picks the SQL for this kind of server.
func (db *DB) Either(mySQL, mariaDB string) string {
	if db.IsMariaDB() {
		return mariaDB
	}
	return mySQL
}

// Fold returns the name in the form in which the server compares it.
func (db *DB) Fold(name syntax.Name) syntax.Name {
	if db.foldsNames {
		return syntax.Name{Schema: strings.ToLower(name.Schema), Name: strings.ToLower(name.Name)}
	}
	return name
}

// Exec runs one or more statements and returns the rows that the last affected.
func (db *DB) Exec(ctx context.Context, sql string) (int64, error) {
	return runner{db, db.pool}.Exec(ctx, sql)
}

// Query runs a query whose result is known to be small.
func (db *DB) Query(ctx context.Context, sql string) ([]Row, error) {
	return runner{db, db.pool}.Query(ctx, sql)
}

// Variables returns those of the global variables that the server has.
func (db *DB) Variables(ctx context.Context, names ...string) (map[string]string, error) {
	return db.show(ctx, "VARIABLES", names)
}

// Status returns those of the global status variables that the server has, by lower-case name.
func (db *DB) Status(ctx context.Context, names ...string) (map[string]string, error) {
	return db.show(ctx, "STATUS", names)
}

// Channels returns a row of SHOW REPLICA STATUS for each source that the server replicates.
func (db *DB) Channels(ctx context.Context) ([]Row, error) {
	if db.IsMariaDB() {
		return db.Query(ctx, "SHOW ALL SLAVES STATUS") // with the named connections
	}
	if db.Version < 80022 {
		return db.Query(ctx, "SHOW SLAVE STATUS")
	}
	return db.Query(ctx, "SHOW REPLICA STATUS")
}

func (db *DB) show(ctx context.Context, what string, names []string) (map[string]string, error) {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = syntax.Literal(name)
	}
	rows, err := db.Query(ctx, "SHOW GLOBAL "+what+" WHERE Variable_name IN ("+strings.Join(quoted, ", ")+")")
	values := make(map[string]string, len(rows))
	for _, row := range rows {
		values[strings.ToLower(row.Text(0))] = row.Text(1)
	}
	return values, err
}

func (db *DB) log(sql string) {
	if db.trace != nil {
		db.trace(syntax.Redact(sql))
	}
}
