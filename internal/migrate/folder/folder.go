// Package folder reads a folder of migrations, and tells from its layout which tool it was written for.
package folder

import (
	"fmt"
	"os"
	"path/filepath"

	"instep/internal/config"
	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/migrate/tool"
)

// The limits on a folder, which is held in memory.
const (
	maxFiles = 20_000
	maxBytes = 256 << 20
)

// Folder is what a folder holds.
type Folder struct {
	Migrations []history.Migration // in order
	// Tool is nil unless all files have its layout.
	Tool *tool.Tool
	// Stray is the first file that breaks the layout of those before it.
	Stray string
}

// Read refuses any file that the folder's own tool would run and instep cannot, or gives it a Refusal.
func Read(dir string, maxFileSize int64) (Folder, error) {
	r := &reader{dir: dir, maxFileSize: maxFileSize}
	f, err := r.readLayout()
	if err != nil {
		return Folder{}, err
	}
	if len(f.Migrations) == 0 {
		return Folder{}, fmt.Errorf("%s holds no migration in SQL\n  %s; for migrations in code, %s COMMAND", dir, naming, throughExec)
	}
	for i := range f.Migrations {
		f.Migrations[i].Source.OfTool = f.Tool != nil
		f.Migrations[i].Source.InTransaction = f.Tool != nil && f.Tool.InTransaction
	}
	return f, nil
}

// reader reads the files of one folder, within the limits.
type reader struct {
	dir         string
	maxFileSize int64
	files, size int
	// paired says that the folder has files such as 1_a.down.sql.
	paired bool
}

func (r *reader) readLayout() (Folder, error) {
	if r.has(drizzleJournal) {
		return r.readDrizzle()
	}
	subfolders, err := r.prismaFolders()
	if err != nil {
		return Folder{}, err
	}
	if len(subfolders) > 0 {
		return r.readPrisma(subfolders)
	}
	return r.readFiles()
}

func (r *reader) path(file string) string { return filepath.Join(r.dir, file) }

func (r *reader) has(file string) bool {
	_, err := os.Stat(r.path(file))
	return err == nil
}

// read gives a migration its file and its text.
func (r *reader) read(file string) (history.Migration, error) {
	text, err := config.ReadExactFile(r.path(file), r.maxFileSize)
	r.files++
	r.size += len(text)
	if err == nil && (r.files > maxFiles || r.size > maxBytes) {
		err = fmt.Errorf("%s is past the limit of %d files or %d MB\n  move out the files that have been applied", r.dir, maxFiles, maxBytes>>20)
	}
	return history.Migration{Source: migrate.Source{Name: r.path(file), Text: text}, File: file}, err
}

// readHashed is read for a tool that hashes a file's bytes, with any byte order mark. Its version is the number that begins its path.
func (r *reader) readHashed(file string) (history.Migration, error) {
	m, err := r.read(file)
	if err != nil {
		return m, err
	}
	raw, err := os.ReadFile(r.path(file))
	m.ToolChecksums = tool.SHA256Checksums(raw)
	m.Version, _ = history.ParseVersion(tool.LeadingDigits(file))
	return m, err
}
