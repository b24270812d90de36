package backup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const lockSuffix = ".lock"

var errLocked = errors.New("another process holds the lock")

// lock takes a lock among the server's files, which ends with this process. It does not wait.
func (h *host) lock(name string) (unlock func(), err error) {
	err = h.inDisk(defaultDisk, func(root *os.Root) error { return h.owner.mkdir(root, "shadow") })
	for path := filepath.Join(h.shadow(defaultDisk), name+lockSuffix); err == nil; {
		var file *os.File
		file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o640)
		if err != nil {
			break
		}
		var held bool
		held, err = h.hold(file)
		if held {
			return func() {
				_ = os.Remove(path) // the next holder does, else
				file.Close()
			}, nil
		}
		file.Close()
	}
	return nil, err
}

// hold locks a file, and reports whether it still has its name: the last holder removes it.
func (h *host) hold(file *os.File) (bool, error) {
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return false, errLocked
	} else if err != nil {
		return false, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	opened, err := file.Stat()
	if err == nil {
		err = h.owner.give(file)
	}
	if err != nil {
		return false, err
	}
	named, err := os.Stat(file.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && os.SameFile(opened, named), err
}
