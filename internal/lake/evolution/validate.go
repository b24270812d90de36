package evolution

import (
	"fmt"
	"slices"

	"instep/internal/schema"
)

// Validate refuses a stored version that no instep has written. Its sizes decide how memory is laid out.
func (s *Schema) Validate() error {
	fields := map[int]bool{}
	names := map[string]bool{}
	for _, c := range s.Columns {
		repeated := fields[c.Field] || c.Type.Array && fields[c.Field+1] || names[c.Name]
		fields[c.Field] = true
		names[c.Name] = true
		if c.Type.Array {
			fields[c.Field+1] = true // its elements'
		}
		if repeated || c.Field < 1 || !validType(c.Type) {
			return fmt.Errorf("version %d of its schema cannot describe the column %s", s.Version, c.Name)
		}
	}
	for _, id := range s.Key {
		if _, found := s.column(id); !found {
			return fmt.Errorf("version %d of its schema lacks a column of its key", s.Version)
		}
	}
	return nil
}

func validType(t schema.Type) bool {
	switch t.Kind {
	case schema.Int, schema.Uint:
		return slices.Contains([]int{8, 16, 32, 64}, t.Size)
	case schema.Float:
		return t.Size == 32 || t.Size == 64
	case schema.Decimal:
		return t.Size >= 1 && t.Size <= schema.MaxDecimalDigits && t.Scale >= 0 && t.Scale <= schema.MaxDecimalDigits
	case schema.Timestamp, schema.Instant:
		return t.Size >= 0 && t.Size <= 6
	}
	return slices.Contains([]schema.Kind{schema.Bool, schema.Number, schema.Date, schema.UUID, schema.Bytes, schema.Text, schema.Printed}, t.Kind)
}
