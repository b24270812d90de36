package testdb

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

const nobody = 65534

// unprivileged returns what makes a command run as a user other than root who owns dir and may run
// program, which must accept --version.
func unprivileged(ctx context.Context, program, dir string) (func(*exec.Cmd), error) {
	if os.Geteuid() != 0 {
		return func(*exec.Cmd) {}, nil
	}
	asNobody := func(cmd *exec.Cmd) { attributes(cmd).Credential = &syscall.Credential{Uid: nobody, Gid: nobody} }
	if os.Chown(dir, nobody, nobody) == nil {
		probe := exec.CommandContext(ctx, program, "--version")
		probe.Dir = dir
		asNobody(probe)
		if probe.Run() == nil {
			return asNobody, nil
		}
	}
	// The program is somewhere that only root can reach, such as its home. In a user namespace
	// root keeps its files and goes by another id.
	inNamespace := func(cmd *exec.Cmd) {
		a := attributes(cmd)
		a.Cloneflags = syscall.CLONE_NEWUSER
		a.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
		a.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}}
	}
	probe := exec.CommandContext(ctx, program, "--version")
	inNamespace(probe)
	if err := probe.Run(); err != nil {
		return nil, fmt.Errorf("cannot run %s as user nobody or in a user namespace: %w\n  set INSTEP_TOOLS to a folder that every user can read, and install it again", program, err)
	}
	return inNamespace, os.Chown(dir, 0, os.Getegid())
}
