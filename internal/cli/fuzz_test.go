package cli

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/config"
	"instep/internal/engine"
	"instep/internal/lake"
	"instep/internal/postgres"
)

// The fuzzers here connect to nothing. None may make instep panic or hang.

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// execute runs a command line with the real engines, and returns what it prints.
func execute(t testing.TB, args ...string) (string, error) {
	got := instep(t, engine.Builtin, args...)
	if got.status != exitDone {
		return got.stdout + got.stderr, errors.New(got.stderr)
	}
	return got.stdout + got.stderr, nil
}

// FuzzTargets also checks that a password is not shown, whatever stands around it.
func FuzzTargets(f *testing.F) {
	for _, seed := range [][2]string{
		{"mysql://u", "h:1/db?ssl-mode=required&timeout=1s"}, {"u", "(h)/db?tls=true"}, {"postgres://u", "h,g:2/db?sslmode=disable"},
		{"clickhouse://u", "h/db?secure=true&compress=lz4"}, {"s3://u", "b/p?endpoint=http://h"}, {"file://u", "/l"},
	} {
		f.Add(seed[0], seed[1])
	}
	connections := filepath.Join(f.TempDir(), "none.yaml")
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "Zq9Xw7Kv"
		for _, target := range []string{before + ":" + secret + "@" + after, "user=" + before + " password=" + secret + " " + after} {
			env := &command.Env{Registry: engine.Builtin, Connections: config.Connections{File: connections}}
			_, _, asTarget := env.Target(target)
			_, asStore := store.Open(target)
			_, asLake := lake.Locate(target, target, ".")
			var printed strings.Builder
			fmt.Fprintln(render.NewOutput(&printed, []string{target}), asTarget, asStore, asLake)
			if address, err := postgres.ParseAddress(target); err == nil && before == "u" {
				printed.WriteString(address.Name())
			}
			if strings.Contains(printed.String(), secret) && !strings.Contains(before+after, secret) {
				t.Fatalf("%q gives: %s", target, printed.String())
			}
		}
	})
}

func FuzzConfigFiles(f *testing.F) {
	f.Add("name: shop\nsource: mysql://u@h/d\ntables: [a, \"!b\"]\ncopies:\n  a: &a\n    url: file:///l\n    retention: 7d\n    catalog: postgres://h/c\n" +
		"  b:\n    url: clickhouse://h/d\n    partition_by: {a.b: c}\n  c:\n    url: postgres://h/d\n    exclude_columns: a.b.c\n")
	f.Add("name: shop\nsource: postgres://u@h/d\npublications: [p]\nsubscribers:\n  - postgres://g/d\n")
	f.Add("base: &b\n  user: u\n  pass: 'p'\nname:\n  <<: *b\n  host: h:1\n  schema: s\n  params: {tls: true}\n")
	f.Add("name:\n  url: postgres://u@h/d\n  pass: p\n")
	path := filepath.Join(f.TempDir(), "f.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		env := &command.Env{Registry: engine.Builtin, Connections: config.Connections{File: path}}
		_, _, asConnections := env.Target("name")
		_, _, asTarget := env.Target(path)
		p, asPipeline := env.Pipeline(path)
		if asPipeline == nil {
			_, asPipeline = p.Copies(nil, 1)
		}
		if asConnections == nil && asTarget == nil && asPipeline == nil {
			t.Fatal("a file passes for both kinds")
		}
	})
}

// jsonValue matches a number, a literal or a word that is a value, also in JSON within a JSON string.
var jsonValue = regexp.MustCompile(`[:\[,]\\?"?(-?[\w.]+|\[\]|\{\})\\?"?[,\]}]`)

// patched overwrites a file's bytes from some place on. In JSON it replaces one value, so that the rest can be read.
func patched(data []byte, place uint16, patch []byte) []byte {
	if len(data) == 0 {
		return patch
	}
	start := int(place) % len(data)
	end := min(start+len(patch), len(data))
	if values := jsonValue.FindAllSubmatchIndex(data, -1); len(values) > 0 && json.Valid(data) {
		value := values[int(place)%len(values)]
		start, end = value[2], value[3]
	}
	return slices.Concat(data[:start], patch, data[end:])
}

// fuzzFolder damages one file at a time, in a copy of a folder.
func fuzzFolder(f *testing.F, original string, test func(t *testing.T, dir, path string, data []byte)) {
	var names []string
	must(f, fs.WalkDir(os.DirFS(original), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	for i := range names {
		f.Add(uint8(i), uint16(37*i), []byte([]string{"0", "-1", "7", "null", "99999999999"}[i%5]))
	}
	f.Fuzz(func(t *testing.T, which uint8, place uint16, patch []byte) {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(original)))
		path := filepath.Join(dir, names[int(which)%len(names)])
		data, err := os.ReadFile(path)
		must(t, err)
		data = patched(data, place, patch)
		must(t, os.WriteFile(path, data, 0o600))
		test(t, dir, path, data)
	})
}

func FuzzBackupStore(f *testing.F) {
	fuzzFolder(f, "../clickhouse/backup/testdata/format1", func(t *testing.T, dir, path string, data []byte) {
		// With a right checksum, a document gets past the first check.
		var envelope struct{ Body json.RawMessage }
		var body bytes.Buffer
		if json.Unmarshal(data, &envelope) == nil && json.Compact(&body, envelope.Body) == nil {
			must(t, os.WriteFile(path, fmt.Appendf(nil, `{"format":1,"sha256":"%x","body":%s}`, sha256.Sum256(body.Bytes()), body.Bytes()), 0o600))
		}
		_, _ = execute(t, "backup", "list", dir)
		_, before := execute(t, "backup", "verify", dir)
		_, _ = execute(t, "backup", "prune", dir, "--keep", "1")
		if out, after := execute(t, "backup", "verify", dir); before == nil && after != nil {
			t.Fatalf("prune has damaged the last backup: %v\n%s", after, out)
		}
	})
}

const everyType = "id=bigint b=boolean s=smallint r=real d=double n=decimal(12,2) w=decimal(50,5) day=date at=timestamp tz=timestamptz u=uuid bin=binary t=text l=int[] ts=text[]"

const someRows = `{"id":1,"b":true,"s":-3,"r":1.5,"d":"NaN","n":10.25,"w":"1e20","day":"2026-01-02","at":"2026-01-02 03:04:05.5","tz":"2026-01-02T03:04:05Z"}
{"id":2,"u":"5e1c0a52-0000-4000-8000-000000000001","t":"é\n","l":[1,null],"ts":["a",""]}
`

// newLake makes the table app.t, and appends rows to it so many times.
func newLake(t testing.TB, appends int) string {
	dir := t.TempDir()
	args := []string{"lake", "evolve", dir, "app.t", "--expect", "0"}
	for column := range strings.FieldsSeq(everyType) {
		args = append(args, "--add", column)
	}
	_, err := execute(t, append(args, "--key", "id")...)
	must(t, err)
	for range appends {
		_, err := execute(t, "lake", "append", dir, "app.t", fileWith(t, []byte(someRows)))
		must(t, err)
	}
	return dir
}

func fileWith(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "rows")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// FuzzLakeAppend checks that what is accepted can be read, and can be appended again as it is printed.
func FuzzLakeAppend(f *testing.F) {
	f.Add([]byte(someRows))
	written, err := filepath.Glob(filepath.Join(newLake(f, 1), "*", "*", "data", "*.parquet"))
	must(f, err)
	parquet, err := os.ReadFile(written[0])
	must(f, err)
	f.Add(parquet)
	empty := newLake(f, 0)
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(empty)))
		var scans [2]string
		for i := range scans {
			_, err := execute(t, "lake", "append", dir, "app.t", fileWith(t, data))
			if err != nil && i == 0 {
				return
			}
			must(t, err)
			scans[i], err = execute(t, "lake", "scan", dir, "app.t")
			must(t, err)
			data = []byte(scans[i])
		}
		if scans[0] != scans[1] {
			t.Fatalf("the rows\n%sbecome\n%s", scans[0], scans[1])
		}
	})
}

func FuzzLakeFiles(f *testing.F) {
	fuzzFolder(f, newLake(f, 2), func(t *testing.T, dir, _ string, _ []byte) { useLake(t, dir) })
}

func useLake(t *testing.T, dir string) {
	_, _ = execute(t, "lake", "check", dir)
	for _, command := range []string{"scan", "history", "schemas"} {
		_, _ = execute(t, "lake", command, dir, "app.t")
	}
	_, _ = execute(t, "lake", "append", dir, "app.t", fileWith(t, []byte(someRows)))
	_, _ = execute(t, "lake", "compact", dir)
	_, _ = execute(t, "lake", "expire", dir, "--older-than", "0")
}

func TestDamagedLakeSchema(t *testing.T) {
	for intact, damaged := range map[string]string{`\"size\":64`: `\"size\":6400000`, `\"field\":2`: `\"field\":3`, `\"kind\":\"bool`: `\"kind\":\"boot`} {
		dir := newLake(t, 1)
		paths, err := filepath.Glob(filepath.Join(dir, "*", "*", "metadata", "*.json"))
		must(t, err)
		current := slices.Max(paths)
		text, err := os.ReadFile(current)
		must(t, err)
		must(t, os.WriteFile(current, bytes.Replace(text, []byte(intact), []byte(damaged), 1), 0o600))
		if _, err := execute(t, "lake", "append", dir, "app.t", fileWith(t, []byte(someRows))); err == nil || !strings.Contains(err.Error(), current+" is damaged") {
			t.Errorf("with %s: got %v", damaged, err)
		}
	}
}
