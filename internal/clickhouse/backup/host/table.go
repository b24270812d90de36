package host

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/manifest"
)

// Mutations returns all of a table's mutations, finished or not, and why one has last failed.
func (h *Host) Mutations(ctx context.Context, table clickhouse.Name) (mutations []manifest.Mutation, failure string, err error) {
	// With one thread, the commands of each come in order.
	rows, err := h.DB.Strings(ctx, "SELECT toString(b.number), b.partition_id, command, "+clickhouse.MutationFailure+
		" FROM system.mutations ARRAY JOIN block_numbers AS b WHERE "+table.Where()+" SETTINGS max_threads = 1")
	if err != nil {
		return nil, "", err
	}
	type key struct{ number, partition string }
	places := map[key]int{}
	for _, row := range rows {
		at, known := places[key{row[0], row[1]}]
		if !known {
			at = len(mutations)
			places[key{row[0], row[1]}] = at
			number, _ := strconv.ParseInt(row[0], 10, 64) // it is an Int64
			mutations = append(mutations, manifest.Mutation{Number: number, Partition: row[1]})
		}
		mutations[at].Commands = append(mutations[at].Commands, escapeBytes(row[2]))
		failure = cmp.Or(failure, row[3])
	}
	return mutations, failure, nil
}

// Patch is an active part that holds a lightweight update.
type Patch struct{ Name, Disk, Path string }

// Patches lists a table's. It fails if any part of the table is on a disk that is not plain.
func (h *Host) Patches(ctx context.Context, table clickhouse.Name) (patches []Patch, err error) {
	plain := []string{"''"}
	for name, d := range h.Files.Disks {
		if d.Plain {
			plain = append(plain, clickhouse.Literal(name))
		}
	}
	rows, err := h.DB.Strings(ctx, "SELECT name, disk_name, path FROM system.parts WHERE active AND "+table.Where()+
		" AND (startsWith(name, 'patch-') OR disk_name NOT IN ("+strings.Join(plain, ", ")+")) ORDER BY name")
	for _, row := range rows {
		if !h.Files.Disks[row[1]].Plain {
			return nil, fmt.Errorf("its part %s is on the disk %s, which is remote or encrypted\n  %s",
				row[0], row[1], manifest.LeaveOut(table))
		}
		patches = append(patches, Patch{row[0], row[1], row[2]})
	}
	return patches, err
}

// Partitions returns the value of each partition of a table that has a part which meets a condition, by its id.
func (h *Host) Partitions(ctx context.Context, table clickhouse.Name, condition string) (map[string]string, error) {
	rows, err := h.DB.Strings(ctx, "SELECT DISTINCT partition_id, partition FROM system.parts WHERE NOT startsWith(name, 'patch-') AND "+
		table.Where()+" AND "+condition)
	values := map[string]string{}
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	return values, err
}

// ColumnTypes returns the type of each of a table's columns.
func (h *Host) ColumnTypes(ctx context.Context, table clickhouse.Name) (map[string]string, error) {
	rows, err := h.DB.Strings(ctx, "SELECT name, type FROM system.columns WHERE "+table.Where())
	types := map[string]string{}
	for _, row := range rows {
		types[row[0]] = row[1]
	}
	return types, err
}

// StoredColumns lists, quoted, the columns whose values a table keeps.
func (h *Host) StoredColumns(ctx context.Context, table clickhouse.Name) (string, error) {
	rows, err := h.DB.Strings(ctx, "SELECT name FROM system.columns WHERE default_kind NOT IN ('ALIAS', 'EPHEMERAL') AND "+
		table.Where()+" ORDER BY position")
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = clickhouse.Ident(row[0])
	}
	return strings.Join(names, ", "), err
}

// InOrder ends an INSERT ... SELECT to or from an intermediate table. It keeps the order of the rows,
// which a Log table's readers see.
const InOrder = " SETTINGS max_threads = 1, max_insert_threads = 1, max_rows_to_read = 0, max_bytes_to_read = 0, " +
	"limit = 0, offset = 0, insert_allow_materialized_columns = 1, engine_file_empty_if_not_exists = 1"
