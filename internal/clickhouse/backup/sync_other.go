//go:build !linux

package backup

import "syscall"

func syncFilesystem(string) error { return syscall.Sync() }
