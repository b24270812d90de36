package blob

import (
	"strings"
	"testing"
)

func TestFolderAddresses(t *testing.T) {
	const malformed = "a store is a folder, file:///folder or s3://bucket/prefix"
	for _, c := range []struct{ address, strict, loose string }{
		{"/a/b/", "/a/b", "/a/b"},
		{"a%20b?c", "/base/a%20b?c", "/base/a%20b?c"},
		{"FILE:///a%20b", "/a b", "/a b"},
		{"file://localhost/a", "/a", "/a"},
		{"file://a/b", malformed, "/base/a/b"},
		{"file:///a?b#c", malformed, "/a?b#c"},
		{"file:///100%", malformed, "the store's URL has a % that begins no escape; write it as %25"},
		{"ftp://user:s3cret@localhost/a", malformed, malformed},
		{"file://", "the store's folder is not named", "the store's folder is not named"},
	} {
		for loose, want := range map[bool]string{false: c.strict, true: c.loose} {
			address, err := Parse(c.address, ParseOptions{Noun: "store", Base: "/base", LooseFileURL: loose})
			got := strings.TrimPrefix(address.Store().URL(), "file://")
			if err != nil {
				got = err.Error()
			}
			if got != want {
				t.Errorf("with LooseFileURL=%t, %s gives %q, and not %q", loose, c.address, got, want)
			}
		}
	}
}
