package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Owner is the server's user, who must own all that is made among its files.
type Owner struct{ uid, gid int }

func (o Owner) give(file *os.File) error {
	if os.Geteuid() == o.uid {
		return nil
	}
	return file.Chown(o.uid, o.gid)
}

// Mkdir makes a folder in a root, and those above it.
func (o Owner) Mkdir(root *os.Root, dir string) error {
	err := root.Mkdir(dir, 0o750)
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != "." {
		if err := o.Mkdir(root, filepath.Dir(dir)); err != nil {
			return err
		}
		err = root.Mkdir(dir, 0o750)
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil || os.Geteuid() == o.uid:
		return err
	}
	return root.Lchown(dir, o.uid, o.gid)
}

// Create opens a file in a root for writing, and keeps what it holds.
func (o Owner) Create(root *os.Root, name string) (*os.File, error) {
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
