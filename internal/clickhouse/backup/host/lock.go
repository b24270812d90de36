package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ErrLocked says that another process holds a lock.
var ErrLocked = errors.New("another process holds the lock")

// Lock takes a lock among the server's files, which ends with this process. It does not wait.
func (f *Files) Lock(name string) (unlock func(), err error) {
	if err := f.InDisk(defaultDisk, func(root *os.Root) error { return f.Owner.Mkdir(root, "shadow") }); err != nil {
		return nil, err
	}
	path := filepath.Join(f.Shadow(defaultDisk), name+".lock")
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o640)
		if err != nil {
			return nil, err
		}
		held, err := f.hold(file)
		if held {
			return func() {
				_ = os.Remove(path) // else the next holder will
				file.Close()
			}, nil
		}
		file.Close()
		if err != nil {
			return nil, err
		}
	}
}

// hold locks a file, and reports whether it still has its name: the last holder removes it.
func (f *Files) hold(file *os.File) (bool, error) {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false, ErrLocked
	}
	if err != nil {
		return false, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	opened, err := file.Stat()
	if err != nil {
		return false, err
	}
	if err := f.Owner.give(file); err != nil {
		return false, err
	}
	named, err := os.Stat(file.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && os.SameFile(opened, named), err
}
