package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzPipeline checks that a file means the same with a byte order mark and CRLF.
func FuzzPipeline(f *testing.F) {
	f.Add("name: shop\nsource: postgres://u@h/d\ntables: [a, \"!b\"]\ncopies:\n  a: &a\n    url: file:///l\n    retention: 7d\n  b:\n    url: clickhouse://h/d\n    partition_by: {a.b: c}\n")
	path := filepath.Join(f.TempDir(), "p.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		accepts := func(text string) bool {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			_, err := reader.Read(path)
			return err == nil
		}
		if accepts(text) && !strings.ContainsAny(text, "\r\ufeff") && !accepts("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")) {
			t.Fatal("it is refused as Windows saves it")
		}
	})
}
