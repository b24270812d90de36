package evolution

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/lake/values"
)

func (c Column) String() string {
	if c.NotNull {
		return c.Name + " " + values.TypeName(c.Type) + " not null"
	}
	return c.Name + " " + values.TypeName(c.Type)
}

func (s *Schema) String() string {
	var parts []string
	for _, c := range s.Columns {
		parts = append(parts, c.String())
	}
	if len(s.Key) > 0 {
		parts = append(parts, "key ("+strings.Join(s.KeyNames(), ", ")+")")
	}
	return strings.Join(parts, ", ")
}

// Changes says in a line each how the version differs from another.
func (s *Schema) Changes(before *Schema) []string {
	changes := []string{}
	note := func(format string, args ...any) { changes = append(changes, fmt.Sprintf(format, args...)) }
	if s.Source != before.Source {
		note("another table of the source took the name")
	}
	var kept, keptBefore []int
	for _, old := range before.Columns {
		if _, ok := s.counterpart(before.Source, old.ID, old.Name); ok {
			keptBefore = append(keptBefore, old.Field)
		} else {
			note("drop %s", old.Name)
		}
	}
	for _, c := range s.Columns {
		old, ok := before.counterpart(s.Source, c.ID, c.Name)
		if !ok {
			note("add %s", c)
			continue
		}
		kept = append(kept, old.Field)
		if old.Name != c.Name {
			note("rename %s to %s", old.Name, c.Name)
		}
		if from, to := values.TypeName(old.Type), values.TypeName(c.Type); from != to {
			note("change %s from %s to %s", c.Name, from, to)
		}
		if c.NotNull && !old.NotNull {
			note("make %s not null", c.Name)
		} else if old.NotNull && !c.NotNull {
			note("make %s nullable", c.Name)
		}
	}
	if !slices.Equal(kept, keptBefore) {
		note("reorder the columns")
	}
	if !s.sameKey(before) {
		note("set the key to (%s)", strings.Join(s.KeyNames(), ", "))
	}
	return changes
}

// sameKey goes by names if another table has taken over, since the ids then mean nothing.
func (s *Schema) sameKey(other *Schema) bool {
	if s.Source == other.Source {
		return slices.Equal(s.Key, other.Key)
	}
	return slices.Equal(s.KeyNames(), other.KeyNames())
}
