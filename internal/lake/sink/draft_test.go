package sink_test

import (
	"slices"
	"testing"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// A cascade reads a generation that is still being loaded.
func TestScanDuringALoad(t *testing.T) {
	for keyed, want := range map[bool][]string{true: {"c", "c", "cd", "cd"}, false: {"ac", "ac", "abcd", "abcd"}} {
		f, g := newFeeder(t), generation("1_1", "1", "t", "v")
		if !keyed {
			g.Table.Key = nil
		}
		var got []string
		scan := func() {
			var letters []byte
			f.must(f.Scan(t.Context(), g, nil, func(row []schema.Value, _ uint64) error {
				letters = append(letters, row[0]...)
				return nil
			}))
			slices.Sort(letters)
			got = append(got, string(letters))
		}

		f.must(f.Create(t.Context(), g))
		f.write(g, change.Delete, "ab")
		f.write(g, change.Load, "aac")
		scan()
		f.commit(contract.TableAtCommit{ID: "1", Live: g})
		f.restart()
		scan()
		f.write(g, change.Load, "bbd")
		scan()
		f.commit(current(g))
		scan()
		if !slices.Equal(got, want) {
			t.Errorf("keyed %v: the scans gave %q, want %q", keyed, got, want)
		}
	}
}
