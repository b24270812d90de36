// Package testdb runs real database servers for the tests, the demo and the benchmark.
// Each server listens on a free loopback port and keeps its files in a temporary folder.
package testdb

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// Tool finds one of MySQL's programs: in the cache that scripts/install-tools fills, or on PATH.
// INSTEP_TEST_MYSQL_VERSION picks among the versions in the cache.
func Tool(name string) (string, error) {
	home, _ := os.UserHomeDir() // without one, only PATH is left
	cache := cmp.Or(os.Getenv("INSTEP_TOOLS"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(home, ".cache")), "instep"))
	version := cmp.Or(os.Getenv("INSTEP_TEST_MYSQL_VERSION"), "8.4")
	for _, candidate := range []string{filepath.Join(cache, "mysql-"+version, "bin", name), name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("cannot find %s: run scripts/install-tools mysql", name)
}

// BuildInstep builds the binary into a folder. It must be called from within the module.
func BuildInstep(ctx context.Context, dir string, flags ...string) (string, error) {
	path := filepath.Join(dir, "instep")
	args := append(append([]string{"build", "-o", path}, flags...), "instep/cmd/instep")
	if out, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build instep: %w\n%s", err, out)
	}
	return path, nil
}

func freeAddress(ctx context.Context) (string, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}
