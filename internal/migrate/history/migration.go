package history

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"instep/internal/config"
	"instep/internal/migrate"
)

// Kind says when a migration runs.
type Kind int

// The kinds.
const (
	Versioned  Kind = iota // once
	Repeatable             // after the others, whenever it has changed
	Cumulative             // Flyway's baseline migration: in a new database, in place of the versions up to its own
)

// Migration is one file of a folder.
type Migration struct {
	Source migrate.Source
	Kind   Kind
	// Version is "" for a file without a number.
	Version Version
	// ID is set where its tool knows it by something else than that version.
	ID Version
	// File is its path within the folder.
	File string
	// ToolChecksums are those that its tool accepts for it. The first is the one that it writes.
	ToolChecksums []string
	// Verbatim says that it has no placeholders, whatever its text.
	Verbatim bool
	// Refusal is set if only its tool can run it.
	Refusal error
}

// key tells it from the other files in both histories.
func (m Migration) key() Version { return cmp.Or(m.ID, m.Version) }

// NamedID is the ID of a migration that its tool knows by a name.
func NamedID(name string) Version { return Version(fmt.Sprintf("N%.12x", sha256.Sum256([]byte(name)))) }

// CumulativeID is the ID of a Cumulative migration.
func CumulativeID(v Version) Version { return cumulativePrefix + v }

const cumulativePrefix = "B"

// checksum is the same wherever the file has been checked out.
func (m Migration) checksum() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.TrimSpace(config.Normalize(m.Source.Text)))))
}

// Folder is the migrations that a database should have.
type Folder struct {
	Migrations []Migration // in order
	// Baseline is the last version that is to be recorded without being run, or "".
	Baseline Version
	// Tool is nil unless all files have the layout of one tool.
	Tool Tool
	// Stray is the first file that breaks the layout of those before it, unless the user wants no shared history.
	Stray string
}

// BaselineNone is the user's word that no file has run.
const BaselineNone Version = "none"

// takesAsApplied reports whether the baseline covers a file.
func (f Folder) takesAsApplied(m Migration) bool {
	return m.Kind != Repeatable && m.Version.atMost(f.Baseline)
}
