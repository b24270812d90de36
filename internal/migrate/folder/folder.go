// Package folder reads a folder of migrations, as golang-migrate, goose, dbmate and Flyway lay it out.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"instep/internal/config"
	"instep/internal/migrate"
)

// The limits on a folder, which is held in memory.
const (
	maxFiles = 20_000
	maxBytes = 256 << 20
)

// Read returns the folder's migrations in order. It refuses any file that its own tool would run and instep cannot.
func Read(dir string, maxFileSize int64) ([]migrate.Migration, error) {
	var migrations []migrate.Migration
	size := 0
	var visit fs.WalkDirFunc
	visit = func(file string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dir, file)
		switch hidden := file != "." && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			return fmt.Errorf("cannot read the folder %s: %w", dir, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
			return nil
		case entry.Type() == fs.ModeSymlink: // as Kubernetes mounts a nested folder
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				return fs.WalkDir(os.DirFS(dir), file, visit)
			} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("cannot read the folder %s: %w", dir, err)
			}
		}
		n, err := parseName(entry.Name(), file != entry.Name())
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		} else if n.version == "" {
			return nil
		}
		text, err := config.ReadExactFile(path, maxFileSize)
		if err != nil {
			return err
		}
		migrations, size = append(migrations, migrate.Migration{Source: migrate.Source{Name: path, Text: text}, Version: n.version, File: file}), size+len(text)
		if len(migrations) > maxFiles || size > maxBytes {
			return fmt.Errorf("%s is past the limit of %d files or %d MB\n  move out the files that have been applied", dir, maxFiles, maxBytes>>20)
		}
		if n.flyway {
			return checkPlaceholders(path, text)
		}
		return nil
	}
	if err := fs.WalkDir(os.DirFS(dir), ".", visit); err != nil {
		return nil, err
	} else if len(migrations) == 0 {
		return nil, fmt.Errorf("%s holds no migration\n  %s", dir, naming)
	}
	slices.SortStableFunc(migrations, func(a, b migrate.Migration) int { return a.Version.Compare(b.Version) })
	for i, m := range migrations[1:] {
		if m.Version == migrations[i].Version {
			return nil, fmt.Errorf("%s and %s have the same version, %s\n  give one of them another", migrations[i].Source.Name, m.Source.Name, m.Version)
		}
	}
	return migrations, nil
}

func checkPlaceholders(path, text string) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		_, rest, opened := strings.Cut(line, "${")
		name, _, closed := strings.Cut(rest, "}")
		if opened && closed {
			return fmt.Errorf("%s:%d: Flyway's placeholders, such as ${%s}, are not supported\n  write the value; if the text is meant as it is, name the file as in 1_name.up.sql", path, number, migrate.Abridge(name))
		}
	}
	return nil
}
