package folder

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"instep/internal/config"
	"instep/internal/migrate/history"
	"instep/internal/migrate/tool"
)

// The folders that Drizzle and Prisma generate.
const (
	drizzleJournal = "meta/_journal.json"
	prismaFile     = "migration.sql"
)

// readDrizzle reads the files that the journal lists, in its order.
func (r *reader) readDrizzle() (Folder, error) {
	f := Folder{Tool: tool.Drizzle}
	text, err := config.ReadExactFile(r.path(drizzleJournal), r.maxFileSize)
	if err != nil {
		return f, err
	}
	var journal struct {
		Entries []struct {
			When uint64
			Tag  string
		}
	}
	if err := json.Unmarshal([]byte(text), &journal); err != nil {
		return f, fmt.Errorf("cannot read Drizzle's journal %s: %w", r.path(drizzleJournal), err)
	}
	tags := map[uint64]string{}
	for i, entry := range journal.Entries {
		if !filepath.IsLocal(entry.Tag) || entry.When == 0 {
			return f, fmt.Errorf("%s: entry %d needs a time as its \"when\", and a file of this folder as its \"tag\"", r.path(drizzleJournal), i)
		}
		if other, taken := tags[entry.When]; taken {
			return f, fmt.Errorf("%s: %s and %s have the same \"when\", by which Drizzle tells them apart\n  raise that of the later one",
				r.path(drizzleJournal), other, entry.Tag)
		}
		tags[entry.When] = entry.Tag
		m, err := r.readHashed(entry.Tag + ".sql")
		if err != nil {
			return f, fmt.Errorf("%s lists %s: %w", r.path(drizzleJournal), entry.Tag, err)
		}
		m.ID = history.Version(strconv.FormatUint(entry.When, 10))
		if m.Version == "" {
			m.Version = history.Version(strconv.Itoa(i))
		}
		f.Migrations = append(f.Migrations, m)
	}
	return f, nil
}

// prismaFolders returns the folders within this one in the order of their names, if they are laid out as Prisma's.
func (r *reader) prismaFolders() (names []string, err error) {
	entries, err := os.ReadDir(r.dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the folder %s: %w", r.dir, err)
	}
	isPrisma := false
	for _, entry := range entries {
		name := entry.Name()
		info, err := os.Stat(r.path(name))
		switch {
		case strings.HasPrefix(name, "."):
		case err == nil && info.IsDir():
			names = append(names, name)
			isPrisma = isPrisma || r.has(path.Join(name, prismaFile))
		case strings.EqualFold(path.Ext(name), ".sql") && !r.has("migration_lock.toml"):
			return nil, nil
		}
	}
	if !isPrisma {
		return nil, nil
	}
	return names, nil
}

func (r *reader) readPrisma(subfolders []string) (Folder, error) {
	f := Folder{Tool: tool.Prisma}
	for _, name := range subfolders {
		if r.has(path.Join(name, "snapshot.json")) {
			return f, fmt.Errorf("%s has the layout of Drizzle 1.0, which instep does not read\n  %s drizzle-kit migrate", r.path(name), throughExec)
		}
		file := path.Join(name, prismaFile)
		if !r.has(file) {
			return f, fmt.Errorf("%s has no %s\n  restore the file, or remove the folder", r.path(name), prismaFile)
		}
		m, err := r.readHashed(file)
		if err != nil {
			return f, err
		}
		m.ID = history.NamedID(name)
		f.Migrations = append(f.Migrations, m)
	}
	return f, nil
}
