package sink

import (
	"context"
	"fmt"
	"strings"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/schema"
)

// features are what differs between versions of the server.
type features struct {
	ranges map[schema.Kind]timeRange
	// finalSettings are those of exactFinal that the server has.
	finalSettings string
}

// exactFinal keeps a reader's filter from being applied before versions are compared, which would
// bring back an earlier row. A row can move between partitions, and a deletion is in none of its own.
var exactFinal = []string{
	"do_not_merge_across_partitions_select_final = 0", "defer_partition_pruning_after_final = 1",
	"optimize_move_to_prewhere_if_final = 0", "use_skip_indexes_if_final = 0",
}

func readFeatures(ctx context.Context, db *clickhouse.DB) (features, error) {
	year := func(y int) time.Time { return time.Date(y, 1, 1, 0, 0, 0, 0, time.UTC) }
	// One query has the names of the settings, and beside each how the server prints the year 9999.
	rows, err := db.Strings(ctx, fmt.Sprintf("SELECT toString(fromUnixTimestamp64Micro(toInt64(%d), 'UTC')), name "+
		"FROM system.settings WHERE name LIKE '%%final'", year(9999).UnixMicro()))
	if err != nil {
		return features{}, err
	}
	const day = 24 * 60 * 60
	stamps := timeRange{year(1900).UnixMicro(), year(2300).UnixMicro() - 1, "1900 to 2299"}
	var known []string
	for _, setting := range exactFinal {
		for _, row := range rows {
			if strings.HasPrefix(setting, row[1]+" ") {
				known = append(known, setting)
			}
		}
	}
	if len(rows) > 0 && strings.HasPrefix(rows[0][0], "9999") {
		stamps = timeRange{year(1).UnixMicro(), year(10000).UnixMicro() - 1, "1 to 9999"}
	}
	return features{finalSettings: strings.Join(known, ", "), ranges: map[schema.Kind]timeRange{
		schema.Date:      {year(1900).Unix() / day, year(2300).Unix()/day - 1, "1900 to 2299"},
		schema.Timestamp: stamps,
		schema.Instant:   stamps,
	}}, nil
}
