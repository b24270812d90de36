package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"instep/internal/clickhouse"
)

// Frozen parts are in shadow/instep_backup_NONCE_N on each disk. The process that needs them holds the
// lock instep_backup_NONCE, which is also the name of its database of carriers.
const shadowPrefix = "instep_backup_"

// freezer holds parts in place with hard links, while the server merges and mutates on.
type freezer struct {
	*host
	name    string
	freezes atomic.Int64
	carries atomic.Bool // it may have made its database
	unlock  func()
}

// newFreezer also unfreezes what killed backups have left.
func newFreezer(ctx context.Context, h *host) (*freezer, error) {
	f := &freezer{host: h, name: shadowPrefix + nonce()}
	rows, err := h.Strings(ctx, "SELECT name FROM system.databases WHERE match(name, '^"+shadowPrefix+"[a-z2-7]{16}$')")
	if err != nil {
		return nil, err
	}
	databases := slices.Concat(rows...)
	left := slices.Clone(databases)
	for _, dir := range h.frozen(shadowPrefix) {
		if name := filepath.Base(dir); len(name) > len(f.name) && !slices.Contains(left, name[:len(f.name)]) {
			left = append(left, name[:len(f.name)])
		}
	}
	for _, name := range left {
		unlock, err := h.lock(name)
		if err == nil {
			dead := &freezer{host: h, name: name, unlock: unlock}
			dead.carries.Store(slices.Contains(databases, name))
			err = dead.unfreeze(ctx)
		}
		if err != nil && !errors.Is(err, errLocked) {
			return nil, err
		}
	}
	for f.unlock, err = h.lock(f.name); errors.Is(err, errLocked); f.unlock, err = h.lock(f.name) {
		f.name = shadowPrefix + nonce() // another process has taken it for a dead one's
	}
	return f, err
}

// frozen lists what has a prefix in the shadow folders.
func (h *host) frozen(prefix string) (paths []string) {
	for name, d := range h.disks {
		if d.plain {
			entries, _ := os.ReadDir(h.shadow(name)) // there may be none
			for _, e := range entries {
				if strings.HasPrefix(e.Name(), prefix) {
					paths = append(paths, filepath.Join(h.shadow(name), e.Name()))
				}
			}
		}
	}
	return paths
}

// unfreeze removes the links itself. That is all that UNFREEZE does on a plain disk, and it works
// when the table has been dropped or the server is down.
func (f *freezer) unfreeze(ctx context.Context) (err error) {
	defer f.unlock()
	if f.carries.Load() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyFor)
		defer cancel()
		err = f.Exec(ctx, "DROP DATABASE IF EXISTS "+f.name+" SYNC")
	}
	for _, dir := range f.frozen(f.name + "_") {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	if err != nil {
		return fmt.Errorf("cannot unfreeze: %w", err)
	}
	return nil
}

// freeze links a table's parts, and some patches. A patch that has gone is an fs.ErrNotExist.
func (f *freezer) freeze(ctx context.Context, table clickhouse.Name, patches []patch) ([]*part, error) {
	name := fmt.Sprintf("%s_%d", f.name, f.freezes.Add(1))
	// The server would go on linking after a cancelled query, and after the links have been removed.
	rows, err := f.Strings(context.WithoutCancel(ctx), "ALTER TABLE "+table.SQL()+" FREEZE WITH NAME "+clickhouse.Literal(name))
	if err != nil {
		return nil, err
	}
	var parts []*part
	for _, row := range rows {
		partName, path := row[2], row[len(row)-1]
		p := &part{Name: partName, Disk: f.diskOf(path), dir: f.local(path)}
		if p.Disk == "" {
			return nil, fmt.Errorf("part %s is on a disk that is remote or encrypted", p.Name)
		}
		if _, err := f.reach(path); err != nil {
			return nil, errors.New(err.Error()) // it is not one that has gone
		}
		parts = append(parts, p)
	}
	for _, patch := range patches {
		if slices.ContainsFunc(parts, func(p *part) bool { return p.Name == patch.name }) {
			continue // this server freezes them
		}
		dir := filepath.Join("shadow", name, patch.name)
		if err := f.inDisk(patch.disk, func(root *os.Root) error {
			return f.link(root, strings.TrimPrefix(patch.path, f.disks[patch.disk].path), dir)
		}); err != nil {
			return nil, err
		}
		parts = append(parts, &part{Name: patch.name, Disk: patch.disk, dir: filepath.Join(f.shadow(patch.disk), name, patch.name)})
	}
	return parts, nil
}

func (f *freezer) link(root *os.Root, from, to string) error {
	from = filepath.Clean(from)
	return fs.WalkDir(root.FS(), from, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return f.owner.mkdir(root, to+path[len(from):])
		}
		return root.Link(path, to+path[len(from):])
	})
}
