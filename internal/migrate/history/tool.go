package history

import (
	"context"
	"slices"
	"time"

	"instep/internal/schema"
)

// Tool is the other migration tool whose layout a folder has. Package tool implements it.
type Tool interface {
	// Open finds where the tool keeps its history on a server. It changes nothing.
	Open(ctx context.Context, server ToolServer) (ToolTable, error)
}

// ToolTable is a tool's own history of one database.
type ToolTable interface {
	// Tool is the tool's name, and Name the table's.
	Tool() string
	Name() schema.Name
	// Read fails for a dirty or failed entry.
	Read(ctx context.Context) (ToolHistory, error)
	// Lookalikes returns the tables that have this one's columns, and that the tool may be set to use instead.
	Lookalikes(ctx context.Context) ([]schema.Name, error)
	// Lock is what the tool holds while it migrates, or nil.
	Lock() *ToolLock
	// Expand fills in a file's placeholders. A repeatable one also gets the checksums of its new text.
	Expand(m Migration) (Migration, error)
	// CreateSQL makes the table, or is "" if that is left to the tool.
	CreateSQL() string
	// ProbeSQL changes nothing, and fails without the right to add an entry.
	ProbeSQL() string
	// RecordSQL enters a file as applied.
	RecordSQL(m Migration, took time.Duration) string
	// RecordedSQL gives a row if the file is entered. It is "" for a tool that Lock keeps out.
	RecordedSQL(m Migration) string
}

// TableState says whether a tool's table can be used.
type TableState int

// The states.
const (
	TableIgnored   TableState = iota // by the user's choice, or since the folder is no single tool's
	TableAbsent                      // or its name is taken by another tool's
	TableCreatable                   // absent, and instep may make it now
	TablePresent
)

// ToolHistory is what a tool's table holds.
type ToolHistory struct {
	State TableState
	// Entries are by the keys of their migrations.
	Entries map[Version]ToolEntry
	// Through is set for a tool that takes every key up to its highest as applied.
	Through Version
	// OnlyHighest says that it has no entries for the lower ones, so nothing shows which of those have run.
	OnlyHighest bool
	// Baseline is set if the history begins after that version.
	Baseline Version
}

// ToolEntry is a migration that a tool counts as applied.
type ToolEntry struct {
	// Checksum is "" if the tool keeps none.
	Checksum string
	// Stamp changes when the tool applies the file again, or is "" if nothing does.
	Stamp string
}

// confirms reports whether the entry shows that the file ran with the text that it has now.
func (e ToolEntry) confirms(m Migration) bool { return slices.Contains(m.ToolChecksums, e.Checksum) }

// contradicts reports whether the entry shows that the file ran with another text.
func (e ToolEntry) contradicts(m Migration) bool { return e.Checksum != "" && !e.confirms(m) }

// ToolLock is advisory locks on Postgres, and a named lock on MySQL.
type ToolLock struct {
	Keys []int64
	Name string
	// BarSQL makes the tool give up once it has the lock, and UnbarSQL takes that back. They are for a tool
	// that waits inside a statement, and so holds a snapshot for which an index build on Postgres waits in turn.
	BarSQL, UnbarSQL string
}

// Dialect is a kind of SQL.
type Dialect int

// The dialects.
const (
	Postgres Dialect = iota
	MySQL
)

// ToolSession is what another tool's connection to the target would see.
type ToolSession struct {
	Database, User string
	// Schema is where a table goes by default. On MySQL it is the database.
	Schema string
	// Chosen says that the target's URL names that schema.
	Chosen bool
	// Found is the schema in which the session finds the table that was asked about, or else Schema.
	Found string
}

// ToolServer is a server, as far as another tool's table needs it.
type ToolServer interface {
	Dialect() Dialect
	Ident(name string) string
	Literal(text string) string
	Session(ctx context.Context, table string) (ToolSession, error)
	HasSchema(ctx context.Context, name string) (bool, error)
	// Columns returns none for a table that does not exist.
	Columns(ctx context.Context, table schema.Name) ([]string, error)
	// TablesWith returns the tables with exactly these columns, in a schema or, for "", in any.
	TablesWith(ctx context.Context, in string, columns []string) ([]schema.Name, error)
	// Query returns rows as text, with "" for NULL.
	Query(ctx context.Context, sql string) ([][]string, error)
	// TryLock makes sure that the claim has a lock, unless another session has it.
	TryLock(ctx context.Context, lock ToolLock) (held bool, err error)
	// ClosingSQL returns what the engine runs with a script's last statement. That stores the record and runs
	// recordSQL, but fails if recordedSQL gives a row.
	ClosingSQL(r Record, recordSQL, recordedSQL string) (string, error)
}
