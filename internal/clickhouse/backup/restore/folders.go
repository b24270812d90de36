package restore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
)

// incoming is where parts are unpacked, in a table's folder. The server leaves it alone.
const incoming = "detached/instep"

// folder is where a table keeps its parts on one disk. Nothing that is opened through its root can lie outside.
type folder struct {
	root *os.Root
	disk string
}

// folders are a table's, on its plain disks. There is at least one.
type folders []folder

func openFolders(ctx context.Context, h *host.Host, table clickhouse.Name) (all folders, err error) {
	rows, err := h.DB.Strings(ctx, "SELECT arrayJoin(data_paths) FROM system.tables WHERE "+table.WhereTable())
	if err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(rows...) {
		disk := h.Files.DiskOf(path)
		if disk == "" || !strings.HasPrefix(path, h.Files.Disks[disk].Path+"store/") {
			continue
		}
		root, err := os.OpenRoot(h.Files.Local(path))
		if err != nil {
			all.close()
			return nil, h.Files.NotHere(path, err)
		}
		all = append(all, folder{root, disk})
	}
	if len(all) == 0 {
		return nil, errors.New("its storage policy has only disks that are remote or encrypted")
	}
	return all, nil
}

func (all folders) close() {
	for _, f := range all {
		_ = f.root.Close() // nothing is written through its own handle
	}
}

// of gives a part the disk that it had, or else the table's first.
func (all folders) of(p *manifest.Part) folder {
	for _, f := range all {
		if f.disk == p.Disk {
			return f
		}
	}
	return all[0]
}

// install moves unpacked parts to where the server loads them from.
func (all folders) install(parts []*manifest.Part, durably bool) error {
	for _, p := range parts {
		if err := all.of(p).root.Rename(filepath.Join(incoming, p.Name), p.Name); err != nil {
			return err
		}
	}
	for _, f := range all {
		if err := f.root.RemoveAll(incoming); err != nil {
			return err
		}
		if !durably {
			continue
		}
		if err := syncFilesystem(f.root.Name()); err != nil {
			return err
		}
	}
	return nil
}

var mutationEscapes = strings.NewReplacer(`\`, `\\`, "'", `\'`, "\n", `\n`, "\t", `\t`, "\r", `\r`, "\x00", `\0`)

// writeMutation writes the file in which the server keeps a mutation. A server that starts meanwhile
// removes the temporary one.
func (all folders) writeMutation(owner host.Owner, number int64, commands string) error {
	table := all[0].root // the server looks for mutations on every disk
	name := fmt.Sprintf("mutation_%d.txt", number)
	file, err := owner.Create(table, "tmp_"+name)
	if err != nil {
		return err
	}
	now := time.Now().UTC().Format(time.DateTime)
	_, err = fmt.Fprintf(file, "format version: 1\ncreate time: %s\ncommands: %s\n", now, mutationEscapes.Replace(commands))
	closeErr := file.Close()
	if err := errors.Join(err, closeErr); err != nil {
		return err
	}
	return table.Rename("tmp_"+name, name)
}
