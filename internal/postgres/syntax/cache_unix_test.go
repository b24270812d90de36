//go:build unix

package syntax

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCacheFitsTheLibrary(t *testing.T) {
	const checked = "github.com/wasilibs/go-pgquery v0.0.0-20261106060434-4301e51f8dbf"
	modules, err := os.ReadFile("../../../go.mod")
	must(t, err)
	if !bytes.Contains(modules, []byte(checked)) {
		t.Fatal("go-pgquery has changed: compare loadGrammar and the variables above it with its parser/parser_wazero.go")
	}
}

// TestParse is also what TestCache runs in new processes.
func TestParse(t *testing.T) {
	statements, err := Parse("select  1")
	must(t, err)
	if text, err := Deparse(statements[0].Node); err != nil || text != "SELECT 1" {
		t.Fatalf("got %q, %v", text, err)
	}
	if _, err := Parse("select from from"); err == nil {
		t.Fatal("a syntax error passes")
	}
}

func TestCache(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the grammar twice, which takes seconds")
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	dir, _ := privateCache()
	parse := func() (largest string, stored os.FileInfo) {
		t.Helper()
		if out, err := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestParse$").CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		files, err := filepath.Glob(filepath.Join(dir, "*", "*"))
		must(t, err)
		for _, file := range files {
			if info, err := os.Stat(file); err == nil && (stored == nil || info.Size() > stored.Size()) {
				largest, stored = file, info
			}
		}
		return largest, stored
	}
	file, first := parse()
	if _, second := parse(); first == nil || !os.SameFile(first, second) {
		t.Fatal("the grammar was not kept")
	}
	must(t, os.Truncate(file, first.Size()/2))
	if _, left := parse(); left != nil {
		t.Fatal("the damaged grammar was kept")
	}
	must(t, os.Chmod(filepath.Dir(dir), 0o777))
	if _, ok := privateCache(); ok {
		t.Fatal("a folder that anyone can write to is used")
	}
}
