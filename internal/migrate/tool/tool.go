// Package tool reads and writes the history tables of other migration tools, each as its tool does.
//
// A file describes one tool. The layouts belong to the tools and not to an engine, so their SQL is here,
// in both dialects. Package history decides what is written, and an engine runs it.
package tool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate/history"
	"instep/internal/schema"
)

// NoTable is the name with which a user keeps instep away from the tool's table.
const NoTable = "none"

// Tool is one migration tool. A function is nil where the tool has no such thing.
type Tool struct {
	Name string
	// TableVariable is the environment variable in which the tool takes another name for its table.
	TableVariable string
	// InTransaction says that it runs a file in a transaction on MySQL too.
	InTransaction bool

	table string
	// home is the schema of its table on Postgres, if that is not the session's.
	home string
	// columns are all of its table's, and the first is one that every entry has.
	columns []string
	// fits reports whether a table with these columns is the tool's. By default it needs the first two.
	fits func(columns []string) bool

	create   func(t *table) string
	read     func(ctx context.Context, t *table, into *history.ToolHistory) error
	record   func(t *table, m history.Migration, took time.Duration) string
	recorded func(t *table, m history.Migration) string
	lock     func(t *table) *history.ToolLock
	expand   func(t *table, m history.Migration) (history.Migration, error)
}

// Settings are what a user has told the tool, and tells instep too.
type Settings struct {
	// Table is "" for the tool's default, NoTable, or a name with or without its schema.
	Table string
	// Placeholders are Flyway's, by their names in lower case.
	Placeholders map[string]string
	// NoPlaceholders leaves them as they are written.
	NoPlaceholders bool
	// Started is when the command began.
	Started time.Time
}

// With returns the tool as a folder has it.
func (t *Tool) With(settings Settings) history.Tool { return configured{t, settings} }

type configured struct {
	tool     *Tool
	settings Settings
}

// Open implements history.Tool.
func (c configured) Open(ctx context.Context, server history.ToolServer) (history.ToolTable, error) {
	name := schema.Name{Table: c.tool.table}
	if c.settings.Table != "" && c.settings.Table != NoTable {
		name.Table = c.settings.Table
	}
	if before, after, qualified := strings.Cut(name.Table, "."); qualified {
		name = schema.Name{Schema: before, Table: after}
	}
	if name.Table == "" {
		return nil, errors.New("the name of the history table ends in a dot")
	}
	session, err := server.Session(ctx, name.Table)
	if err != nil {
		return nil, err
	}
	switch {
	case name.Schema != "":
	case c.tool.home != "" && !session.Chosen:
		name.Schema = c.tool.home
	default:
		name.Schema = session.Found
	}
	return &table{tool: c.tool, settings: c.settings, server: server, session: session, name: name}, nil
}

// table implements history.ToolTable.
type table struct {
	tool     *Tool
	settings Settings
	server   history.ToolServer
	session  history.ToolSession
	name     schema.Name
	// lastStart is that of the last entry, for a tool that orders its entries by it.
	lastStart time.Time
}

func (t *table) Tool() string      { return t.tool.Name }
func (t *table) Name() schema.Name { return t.name }

// quoted is the table's name in SQL.
func (t *table) quoted() string {
	return t.server.Ident(t.name.Schema) + "." + t.server.Ident(t.name.Table)
}

func (t *table) onPostgres() bool { return t.server.Dialect() == history.Postgres }

// either picks the SQL for the server.
func (t *table) either(postgres, mySQL string) string {
	if t.onPostgres() {
		return postgres
	}
	return mySQL
}

// ifPresent runs statements on Postgres unless the table is missing. The format takes the table's name.
func (t *table) ifPresent(format string) string {
	body := fmt.Sprintf("BEGIN IF to_regclass(%s) IS NOT NULL THEN %s; END IF; END", t.server.Literal(t.quoted()), fmt.Sprintf(format, t.quoted()))
	return "DO " + t.server.Literal(body)
}

// rows reads some columns of the whole table, in an order.
func (t *table) rows(ctx context.Context, columns, order string) ([][]string, error) {
	rows, err := t.server.Query(ctx, "SELECT "+columns+" FROM "+t.quoted()+" ORDER BY "+order)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s's table %s: %w", t.tool.Name, t.name, err)
	}
	return rows, nil
}

// isTrue reads a boolean of either server.
func isTrue(text string) bool { return text == "t" || text == "1" }

func (t *table) Read(ctx context.Context) (history.ToolHistory, error) {
	found := history.ToolHistory{State: history.TableIgnored, Entries: map[history.Version]history.ToolEntry{}}
	if t.settings.Table == NoTable {
		return found, nil
	}
	columns, err := t.server.Columns(ctx, t.name)
	if err != nil {
		return found, err
	}
	if t.fits(columns) {
		found.State = history.TablePresent
		err := t.tool.read(ctx, t, &found)
		return found, err
	}
	if len(columns) > 0 && t.settings.Table != "" {
		return found, fmt.Errorf("%s lacks the columns of %s's history, which are %s\n  check the name of the table",
			t.name, t.tool.Name, strings.Join(t.tool.columns, ", "))
	}
	found.State = history.TableAbsent
	if len(columns) > 0 || t.tool.create == nil {
		return found, nil
	}
	// A missing schema is left to the file that makes it.
	hasSchema, err := t.server.HasSchema(ctx, t.name.Schema)
	if hasSchema || t.makesSchema() {
		found.State = history.TableCreatable
	}
	return found, err
}

func (t *table) fits(columns []string) bool {
	if t.tool.fits != nil {
		return t.tool.fits(columns)
	}
	return slices.Contains(columns, t.tool.columns[0]) && slices.Contains(columns, t.tool.columns[1])
}

// makesSchema reports whether the table's schema is the tool's own.
func (t *table) makesSchema() bool { return t.onPostgres() && t.name.Schema == t.tool.home }

func (t *table) Lookalikes(ctx context.Context) ([]schema.Name, error) {
	schemas := []string{""}
	if t.session.Chosen {
		schemas = []string{t.session.Schema}
		if t.onPostgres() && t.tool.home != "" {
			schemas = append(schemas, t.tool.home)
		}
	}
	var all []schema.Name
	for _, in := range schemas {
		found, err := t.server.TablesWith(ctx, in, t.tool.columns)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func (t *table) Lock() *history.ToolLock {
	if t.tool.lock == nil || t.settings.Table == NoTable {
		return nil
	}
	return t.tool.lock(t)
}

func (t *table) Expand(m history.Migration) (history.Migration, error) {
	if t.tool.expand == nil {
		return m, nil
	}
	return t.tool.expand(t, m)
}

func (t *table) CreateSQL() string {
	switch {
	case t.tool.create == nil:
		return ""
	case t.makesSchema():
		return "CREATE SCHEMA IF NOT EXISTS " + t.server.Ident(t.name.Schema) + "; " + t.tool.create(t)
	}
	return t.tool.create(t)
}

func (t *table) ProbeSQL() string {
	return fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %[1]s WHERE false", t.quoted(), t.tool.columns[0])
}

func (t *table) RecordSQL(m history.Migration, took time.Duration) string {
	return t.tool.record(t, m, took)
}

func (t *table) RecordedSQL(m history.Migration) string {
	if t.tool.recorded == nil {
		return ""
	}
	return t.tool.recorded(t, m)
}
