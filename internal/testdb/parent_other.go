//go:build !linux

package testdb

import "os/exec"

func dieWithParent(*exec.Cmd) {}
