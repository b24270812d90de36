package plan

import (
	"cmp"
	_ "embed"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/schema"
)

//go:embed sql/unique_keys.sql
var uniqueKeysSQL string

// uniqueKey is a row of unique_keys.sql.
type uniqueKey struct {
	Columns []int16
	// Schemas have the operators that compare it, if pg_catalog does not.
	Schemas []string
}

// KeyColumn is a column of the key by which a row of the table is found in its shadow.
type KeyColumn struct {
	Name    string `json:"name"` // quoted
	Type    string `json:"type"`
	NewType string `json:"new_type"`
	// NewName is its name in the shadow, and Value that in the Rebuild's rows. Both are missing before format 3.
	NewName string `json:"new_name,omitempty"`
	Value   string `json:"value,omitempty"`
}

// InShadow is its quoted name in the shadow.
func (k KeyColumn) InShadow() string { return cmp.Or(k.NewName, k.Name) }

// InRows is its name in the Rebuild's rows.
func (k KeyColumn) InRows() string { return cmp.Or(k.Value, k.Name) }

// keptKey returns a key of the live table, or nil if the transaction does not keep its values. Ordered
// says that they also sort as before.
func keptKey(h *history, final catalog.Definition, numbers []int16) (key []KeyColumn, ordered bool) {
	ordered = true
	for n, number := range numbers {
		was, _ := h.start.Column(number)
		now, kept := final.Column(number)
		isKept := h.fates[number] == intact || h.fates[number] == cast
		if !kept || !isKept || slices.Contains(numbers[:n], number) { // an index may list a column twice
			return nil, false
		}
		from, to := was.Logical(), now.Logical()
		key = append(key, KeyColumn{
			Name: postgres.Ident(was.Name), Type: was.Type,
			NewName: postgres.Ident(now.Name), NewType: now.Type, Value: outputName(number),
		})
		ordered = ordered && (from.Kind == schema.Int && to.Kind == schema.Int || from.Kind == schema.UUID && to == from)
	}
	return key, ordered
}
