package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// incoming is where parts are unpacked, in a table's folder. The server leaves it alone.
const incoming = "detached/instep"

// stage makes an item's table in the scratch database, with all its rows and no mutation left.
func (r *restorer) stage(ctx context.Context, it *item) (err error) {
	table := it.storage()
	switch {
	case table.Carrier != "":
		err = r.stageCarried(ctx, it)
	case table.Replicated:
		err = r.stageReplicated(ctx, it)
	default:
		it.staged, it.stagedUUID, err = r.build(ctx, it, r.definitionOf(it, table), table.Parts, table.Mutations)
	}
	if err != nil {
		return fmt.Errorf("cannot restore %s: %w", it.to, err)
	}
	return nil
}

// createStaged makes an empty table in the scratch database.
func (r *restorer) createStaged(ctx context.Context, it *item, d syntax.Definition) (name clickhouse.Name, uuid string, err error) {
	name, uuid = clickhouse.Name{Database: it.target.scratch, Table: fmt.Sprint("staged_", r.stagings.Add(1))}, it.target.newUUID()
	return name, uuid, r.Exec(ctx, d.Statement("CREATE", name, uuid))
}

// build makes a plain MergeTree table of parts, and waits for their mutations.
func (r *restorer) build(ctx context.Context, it *item, d syntax.Definition, parts []*part, mutations []mutation) (name clickhouse.Name, uuid string, err error) {
	name, uuid, err = r.createStaged(ctx, it, d)
	if err != nil || len(parts) == 0 {
		return name, uuid, err
	}
	folders, err := r.openFolders(ctx, name)
	if err != nil {
		return name, uuid, err
	}
	defer folders.close()
	if err := r.room.reserve(folders, parts); err != nil {
		return name, uuid, err
	}
	if err := r.download(ctx, folders, parts); err != nil {
		return name, uuid, err
	}
	if err := r.Exec(ctx, "DETACH TABLE "+name.SQL()+" SYNC"); err != nil {
		return name, uuid, err
	}
	for _, m := range mutations {
		commands, _ := r.mapNames(strings.Join(m.Commands, ", "), it, name)
		if err := r.writeMutation(folders[0].Root, m.Number, commands); err != nil {
			return name, uuid, err
		}
	}
	// An old table is dropped for these rows, so they must outlast a loss of power as that would have.
	if err := folders.admit(parts, it.old != nil); err != nil {
		return name, uuid, err
	}
	if err := r.Exec(ctx, "ATTACH TABLE "+name.SQL()); err != nil {
		return name, uuid, err
	}
	if err := r.checkLoaded(ctx, name); err != nil {
		return name, uuid, err
	}
	return name, uuid, r.awaitMutations(ctx, it, name)
}

// folder is where a table keeps its parts on one disk. Nothing that is opened through it can lie outside.
type folder struct {
	*os.Root
	disk string
}

type folders []folder

func (r *restorer) openFolders(ctx context.Context, table clickhouse.Name) (fs folders, err error) {
	rows, err := r.Strings(ctx, "SELECT arrayJoin(data_paths) FROM system.tables WHERE "+table.WhereTable())
	for i := 0; err == nil && i < len(rows); i++ {
		path := rows[i][0]
		// The server looks for mutations on every disk, so any one will do for those.
		if disk := r.diskOf(path); disk != "" && strings.HasPrefix(path, r.disks[disk].path+"store/") {
			var root *os.Root
			root, err = os.OpenRoot(r.local(path))
			if err != nil {
				err = r.elsewhere(path, err)
			} else {
				fs = append(fs, folder{root, disk})
			}
		}
	}
	if err == nil && len(fs) == 0 {
		err = errors.New("its storage policy has only disks that are remote or encrypted")
	}
	if err != nil {
		fs.close()
	}
	return fs, err
}

func (fs folders) close() {
	for _, f := range fs {
		_ = f.Close() // nothing is written through its own handle
	}
}

// of gives a part the disk that it had, or else the table's first.
func (fs folders) of(p *part) folder {
	return fs[max(0, slices.IndexFunc(fs, func(f folder) bool { return f.disk == p.Disk }))]
}

// admit moves unpacked parts to where the server loads them from.
func (fs folders) admit(parts []*part, durably bool) error {
	for _, p := range parts {
		if err := fs.of(p).Rename(filepath.Join(incoming, p.Name), p.Name); err != nil {
			return err
		}
	}
	for _, f := range fs {
		err := f.RemoveAll(incoming)
		if err == nil && durably {
			err = syncFilesystem(f.Name())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) download(ctx context.Context, fs folders, parts []*part) error {
	type transfer struct {
		*part
		piece
	}
	var transfers []transfer
	for _, p := range parts {
		for _, piece := range p.Pieces {
			transfers = append(transfers, transfer{p, piece})
		}
	}
	return each(ctx, r.Threads, transfers, func(ctx context.Context, t transfer) error {
		if err := r.downloads.Acquire(ctx, 1); err != nil {
			return err
		}
		defer r.downloads.Release(1)
		if err := r.unpackTo(ctx, fs.of(t.part).Root, filepath.Join(incoming, t.Name), t.piece); err != nil {
			return fmt.Errorf("part %s: %w", t.Name, err)
		}
		r.progress.add(t.Size)
		return nil
	})
}

func (r *restorer) unpackTo(ctx context.Context, table *os.Root, dir string, p piece) error {
	if err := r.owner.mkdir(table, dir); err != nil {
		return err
	}
	root, err := table.OpenRoot(dir)
	if err != nil {
		return err
	}
	err = r.store.unpack(ctx, p, func(s segment, data io.Reader) error {
		if dir := filepath.Dir(s.Path); dir != "." {
			if err := r.owner.mkdir(root, dir); err != nil {
				return err
			}
		}
		file, err := r.owner.create(root, s.Path)
		if err != nil {
			return err
		}
		return errors.Join(copyExactly(io.NewOffsetWriter(file, s.Offset), data, s.Size), file.Close())
	})
	return errors.Join(err, root.Close())
}

var mutationEscapes = strings.NewReplacer(`\`, `\\`, "'", `\'`, "\n", `\n`, "\t", `\t`, "\r", `\r`, "\x00", `\0`)

// writeMutation writes the file in which the server keeps a mutation. A server that starts meanwhile
// removes the temporary one.
func (h *host) writeMutation(table *os.Root, number int64, commands string) error {
	name := fmt.Sprintf("mutation_%d.txt", number)
	file, err := h.owner.create(table, "tmp_"+name)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "format version: 1\ncreate time: %s\ncommands: %s\n", time.Now().UTC().Format(time.DateTime), mutationEscapes.Replace(commands))
	err = errors.Join(err, file.Close())
	if err != nil {
		return err
	}
	return table.Rename("tmp_"+name, name)
}

// checkLoaded fails if the server has set a part aside, which it does without an error.
func (h *host) checkLoaded(ctx context.Context, table clickhouse.Name) error {
	rows, err := h.Strings(ctx, "SELECT name FROM system.detached_parts WHERE "+table.Where()+" ORDER BY name")
	if err != nil || len(rows) == 0 {
		return err
	}
	return fmt.Errorf("the server, version %s, has refused its %s; the server's log says why", h.version, some("part", slices.Concat(rows...)))
}

func (r *restorer) awaitMutations(ctx context.Context, it *item, table clickhouse.Name) error {
	_ = r.Exec(ctx, "SYSTEM START MERGES "+table.SQL()) // it only wakes the table's scheduler
	for told := false; ; told = true {
		err := r.AwaitMutationsOf(ctx, table, 10*time.Second)
		unfinished, ok := errors.AsType[clickhouse.UnfinishedError](err)
		switch {
		case !ok:
			return err
		case unfinished.Failure == "" && !told:
			r.warnf("%s is waiting for its restored mutations; system.mutations shows them as those of %s", it.to, table)
		case unfinished.Failure == "":
		case r.KeepFailing && !it.storage().Replicated:
			r.warnf("%s is restored with its mutation %s failing: %s", it.to, syntax.Redact(unfinished.Command), unfinished.Failure)
			return nil
		default:
			return fmt.Errorf("its mutation %s fails: %s\n  --keep-failing-mutations restores a table that is not Replicated with that mutation pending", syntax.Redact(unfinished.Command), unfinished.Failure)
		}
	}
}
