// Package history runs each file of a folder of migrations once.
//
// It keeps a record of each file in the database, and where the folder has the layout of another tool, it reads
// and writes that tool's table too. compare.go decides from the two what is left to run, and writer.go keeps them equal.
package history

import (
	"context"
	"errors"

	"instep/internal/migrate"
	"instep/internal/schema"
)

// Format numbers the meaning of a Record.
const Format = 1

// Database is one that can apply a folder of migrations.
type Database interface {
	migrate.Database
	History() Store
	ToolServer() ToolServer
	// SessionReset returns statements that take back a file's settings.
	SessionReset(ctx context.Context) (string, error)
}

// Store remembers the files of a folder. It lies in the database that they change, so that it is
// dumped, restored and dropped together with their work.
type Store interface {
	// Records returns every record, and never creates the history.
	Records(ctx context.Context) ([]Record, error)
	// Write makes a change in one commit.
	Write(ctx context.Context, change Change) error
	// OtherToolsTables returns those of migrate.OtherToolsTables that the database has, unless they are empty.
	OtherToolsTables(ctx context.Context) ([]schema.Name, error)
	// Place names what a user drops to remove the history.
	Place() string
	// ForgetSQL is the statement with which a user removes a record.
	ForgetSQL(r Record) string
}

// Change is done in the order of its fields.
type Change struct {
	// Forget removes the records that have these versions and salts.
	Forget []Record
	// Remember adds records, or replaces those of which Replaces says so.
	Remember []Record
	// ToolSQL writes another tool's table.
	ToolSQL []string
}

// ErrAppliedMeanwhile is how ToolServer.ClosingSQL fails beside a tool that takes no lock.
var ErrAppliedMeanwhile = errors.New("another tool has applied this file in the meantime\n  run the same command again, which skips it")

// State says how far a file has come.
type State string

// The states. Every release takes one that it does not know as done.
const (
	Begun     State = "begun" // the journal says how far
	Applied   State = "applied"
	Baselined State = "baseline" // taken as applied, on the user's word
	// Shared is done, and has been in the other tool's table. If it is there no longer, that tool has rolled it back.
	Shared State = "shared"
)

// Record is one file in a Store.
type Record struct {
	Format int `json:"format"`
	// Version is the key of its Migration.
	Version  Version `json:"version"`
	Name     string  `json:"name"`
	Checksum string  `json:"checksum"`
	State    State   `json:"state"`
	// Salt is random, so that the file's run is told from any other of the same statements: those of
	// another file, or of this one before its database was made anew.
	Salt string `json:"salt"`
	// Run is the id of that run. Once a Shared file is finished, it is a digest of the tool's entry instead.
	Run string `json:"run"`
}

// Replaces reports whether a record may take the place of a stored one of its version.
func (r Record) Replaces(stored Record) bool {
	return r.Salt == stored.Salt && (stored.State == Begun || r.State != Begun)
}

func forFolders(db migrate.Database) (Database, error) {
	if capable, ok := db.(Database); ok {
		return capable, nil
	}
	return nil, errors.New("folders of migrations are for MySQL, MariaDB and Postgres\n  name the files, in the order in which they should run")
}
