package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
)

// Embedded opens the SQLite catalog in a file. Read-only, a missing file is an empty catalog.
func Embedded(ctx context.Context, path string, readOnly bool) (*Catalog, error) {
	c := &Catalog{readOnly: readOnly, listTables: "SELECT name FROM sqlite_schema", lock: "SELECT 1"}
	// With a write-ahead log, even a reader would write: it makes the log's index.
	options := "_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=synchronous(EXTRA)"
	if readOnly {
		options = "mode=ro&_pragma=busy_timeout(30000)"
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			options = "mode=memory"
		}
	}
	err := c.openFile(ctx, path, options)
	const readOnlyRollback = 776
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == readOnlyRollback {
		err = c.openRolledBack(ctx, path)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("cannot open the catalog %s: %w", path, err)
	}
	return c, nil
}

func (c *Catalog) openFile(ctx context.Context, path, options string) (err error) {
	c.db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: options}).String())
	if err != nil {
		return err
	}
	c.db.SetMaxOpenConns(1)
	_, err = c.tables(ctx, c.db)
	return err
}

// openRolledBack reads a catalog whose writer was killed within a commit. Undoing that commit is a
// write, so it is done in a copy. The journal is copied first: it undoes the commit even if another
// process has done so by the time the database is copied.
func (c *Catalog) openRolledBack(ctx context.Context, path string) (err error) {
	c.db.Close()
	c.scratch, err = os.MkdirTemp("", "instep-")
	if err != nil {
		return err
	}
	copied := filepath.Join(c.scratch, "catalog.db")
	if err := copyFile(path+"-journal", copied+"-journal"); err != nil {
		return err
	}
	if err := copyFile(path, copied); err != nil {
		return err
	}
	return c.openFile(ctx, copied, "")
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	closeErr := target.Close()
	return errors.Join(err, closeErr)
}
