package restore

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFilesystem costs one commit of the journal, where syncing each of a table's files costs thousands.
func syncFilesystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
