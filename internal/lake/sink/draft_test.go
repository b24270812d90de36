package sink_test

import (
	"slices"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// A cascade reads a generation that is still being loaded.
func TestScanDuringALoad(t *testing.T) {
	for keyed, want := range map[bool][]string{true: {"c", "c", "cd", "cd"}, false: {"ac", "ac", "abcd", "abcd"}} {
		ctx, lake := t.Context(), folder(t.TempDir())
		table := &schema.Table{ID: "1", Name: schema.Name{Schema: "s", Table: "t"}, Columns: []schema.Column{{ID: 1, Name: "v", Type: schema.Type{Kind: schema.Text}}}}
		if keyed {
			table.Key = []schema.ColumnID{1}
		}
		g := &replicate.Generation{ID: "1_1", Table: table}
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		var s replicate.Sink
		restart := func() (err error) {
			s, err = lake.Open(ctx)
			must(err)
			t.Cleanup(s.Close)
			_, _, err = s.Claim(ctx)
			return err
		}
		write := func(op change.Op, letters string) {
			b := change.NewBatch(table)
			for _, letter := range []byte(letters) {
				b.Add(op, change.Version{}, time.Time{}, []schema.Value{{letter}})
			}
			must(s.Write(ctx, g, b))
		}
		commit := func(current bool) {
			_, err := s.Prepare(ctx, change.Position{}, []replicate.Standing{{ID: table.ID, Live: g, Current: current}})
			must(err)
			must(s.Commit(ctx, nil))
		}
		var got []string
		scan := func() {
			var letters []byte
			must(s.Scan(ctx, g, nil, func(row []schema.Value, _ uint64) error {
				letters = append(letters, row[0]...)
				return nil
			}))
			slices.Sort(letters)
			got = append(got, string(letters))
		}

		must(restart())
		must(s.Create(ctx, g))
		write(change.Delete, "ab")
		write(change.Load, "aac")
		scan()
		commit(false)
		must(restart())
		scan()
		write(change.Load, "bbd")
		scan()
		commit(true)
		scan()
		if !slices.Equal(got, want) {
			t.Errorf("keyed %v: the scans gave %q, want %q", keyed, got, want)
		}
	}
}
