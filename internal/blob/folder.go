package blob

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// Folder is a store on a local disk. What it makes gets the permissions of the folder around it, so
// one chmod -R lets other users read it from then on.
type Folder struct {
	root string
	// Private keeps other users out, unless the root has been opened to some of them and not to all.
	Private bool
	// Like, if set, is the key of a file or a folder whose permissions a new entry of the root gets.
	Like string

	mu       sync.Mutex
	unsynced map[string]bool // the folders that have new entries
}

// NewFolder returns the store at an absolute path, which need not exist yet.
func NewFolder(root string) *Folder { return &Folder{root: root, unsynced: map[string]bool{}} }

// URL implements Store.
func (f *Folder) URL() string { return "file://" + filepath.ToSlash(f.root) }

func (f *Folder) path(key string) string { return filepath.Join(f.root, filepath.FromSlash(key)) }

// Open implements Store.
func (f *Folder) Open(_ context.Context, key string) (File, error) { return os.Open(f.path(key)) }

// Read implements Store.
func (f *Folder) Read(_ context.Context, key string) ([]byte, error) { return os.ReadFile(f.path(key)) }

// Stream implements Store.
func (f *Folder) Stream(_ context.Context, key string) (io.ReadCloser, error) {
	return os.Open(f.path(key))
}

// List implements Store. It passes over what is removed meanwhile.
func (f *Folder) List(_ context.Context, folder string) (entries []Entry, err error) {
	err = fs.WalkDir(os.DirFS(f.root), folder, func(key string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return unlessMissing(err)
		}
		info, err := d.Info()
		if err != nil {
			return unlessMissing(err)
		}
		entries = append(entries, Entry{key, info.Size(), info.ModTime()})
		return nil
	})
	return entries, err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Make makes the store's own folder.
func (f *Folder) Make() error {
	if err := f.makeFolder(f.root); err != nil {
		return err
	}
	return f.Sync()
}

func (f *Folder) makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := f.makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	mode, err := f.modeFor(path)
	if err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unsynced[filepath.Dir(path)] = true
	return nil
}

// modeFor returns the permissions for a new folder. A new file's are these without the right to execute.
func (f *Folder) modeFor(path string) (fs.FileMode, error) {
	const ownerOnly = 0o700
	switch {
	case path == f.root && f.Private:
		return ownerOnly, nil
	case len(path) <= len(f.root):
		return fs.ModePerm, nil
	}
	model := filepath.Dir(path)
	inRoot := model == f.root
	if inRoot && f.Like != "" {
		model = f.path(f.Like)
	}
	info, err := os.Stat(model)
	if err != nil {
		return 0, err
	}
	mode := info.Mode().Perm()
	// A root that is open to all was most likely made by a plain mkdir, and is not meant to be.
	if inRoot && f.Like == "" && f.Private && mode&0o004 != 0 {
		return ownerOnly, nil
	}
	searchable := mode & 0o444 >> 2
	return mode | searchable | ownerOnly, nil
}

// Has reports whether a file or a folder exists.
func (f *Folder) Has(key string) bool {
	_, err := os.Stat(f.path(key))
	return err == nil
}

// noteUnsynced notes the folders that lead to a file. All count, since a process that made one may have
// been killed before it synced.
func (f *Folder) noteUnsynced(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for path != f.root {
		path = filepath.Dir(path)
		f.unsynced[path] = true
	}
}

// Sync implements Store.
func (f *Folder) Sync() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for path := range f.unsynced {
		if err := syncFolder(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(f.unsynced, path)
	}
	return nil
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	syncErr := folder.Sync()
	closeErr := folder.Close()
	return errors.Join(syncErr, closeErr)
}

// Create implements Store.
func (f *Folder) Create(_ context.Context, key string) (Upload, error) {
	file, err := f.create(f.path(key), 0o666)
	if err != nil {
		return nil, err
	}
	return &folderUpload{bufio.NewWriter(file), file, f}, nil
}

// create makes a file and its folders, which a Delete may remove for as long as they are empty.
func (f *Folder) create(path string, mode fs.FileMode) (file *os.File, err error) {
	const attempts = 5
	for range attempts {
		file, err = f.createOnce(path, mode)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, err
}

func (f *Folder) createOnce(path string, most fs.FileMode) (*os.File, error) {
	if err := f.makeFolder(filepath.Dir(path)); err != nil {
		return nil, err
	}
	mode, err := f.modeFor(path)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode&most)
}

type folderUpload struct {
	buffer *bufio.Writer
	file   *os.File
	folder *Folder
}

func (u *folderUpload) Write(p []byte) (int, error) { return u.buffer.Write(p) }

func (u *folderUpload) Finish(context.Context) error {
	u.folder.noteUnsynced(u.file.Name())
	flushErr := u.buffer.Flush()
	syncErr := u.file.Sync()
	closeErr := u.file.Close()
	return errors.Join(flushErr, syncErr, closeErr)
}

func (u *folderUpload) Abandon() {
	u.file.Close()
	_ = os.Remove(u.file.Name()) // else a sweep will
}

// Write implements Store.
func (f *Folder) Write(ctx context.Context, key string, data []byte) error {
	upload, err := f.Create(ctx, key)
	if err != nil {
		return err
	}
	_, _ = upload.Write(data) // Finish reports it
	return upload.Finish(ctx)
}

// Partial ends the key of what a Put in a folder leaves if it is killed. That key begins with the file's own.
const Partial = ".partial"

// Put implements Store.
func (f *Folder) Put(_ context.Context, key string, fill func(io.Writer) error) error {
	path := f.path(key)
	file, err := f.create(path+"."+rand.Text()[:8]+Partial, 0o660)
	if err != nil {
		return err
	}
	if err := fillAndRename(file, fill, path); err != nil {
		_ = os.Remove(file.Name()) // else a sweep will
		return err
	}
	f.noteUnsynced(path)
	return nil
}

// fillAndRename closes the file in any case.
func fillAndRename(file *os.File, fill func(io.Writer) error, path string) error {
	defer file.Close()
	if err := fill(file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Copy implements Store.
func (f *Folder) Copy(ctx context.Context, from, to string) error {
	source, err := os.Open(f.path(from))
	if err != nil {
		return err
	}
	defer source.Close()
	upload, err := f.Create(ctx, to)
	if err != nil {
		return err
	}
	if _, err := io.Copy(upload, source); err != nil {
		upload.Abandon()
		return err
	}
	return upload.Finish(ctx)
}

// Delete implements Store. It also removes the folders that it empties.
func (f *Folder) Delete(_ context.Context, keys []string) error {
	folders := map[string]bool{}
	for _, key := range keys {
		if err := os.Remove(f.path(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		folders[filepath.Dir(f.path(key))] = true
		f.noteUnsynced(f.path(key))
	}
	for path := range folders {
		// A namespace's folder stays, since another process may be about to make a table in it.
		// os.Remove would also take a link to a folder that is not empty.
		for filepath.Dir(path) != f.root && path != f.root {
			if err := syscall.Rmdir(path); err != nil {
				break
			}
			path = filepath.Dir(path)
		}
	}
	return nil
}
