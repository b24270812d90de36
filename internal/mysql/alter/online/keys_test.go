package online

import (
	"slices"
	"testing"

	"instep/internal/migrate/rebuild"
)

// A checkpoint holds these keys, so their text is a stored format.
func TestGroupKeys(t *testing.T) {
	for _, c := range []struct {
		table      int
		own, group rebuild.Key
	}{{0, "7", "7"}, {0, "", ""}, {1, "7,x61", "#1#7,x61"}, {12, "", "#12#"}} {
		if got := groupKey(c.table, c.own); got != c.group {
			t.Errorf("key %q of table %d is %q, want %q", c.own, c.table, got, c.group)
		}
		if table, own := splitKey(c.group); table != c.table || own != c.own {
			t.Errorf("%q splits into key %q of table %d", c.group, own, table)
		}
	}
}

func TestSplitRange(t *testing.T) {
	part := func(table int, after, through rebuild.Key) tableRange {
		return tableRange{table: table, keys: rebuild.Range{After: after, Through: through}}
	}
	for r, want := range map[rebuild.Range][]tableRange{
		{}:                              {part(0, "", ""), part(1, "", ""), part(2, "", "")},
		{After: "3", Through: "9"}:      {part(0, "3", "9")},
		{After: "3", Through: "#1#"}:    {part(0, "3", "")},
		{After: "#1#", Through: "#1#5"}: {part(1, "", "5")},
		{After: "3", Through: "#2#5"}:   {part(0, "3", ""), part(1, "", ""), part(2, "", "5")},
		{After: "#1#5"}:                 {part(1, "5", ""), part(2, "", "")},
	} {
		if got := splitRange(r, 3); !slices.Equal(got, want) {
			t.Errorf("%+v splits into %+v, want %+v", r, got, want)
		}
	}
}
