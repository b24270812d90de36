package backup

import (
	"context"
	"slices"
	"strings"

	"instep/internal/clickhouse"
)

// partitions returns the value of each partition of a table that has a part which meets a condition, by its id.
func (h *host) partitions(ctx context.Context, table clickhouse.Name, condition string) (map[string]string, error) {
	rows, err := h.Strings(ctx, "SELECT DISTINCT partition_id, partition FROM system.parts WHERE NOT startsWith(name, 'patch-') AND "+table.Where()+" AND "+condition)
	values := map[string]string{}
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	return values, err
}

// isAmong reports whether a user's list has a partition, by its id or its value.
func isAmong(wanted []string, id, value string) bool {
	return slices.ContainsFunc(wanted, func(text string) bool { return namesPartition(text, id, value) })
}

func namesPartition(text, id, value string) bool {
	return text == id || value != "" && strings.Trim(text, "'") == strings.Trim(value, "'")
}
