package host

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/sink"
	"instep/internal/clickhouse/syntax"
)

// ownTables are the engines of databases whose tables are ClickHouse's own.
var ownTables = []string{"Atomic", "Ordinary", "Replicated", "Lazy", "Memory"}

// rowless are the engines, or the beginnings of their names, whose tables keep no rows on this server.
var rowless = strings.Fields(`
	View LiveView MaterializedView Dictionary Null Merge Distributed Buffer Alias Loop Remote GenerateRandom Fuzz Executable
	MySQL PostgreSQL MongoDB Redis ODBC JDBC SQLite ExternalDistributed YTsaurus ArrowFlight Hive URL S3 GCS OSS COSN Azure HDFS
	Iceberg DeltaLake Hudi Paimon MaterializedPostgreSQL Kafka RabbitMQ NATS FileLog
`)

// Databases returns the address's database, or all the users'.
func (h *Host) Databases(ctx context.Context) ([]manifest.Database, error) {
	where := "name NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA') AND engine != 'Overlay' " +
		"AND NOT match(name, '^instep_(backup|restore|rehearsal)_')"
	if h.DB.Address.Named {
		where = "name = " + clickhouse.Literal(h.DB.Address.Database)
	}
	rows, err := h.DB.Strings(ctx, "SELECT name, engine, comment FROM system.databases WHERE "+where+" ORDER BY name")
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("%s has no database %s", h.DB.Address, h.DB.Address.Database)
	}
	databases := make([]manifest.Database, len(rows))
	for i, row := range rows {
		d := manifest.Database{Name: row[0], Engine: row[1], Comment: row[2]}
		if !slices.Contains(ownTables, d.Engine) {
			shown, err := h.DB.Strings(ctx, "SHOW CREATE DATABASE "+clickhouse.Ident(d.Name))
			if err != nil {
				return nil, err
			}
			d.Definition = escapeBytes(syntax.HideSecrets(shown[0][0]))
		}
		databases[i] = d
	}
	return databases, nil
}

// Within is the condition for the tables of some databases, but for those whose tables are another system's.
func Within(databases []manifest.Database) string {
	var names []string
	for _, d := range databases {
		if d.Definition == "" {
			names = append(names, clickhouse.Literal(d.Name))
		}
	}
	return "has([" + strings.Join(names, ", ") + "]::Array(String), database)"
}

// Detached gives the names and UUIDs of detached tables. An old server cannot list them.
func (h *Host) Detached(ctx context.Context, where string) (objects []*manifest.Object, err error) {
	rows, err := h.DB.Strings(ctx, "SELECT database, table, toString(uuid) FROM system.detached_tables WHERE "+where+
		" ORDER BY database, table")
	if clickhouse.Code(err) == proto.ErrUnknownTable {
		return nil, nil
	}
	for _, row := range rows {
		objects = append(objects, &manifest.Object{Database: row[0], Name: row[1], UUID: row[2]})
	}
	return objects, err
}

// InnerPrefix and a view's UUID make the name of its inner table.
const InnerPrefix = ".inner_id."

// hiddenPrefixes begin the names of inner tables, and of the server's temporary ones.
var hiddenPrefixes = []string{InnerPrefix, ".inner.", ".tmp.inner", "_tmp_replace_"}

// Objects lists what some databases hold. An inner table is given only as its view's.
func (h *Host) Objects(ctx context.Context, databases []manifest.Database) ([]*manifest.Object, error) {
	all, err := h.ObjectsWhere(ctx, Within(databases))
	if err != nil {
		return nil, err
	}
	byName := map[clickhouse.Name]*manifest.Object{}
	for _, o := range all {
		byName[o.FullName()] = o
	}
	for _, o := range all {
		if o.Engine != "MaterializedView" {
			continue
		}
		for _, inner := range []string{InnerPrefix + o.UUID, ".inner." + o.Name} {
			if found := byName[clickhouse.Name{Database: o.Database, Table: inner}]; found != nil {
				o.Inner = found
			}
		}
	}
	return slices.DeleteFunc(all, func(o *manifest.Object) bool { return hasAnyPrefix(o.Name, hiddenPrefixes) }), nil
}

// ObjectsWhere lists the rows of system.tables that meet a condition. Their definitions have no secrets.
func (h *Host) ObjectsWhere(ctx context.Context, where string) ([]*manifest.Object, error) {
	rows, err := h.DB.Strings(ctx, "SELECT database, name, engine, create_table_query, toString(uuid), comment, "+
		"toString(engine = 'TableProxy' OR endsWith(engine, 'MergeTree') AND parts IS NULL) "+
		"FROM system.tables WHERE NOT is_temporary AND "+where+" ORDER BY database, name")
	objects := make([]*manifest.Object, len(rows))
	for i, row := range rows {
		o := &manifest.Object{
			Database:   row[0],
			Name:       row[1],
			Engine:     row[2],
			Definition: escapeBytes(syntax.HideSecrets(row[3])),
			Replicated: strings.HasPrefix(row[2], "Replicated"),
			OfCopy:     sink.Made(row[1], row[5]),
			UUID:       row[4],
			Lazy:       row[6] == "1",
		}
		if !o.HasParts() && !hasAnyPrefix(o.Engine, rowless) {
			o.Unsaved = "the engine " + o.Engine + " has no partitions" // until an intermediate table takes its rows
		}
		objects[i] = o
	}
	return objects, err
}

func hasAnyPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// LazyError refuses a table that is manifest.Object.Lazy.
func LazyError(name clickhouse.Name) error {
	return fmt.Errorf("the server hides the parts and the mutations of %s, since its database has lazy_load_tables\n"+
		"  run DETACH TABLE and ATTACH TABLE on it, which load it fully, or %s", name, manifest.LeaveOut(name))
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
