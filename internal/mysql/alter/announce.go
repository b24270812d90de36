package alter

import (
	"slices"
	"strings"

	"instep/internal/mysql/shape"
)

// announcement tells the readers of the log what the swap means, so that they can keep their rows.
func (h *shadow) announcement() shape.Swap {
	d := h.After.Definition
	var items []string
	for _, item := range slices.Concat(d.Columns, d.Indexes) {
		items = append(items, item.SQL)
	}
	swap := shape.Swap{
		Definition: []byte("CREATE TABLE t (" + strings.Join(items, ", ") + ") " + d.Options),
		Sources:    h.Sources, Started: h.Started, TimeZone: h.Settings.TimeZone,
	}
	for i, c := range h.After.Columns {
		// The copy computes them afresh, in its own time zone.
		if c.Generated && (!slices.Contains(h.Before.Definition.Columns, d.Columns[i]) || h.zoneDependent() != "") {
			swap.Recomputed = true
		}
	}
	return swap
}
