package backup

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
	"instep/internal/clickhouse/syntax"
)

// ownTables are the engines of databases whose tables are ClickHouse's own.
var ownTables = []string{"Atomic", "Ordinary", "Replicated", "Lazy", "Memory"}

// rowless are the engines, or the beginnings of their names, whose tables keep no rows on this server.
var rowless = strings.Fields(`View LiveView MaterializedView Dictionary Null Merge Distributed Buffer Alias Loop Remote GenerateRandom Fuzz Executable
	MySQL PostgreSQL MongoDB Redis ODBC JDBC SQLite ExternalDistributed YTsaurus ArrowFlight Hive URL S3 GCS OSS COSN Azure HDFS Iceberg DeltaLake Hudi Paimon
	MaterializedPostgreSQL Kafka RabbitMQ NATS FileLog`)

// databases returns the address's database, or all the users'.
func (h *host) databases(ctx context.Context) ([]database, error) {
	where := "name NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA') AND engine != 'Overlay' AND NOT match(name, '^instep_(backup|restore|rehearsal)_')"
	if h.Named {
		where = "name = " + clickhouse.Literal(h.Database)
	}
	rows, err := h.Strings(ctx, "SELECT name, engine, comment FROM system.databases WHERE "+where+" ORDER BY name")
	if err == nil && len(rows) == 0 {
		err = fmt.Errorf("%s has no database %s", h.Address, h.Database)
	}
	databases := make([]database, len(rows))
	for i, row := range rows {
		d := database{Name: row[0], Engine: row[1], Comment: row[2]}
		if !slices.Contains(ownTables, d.Engine) {
			shown, err := h.Strings(ctx, "SHOW CREATE DATABASE "+clickhouse.Ident(d.Name))
			if err != nil {
				return nil, err
			}
			d.Definition = escapeBytes(syntax.HideSecrets(shown[0][0]))
		}
		databases[i] = d
	}
	return databases, err
}

// checkSeesAll reports whether the server lists every table to this account. It refuses a backup that is to have them all.
func (h *host) checkSeesAll(ctx context.Context, wantsAll bool) (bool, error) {
	scope := "*.*"
	if h.Named {
		scope = clickhouse.Ident(h.Database) + ".*"
	}
	findings, err := h.CheckGrants(ctx, "SHOW TABLES ON "+scope)
	if err != nil {
		return false, err
	}
	grant := findings[len(findings)-1]
	if grant.Problem != "" && wantsAll {
		return false, fmt.Errorf("the account may not see every table of %s, so the backup could lack some\n  %s; or name those to save with --tables", scope, grant.Advice)
	}
	return grant.Problem == "", nil
}

// within is the condition for the tables of some databases.
func within(databases []database) string {
	var names []string
	for _, d := range databases {
		if d.Definition == "" {
			names = append(names, clickhouse.Literal(d.Name))
		}
	}
	return "has([" + strings.Join(names, ", ") + "]::Array(String), database)"
}

// detached gives the names and UUIDs of detached tables. An old server cannot list them.
func (h *host) detached(ctx context.Context, where string) (objects []*object, err error) {
	rows, err := h.Strings(ctx, "SELECT database, table, toString(uuid) FROM system.detached_tables WHERE "+where+" ORDER BY database, table")
	if clickhouse.Code(err) == proto.ErrUnknownTable {
		return nil, nil
	}
	for _, row := range rows {
		objects = append(objects, &object{Database: row[0], Name: row[1], uuid: row[2]})
	}
	return objects, err
}

// objects lists what some databases hold. An inner table is given only as its view's.
func (h *host) objects(ctx context.Context, databases []database) ([]*object, error) {
	all, err := h.readObjects(ctx, within(databases))
	byName := map[clickhouse.Name]*object{}
	for _, o := range all {
		byName[o.name()] = o
	}
	for _, o := range all {
		if o.Engine == "MaterializedView" {
			for _, inner := range []string{innerPrefix + o.uuid, ".inner." + o.Name} {
				if found := byName[clickhouse.Name{Database: o.Database, Table: inner}]; found != nil {
					o.Inner = found
				}
			}
		}
	}
	return slices.DeleteFunc(all, func(o *object) bool {
		return strings.HasPrefix(o.Name, innerPrefix) || strings.HasPrefix(o.Name, ".inner.") || strings.HasPrefix(o.Name, ".tmp.inner") || strings.HasPrefix(o.Name, "_tmp_replace_")
	}), err
}

// innerPrefix and a view's UUID make the name of its inner table.
const innerPrefix = ".inner_id."

func (h *host) readObjects(ctx context.Context, where string) ([]*object, error) {
	rows, err := h.Strings(ctx, "SELECT database, name, engine, create_table_query, toString(uuid), comment, "+
		"toString(engine = 'TableProxy' OR endsWith(engine, 'MergeTree') AND parts IS NULL) FROM system.tables WHERE NOT is_temporary AND "+where+" ORDER BY database, name")
	objects := make([]*object, len(rows))
	for i, row := range rows {
		o := &object{Database: row[0], Name: row[1], Engine: row[2], Definition: escapeBytes(syntax.HideSecrets(row[3])), uuid: row[4], lazy: row[6] == "1", OfCopy: sink.Made(row[1], row[5])}
		o.Replicated = strings.HasPrefix(o.Engine, "Replicated")
		if !o.hasParts() && !slices.ContainsFunc(rowless, func(engine string) bool { return strings.HasPrefix(o.Engine, engine) }) {
			o.Unsaved = "the engine " + o.Engine + " has no partitions" // until its rows are carried
		}
		objects[i] = o
	}
	return objects, err
}

func lazyError(name clickhouse.Name) error {
	return fmt.Errorf("the server hides the parts and the mutations of %s, since its database has lazy_load_tables\n"+
		"  run DETACH TABLE and ATTACH TABLE on it, which load it fully, or %s", name, leaveOut(name))
}

// sameAs reports whether two readings are of one object, with one definition.
func (o *object) sameAs(other *object) bool {
	if o == nil || other == nil {
		return o == other
	}
	return o.uuid == other.uuid && o.Definition == other.Definition && o.Inner.sameAs(other.Inner)
}

// escapeBytes makes SQL fit for JSON. The server prints any byte as it is, but only within quotes.
func escapeBytes(sql string) string {
	var text strings.Builder
	for len(sql) > 0 {
		r, size := utf8.DecodeRuneInString(sql)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&text, `\x%02X`, sql[0])
		} else {
			text.WriteString(sql[:size])
		}
		sql = sql[size:]
	}
	return text.String()
}

// reading is all that FREEZE does not give of a table.
type reading struct {
	table     *object // nil if it has gone
	mutations []mutation
	patches   []patch
	// failure is why a mutation has last failed. It does not count as a change.
	failure string
}

type patch struct{ name, disk, path string }

func (r reading) sameAs(other reading) bool {
	return r.table.sameAs(other.table) && slices.Equal(r.patches, other.patches) && slices.EqualFunc(r.mutations, other.mutations, func(a, b mutation) bool {
		return a.Number == b.Number && a.Partition == b.Partition && slices.Equal(a.Commands, b.Commands)
	})
}

func (h *host) read(ctx context.Context, table clickhouse.Name) (r reading, err error) {
	found, err := h.readObjects(ctx, table.WhereTable())
	if err != nil || len(found) == 0 {
		return r, err
	}
	r.table = found[0]
	// Those that are done count too, since one can finish after the freeze. The commands of each come in order.
	rows, err := h.Strings(ctx, "SELECT toString(b.number), b.partition_id, command, "+clickhouse.MutationFailure+" FROM system.mutations "+
		"ARRAY JOIN block_numbers AS b WHERE "+table.Where()+" SETTINGS max_threads = 1")
	if err != nil {
		return r, err
	}
	type key struct{ number, partition string }
	places := map[key]int{}
	for _, row := range rows {
		at, known := places[key{row[0], row[1]}]
		if !known {
			number, _ := strconv.ParseInt(row[0], 10, 64) // it is an Int64
			at, r.mutations = len(r.mutations), append(r.mutations, mutation{Number: number, Partition: row[1]})
			places[key{row[0], row[1]}] = at
		}
		r.mutations[at].Commands = append(r.mutations[at].Commands, escapeBytes(row[2]))
		if r.failure == "" {
			r.failure = row[3]
		}
	}
	rows, err = h.Strings(ctx, "SELECT name, disk_name, path FROM system.parts WHERE active AND "+table.Where()+
		" AND (startsWith(name, 'patch-') OR disk_name NOT IN ("+h.plainDisks()+")) ORDER BY name")
	for _, row := range rows {
		if !h.disks[row[1]].plain {
			return r, fmt.Errorf("its part %s is on the disk %s, which is remote or encrypted\n  %s", row[0], row[1], leaveOut(table))
		}
		r.patches = append(r.patches, patch{row[0], row[1], row[2]})
	}
	return r, err
}

func (h *host) plainDisks() string {
	names := []string{"''"}
	for name, d := range h.disks {
		if d.plain {
			names = append(names, clickhouse.Literal(name))
		}
	}
	return strings.Join(names, ", ")
}
