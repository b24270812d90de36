package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"instep/internal/clickhouse"
)

// Server says how to reach a server and its files.
type Server struct {
	Address clickhouse.Address
	// DataPaths say where this host has the server's folders. Each is the default disk's folder, or
	// DISK=FOLDER, or the server's own path and then =FOLDER.
	DataPaths []string
	Trace     func(sql string)
}

// settings hold whatever the account's profile says.
func settings() map[string]string {
	all := map[string]string{}
	for value, names := range map[string]string{
		"0": `format_display_secrets_in_show_and_select show_table_uuid_in_table_create_query_if_not_nil use_query_cache async_insert max_execution_time
			max_result_rows max_result_bytes flatten_nested data_type_default_nullable max_table_size_to_drop max_partition_size_to_drop check_table_dependencies
			check_referential_table_dependencies database_atomic_wait_for_drop_and_detach_synchronously ignore_drop_queries_probability mutations_sync`,
		// A definition that the server has once accepted is accepted again.
		"1": `alter_partition_verbose_result allow_materialized_view_with_bad_select allow_suspicious_low_cardinality_types allow_suspicious_fixed_string_types
			allow_suspicious_codecs allow_suspicious_indices allow_suspicious_primary_key allow_suspicious_ttl_expressions allow_suspicious_variant_types
			allow_deprecated_syntax_for_merge_tree allow_experimental_codecs allow_experimental_json_type allow_experimental_object_type allow_experimental_variant_type
			allow_experimental_dynamic_type allow_experimental_time_time64_type allow_experimental_qbit_type allow_experimental_nullable_tuple_type
			allow_experimental_statistics allow_experimental_full_text_index allow_experimental_vector_similarity_index allow_experimental_refreshable_materialized_view
			allow_experimental_window_view allow_experimental_time_series_table allow_experimental_alias_table_engine`,
		"67108864": "max_query_size",
	} {
		for name := range strings.FieldsSeq(names) {
			all[name] = value
		}
	}
	return all
}

// host is a connected server whose files are at hand.
type host struct {
	*clickhouse.DB
	version string
	id      string // the UUID of its data folder, if it has one
	disks   map[string]disk
	mounts  map[string]string // from the server's paths to ours, each with a final slash
	owner   owner
}

type disk struct {
	path string // as the server sees it
	// plain says that its files are those of the parts, and not encrypted or pointers to objects.
	plain bool
}

const defaultDisk = "default"

// connect fails at once unless the server's files can be written from here.
func connect(ctx context.Context, server Server) (*host, error) {
	db, err := clickhouse.Open(ctx, server.Address, settings(), server.Trace)
	if err != nil {
		return nil, err
	}
	h := &host{DB: db, disks: map[string]disk{}, mounts: map[string]string{}}
	if err := h.locate(ctx, server.DataPaths); err != nil {
		db.Close()
		return nil, err
	}
	return h, nil
}

func (h *host) locate(ctx context.Context, dataPaths []string) error {
	rows, err := h.Strings(ctx, "SELECT name, path, toString(NOT is_remote AND NOT is_encrypted AND toString(type) ILIKE 'local'), toString(version()), toString(serverUUID()) FROM system.disks")
	if err != nil {
		return err
	}
	uuid := ""
	for _, row := range rows {
		h.disks[row[0]] = disk{row[1], row[2] == "1"}
		h.version = row[3]
		uuid = row[4]
	}
	if strings.Trim(uuid, "0-") != "" {
		h.id = uuid
	}
	for _, given := range dataPaths {
		theirs, ours, paired := strings.Cut(given, "=")
		if !paired {
			theirs, ours = defaultDisk, given
		}
		if d, ok := h.disks[theirs]; ok {
			theirs = d.path
		} else if !filepath.IsAbs(theirs) {
			return fmt.Errorf("--data-path %s: %s has no disk %s", given, h.Address, theirs)
		}
		ours, err = filepath.Abs(ours)
		if err != nil {
			return err
		}
		h.mounts[strings.TrimSuffix(theirs, "/")+"/"] = ours + "/"
	}
	home := h.disks[defaultDisk].path
	info, err := h.reach(home + "metadata")
	if err != nil {
		return err
	}
	if stored, err := os.ReadFile(h.local(home + "uuid")); err == nil && h.id != "" && strings.TrimSpace(string(stored)) != h.id {
		return h.elsewhere(home, errors.New(h.local(home)+" is another server's"))
	}
	stat := info.Sys().(*syscall.Stat_t)
	h.owner = (owner{int(stat.Uid), int(stat.Gid)})
	if os.Geteuid() != 0 && os.Geteuid() != h.owner.uid {
		return fmt.Errorf("the files of %s, in %s, belong to user %d\n  run instep as that user or as root", h.Address, h.local(home), h.owner.uid)
	}
	return nil
}

// local gives this host's path for one of the server's.
func (h *host) local(path string) string {
	best := ""
	for theirs := range h.mounts {
		if strings.HasPrefix(path, theirs) && len(theirs) > len(best) {
			best = theirs
		}
	}
	return filepath.Clean(h.mounts[best] + path[len(best):])
}

// reach fails unless a path that the server has is here too.
func (h *host) reach(path string) (fs.FileInfo, error) {
	info, err := os.Stat(h.local(path))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("cannot read the files of %s: %w\n  run instep as the server's user or as root", h.Address, err)
	} else if err != nil {
		return nil, h.elsewhere(path, err)
	}
	return info, nil
}

func (h *host) elsewhere(path string, cause error) error {
	return fmt.Errorf("backups need the server's files, and those of %s are not on this host: %w\n"+
		"  run instep on the server's host; if the server is in a container, pass --data-path %s=FOLDER, with the folder that is mounted there",
		h.Address, cause, h.disks[h.diskOf(path)].path)
}

// diskOf returns the disk that holds one of the server's paths.
func (h *host) diskOf(path string) (best string) {
	for name, d := range h.disks {
		if d.plain && strings.HasPrefix(path, d.path) && (best == "" || len(d.path) > len(h.disks[best].path) || d.path == h.disks[best].path && name < best) {
			best = name
		}
	}
	return best
}

// shadow is where a disk keeps frozen parts.
func (h *host) shadow(disk string) string { return h.local(h.disks[disk].path + "shadow") }

// owner is the server's user, who must own all that is made among its files.
type owner struct{ uid, gid int }

func (o owner) give(file *os.File) error {
	if os.Geteuid() == o.uid {
		return nil
	}
	return file.Chown(o.uid, o.gid)
}

// mkdir makes a folder in a root, and those above it.
func (o owner) mkdir(root *os.Root, dir string) error {
	err := root.Mkdir(dir, 0o750)
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != "." {
		err = o.mkdir(root, filepath.Dir(dir))
		if err == nil {
			err = root.Mkdir(dir, 0o750)
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil || os.Geteuid() == o.uid:
		return err
	}
	return root.Lchown(dir, o.uid, o.gid)
}

// create opens a file in a root for writing, and keeps what it holds.
func (o owner) create(root *os.Root, name string) (*os.File, error) {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o640)
	if err != nil {
		return nil, err
	}
	if err := o.give(file); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// inDisk runs a function with a disk's folder as its root.
func (h *host) inDisk(disk string, run func(*os.Root) error) error {
	root, err := os.OpenRoot(h.local(h.disks[disk].path))
	if err != nil {
		return h.elsewhere(h.disks[disk].path, err)
	}
	return errors.Join(run(root), root.Close())
}
