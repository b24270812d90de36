package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadExact(t *testing.T) {
	for name, saved := range map[string]string{
		"plain":  "é\nb",
		"BOM":    "\xef\xbb\xbfé\r\nb",
		"joined": "é\r\n\xef\xbb\xbfb",
		"UTF-16": "\xff\xfe\xe9\x00\r\x00\n\x00b\x00",
	} {
		if got, err := ReadExact("f", strings.NewReader(saved), 100); err != nil || Normalize(got) != "é\nb" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for saved, want := range map[string]string{
		"a\n\xe9":                    "f:2: this line is not UTF-8",
		"a\x00b\x00":                 "f:1: this line is not UTF-8",
		"-- a\rb\r":                  "f:1: lines end in a lone carriage return",
		strings.Repeat("a", 1<<20+1): "f is larger than the limit of 1 MB",
	} {
		text, err := ReadExact("f", strings.NewReader(saved), 1<<20)
		if err == nil {
			err = CheckUTF8("f", text)
		}
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func resolveIn(t *testing.T, connections string) (Target, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "connections.yaml")
	if err := os.WriteFile(path, []byte(connections), 0o600); err != nil {
		t.Fatal(err)
	}
	return Connections{File: path}.Resolve("db")
}

func TestConnections(t *testing.T) {
	for connections, want := range map[string]string{
		"db:\n  user: u\n  pass: p@ss/ w\n  host: h:3307\n  schema: s\n  params:\n    timeout: 5s\n":        "mysql://u:p%40ss%2F%20w@h:3307/s?timeout=5s",
		"\xef\xbb\xbf# note\r\ndb:\r\n  User: u\r\n\r\n  PASS: 0123\r\n  host: h\r\n":                       "mysql://u:0123@h/",
		"base: &b {user: u, pass: no, host: h, other: 1}\nx: &c {user: u, pass: no}\ndb: {<<: *c, host: h}": "mysql://u:no@h/",
	} {
		if got, err := resolveIn(t, connections); err != nil || got.Address != want {
			t.Errorf("%q: got %q, %v; want %s", connections, got.Address, err, want)
		}
	}
}

func TestBadConnectionsHidePasswords(t *testing.T) {
	for _, connections := range []string{
		"db:\n  pass: *s3cret", "db:\n  pass: [s3cret]", "db: s3cret", "s3cret", "db:\n  pass: s3cret\n  pass: s3cret", "db:\n\tpass: s3cret", "db:\n  pwd: s3cret",
	} {
		if _, err := resolveIn(t, connections); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v", connections, err)
		}
	}
}

func TestBadConnectionsNameTheLine(t *testing.T) {
	for connections, want := range map[string]string{
		"db:\n  user:\u00a0u\n  host: h\n": "yaml:2: this is not valid YAML: the line has a no-break space",
		"# note\n```\ndb:\n":               "yaml:2: this is not valid YAML",
	} {
		if _, err := resolveIn(t, connections); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", connections, err, want)
		}
	}
}

func TestConnectionsByURL(t *testing.T) {
	t.Setenv("PASSWORD", "p@ss/")
	for connections, want := range map[string]Target{
		"db:\n  url: postgres://u@h/d?sslmode=require":                  {"postgres", "postgres://u@h/d?sslmode=require"},
		"db:\n  URL: PostgreSQL://u:${PASSWORD}@h/d":                    {"postgres", "PostgreSQL://u:p%40ss%2F@h/d"},
		"db:\n  url: clickhouse://u@h:9000/d\n  pass: 'a b${PASSWORD}'": {"clickhouse", "clickhouse://u:a%20bp%40ss%2F@h:9000/d"},
		"db:\n  url: mysql://old:p@h/d\n  user: new":                    {"mysql", "mysql://new:p@h/d"},
		"db:\n  url: postgres:///d?host=/run\n  user: u":                {"postgres", "postgres://u@/d?host=/run"},
	} {
		if got, err := resolveIn(t, connections); err != nil || got != want {
			t.Errorf("%q: got %v, %v; want %v", connections, got, err, want)
		}
	}
	for connections, want := range map[string]string{
		"db:\n  url:\n  pass: s3cret":                        "line 2: url is empty",
		"db:\n  url: postgres://h/d?user=a\n  user: b":       "user is given both",
		"db:\n  url: mysql://h/d?password=s3cret\n  pass: b": "pass is given both",
		"db:\n  url: u:s3cret@(h)/d":                         "url must start with a scheme",
		"db:\n  url: postgres://u:s3cret@h\n  host: g":       "url goes with user and pass only",
		"db:\n  url: postgres://u:s3cret%zz@h\n  user: v":    "url cannot be read",
		"db:\n  url: postgres://u:s3cret@${NOT_SET}/shop":    "the variable NOT_SET is not set",
		"db: postgres://u:s3cret@h/d":                        "expected each of url",
	} {
		if _, err := resolveIn(t, connections); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %s", connections, err, want)
		}
	}
}
