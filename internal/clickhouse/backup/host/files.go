package host

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"instep/internal/clickhouse"
)

// Files finds the server's files on this machine, which may have them under other paths.
type Files struct {
	// Disks are the server's, by name.
	Disks map[string]Disk
	Owner Owner

	address clickhouse.Address
	mounts  map[string]string // from the server's paths to ours, each with a final slash
}

// Disk is one of the server's disks.
type Disk struct {
	// Path is its folder as the server sees it.
	Path string
	// Plain says that its files are those of the parts, and not encrypted or pointers to objects.
	Plain bool
}

const defaultDisk = "default"

// mount takes one of Server.DataPaths.
func (f *Files) mount(given string) error {
	theirs, ours, paired := strings.Cut(given, "=")
	if !paired {
		theirs = defaultDisk
		ours = given
	}
	if d, ok := f.Disks[theirs]; ok {
		theirs = d.Path
	} else if !filepath.IsAbs(theirs) {
		return fmt.Errorf("--data-path %s: %s has no disk %s", given, f.address, theirs)
	}
	ours, err := filepath.Abs(ours)
	if err != nil {
		return err
	}
	f.mounts[strings.TrimSuffix(theirs, "/")+"/"] = ours + "/"
	return nil
}

// checkAccess makes sure that the default disk is that of the server with an id, and that this user may write there. It sets Owner.
func (f *Files) checkAccess(serverID string) error {
	home := f.Disks[defaultDisk].Path
	info, err := f.Reach(home + "metadata")
	if err != nil {
		return err
	}
	stored, err := os.ReadFile(f.Local(home + "uuid"))
	if err == nil && serverID != "" && strings.TrimSpace(string(stored)) != serverID {
		return f.NotHere(home, errors.New(f.Local(home)+" is another server's"))
	}
	stat := info.Sys().(*syscall.Stat_t)
	f.Owner = Owner{int(stat.Uid), int(stat.Gid)}
	if os.Geteuid() != 0 && os.Geteuid() != f.Owner.uid {
		return fmt.Errorf("the files of %s, in %s, belong to user %d\n  run instep as that user or as root",
			f.address, f.Local(home), f.Owner.uid)
	}
	return nil
}

// Local gives this host's path for one of the server's.
func (f *Files) Local(path string) string {
	best := ""
	for theirs := range f.mounts {
		if strings.HasPrefix(path, theirs) && len(theirs) > len(best) {
			best = theirs
		}
	}
	return filepath.Clean(f.mounts[best] + path[len(best):])
}

// Reach fails unless a path that the server has is here too.
func (f *Files) Reach(path string) (fs.FileInfo, error) {
	info, err := os.Stat(f.Local(path))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("cannot read the files of %s: %w\n  run instep as the server's user or as root", f.address, err)
	}
	if err != nil {
		return nil, f.NotHere(path, err)
	}
	return info, nil
}

// NotHere explains why one of the server's paths cannot be opened.
func (f *Files) NotHere(path string, cause error) error {
	return fmt.Errorf("backups need the server's files, and those of %s are not on this host: %w\n"+
		"  run instep on the server's host; if the server is in a container, "+
		"pass --data-path %s=FOLDER, with the folder that is mounted there",
		f.address, cause, f.Disks[f.DiskOf(path)].Path)
}

// Shadow is where a disk keeps frozen parts.
func (f *Files) Shadow(disk string) string { return f.Local(f.Disks[disk].Path + "shadow") }

// InDisk runs a function with a disk's folder as its root.
func (f *Files) InDisk(disk string, run func(*os.Root) error) error {
	root, err := os.OpenRoot(f.Local(f.Disks[disk].Path))
	if err != nil {
		return f.NotHere(f.Disks[disk].Path, err)
	}
	err = run(root)
	closeErr := root.Close()
	return errors.Join(err, closeErr)
}

// DiskOf returns the plain disk that holds one of the server's paths, or "". Of several it takes the
// one with the longest path, and then the first by name.
func (f *Files) DiskOf(path string) (best string) {
	for _, name := range slices.Sorted(maps.Keys(f.Disks)) {
		d := f.Disks[name]
		if d.Plain && strings.HasPrefix(path, d.Path) && (best == "" || len(d.Path) > len(f.Disks[best].Path)) {
			best = name
		}
	}
	return best
}

// InShadow returns the local paths of what has a prefix in the disks' shadow folders.
func (f *Files) InShadow(prefix string) (paths []string) {
	for name, d := range f.Disks {
		if !d.Plain {
			continue
		}
		entries, _ := os.ReadDir(f.Shadow(name)) // there may be none
		for _, e := range entries {
			if strings.HasPrefix(e.Name(), prefix) {
				paths = append(paths, filepath.Join(f.Shadow(name), e.Name()))
			}
		}
	}
	return paths
}
