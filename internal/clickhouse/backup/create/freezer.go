package create

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/transfer"
)

// Frozen parts are in shadow/instep_backup_NONCE_N on each disk. The process that needs them holds the
// lock instep_backup_NONCE, which is also the name of its database of intermediate tables.
const (
	freezerPrefix   = "instep_backup_"
	nonceSize       = 16
	freezerNameSize = len(freezerPrefix) + nonceSize
)

// freezer holds parts in place with hard links, while the server merges and mutates on.
type freezer struct {
	host    *host.Host
	name    string
	unlock  func()
	freezes atomic.Int64
	// hasDatabase says that it may have made its database.
	hasDatabase atomic.Bool
}

// newFreezer first unfreezes what killed backups have left.
func newFreezer(ctx context.Context, h *host.Host) (*freezer, error) {
	if err := unfreezeLeftovers(ctx, h); err != nil {
		return nil, err
	}
	for {
		f, err := lockFreezer(h, freezerPrefix+strings.ToLower(rand.Text()[:nonceSize]))
		if !errors.Is(err, host.ErrLocked) { // else another process has taken the new lock for a leftover
			return f, err
		}
	}
}

func lockFreezer(h *host.Host, name string) (*freezer, error) {
	unlock, err := h.Files.Lock(name)
	if err != nil {
		return nil, err
	}
	return &freezer{host: h, name: name, unlock: unlock}, nil
}

// unfreezeLeftovers unfreezes each freezer whose lock nobody holds.
func unfreezeLeftovers(ctx context.Context, h *host.Host) error {
	rows, err := h.DB.Strings(ctx, "SELECT name FROM system.databases WHERE match(name, '^"+freezerPrefix+"[a-z2-7]{16}$')")
	if err != nil {
		return err
	}
	databases := slices.Concat(rows...)
	names := slices.Clone(databases)
	for _, path := range h.Files.InShadow(freezerPrefix) {
		if name := filepath.Base(path); len(name) > freezerNameSize && !slices.Contains(names, name[:freezerNameSize]) {
			names = append(names, name[:freezerNameSize])
		}
	}
	for _, name := range names {
		leftover, err := lockFreezer(h, name)
		if errors.Is(err, host.ErrLocked) {
			continue
		}
		if err != nil {
			return err
		}
		leftover.hasDatabase.Store(slices.Contains(databases, name))
		if err := leftover.unfreeze(ctx); err != nil {
			return err
		}
	}
	return nil
}

// unfreeze removes the links itself. That is all that UNFREEZE does on a plain disk, and it works
// when the table has been dropped or the server is down.
func (f *freezer) unfreeze(ctx context.Context) (err error) {
	defer f.unlock()
	if f.hasDatabase.Load() {
		ctx, cancel := transfer.CleanupContext(ctx)
		defer cancel()
		err = f.host.DB.Exec(ctx, "DROP DATABASE IF EXISTS "+f.name+" SYNC")
	}
	for _, dir := range f.host.Files.InShadow(f.name + "_") {
		removeErr := os.RemoveAll(dir)
		err = errors.Join(err, removeErr)
	}
	if err != nil {
		return fmt.Errorf("cannot unfreeze: %w", err)
	}
	return nil
}

// freeze links a table's parts, and some patches. A patch that has gone is an fs.ErrNotExist.
func (f *freezer) freeze(ctx context.Context, table clickhouse.Name, patches []host.Patch) ([]*manifest.Part, error) {
	name := fmt.Sprintf("%s_%d", f.name, f.freezes.Add(1))
	// The server would go on linking after a cancelled query, and after the links have been removed.
	rows, err := f.host.DB.Strings(context.WithoutCancel(ctx), "ALTER TABLE "+table.SQL()+" FREEZE WITH NAME "+clickhouse.Literal(name))
	if err != nil {
		return nil, err
	}
	files := f.host.Files
	var parts []*manifest.Part
	for _, row := range rows {
		path := row[len(row)-1]
		p := &manifest.Part{Name: row[2], Disk: files.DiskOf(path), Dir: files.Local(path)}
		if p.Disk == "" {
			return nil, fmt.Errorf("part %s is on a disk that is remote or encrypted", p.Name)
		}
		if _, err := files.Reach(path); err != nil {
			return nil, errors.New(err.Error()) // it is not one that has gone
		}
		parts = append(parts, p)
	}
	for _, patch := range patches {
		if slices.ContainsFunc(parts, func(p *manifest.Part) bool { return p.Name == patch.Name }) {
			continue // this server freezes them
		}
		dir := filepath.Join("shadow", name, patch.Name)
		from := strings.TrimPrefix(patch.Path, files.Disks[patch.Disk].Path)
		if err := files.InDisk(patch.Disk, func(root *os.Root) error { return f.link(root, from, dir) }); err != nil {
			return nil, err
		}
		local := filepath.Join(files.Shadow(patch.Disk), name, patch.Name)
		parts = append(parts, &manifest.Part{Name: patch.Name, Disk: patch.Disk, Dir: local})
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
			return f.host.Files.Owner.Mkdir(root, to+path[len(from):])
		}
		return root.Link(path, to+path[len(from):])
	})
}
