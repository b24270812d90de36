//go:build !linux

package restore

import "syscall"

func syncFilesystem(string) error { return syscall.Sync() }
