package e2e

import (
	"context"
	"slices"
	"strings"

	"instep/internal/testdb"
)

func init() {
	for name, start := range mysqlServers {
		origins[name] = func(r *route) (origin, error) { return newMySQLSource(r, start) }
	}
}

type mysqlStarter func(ctx context.Context, options ...string) (*testdb.MySQL, error)

var mysqlServers = map[string]mysqlStarter{
	"mysql": func(ctx context.Context, options ...string) (*testdb.MySQL, error) {
		return testdb.StartMySQL(ctx, slices.Concat(testdb.WithGTIDs, options)...)
	},
	"mysql-no-gtid": testdb.StartMySQL,
	"mariadb":       testdb.StartMariaDB,
}

// sourceOptions put the server in a zone that no copy is in.
var sourceOptions = slices.Concat(testdb.Hasty, testdb.Logged, []string{"--default-time-zone=+05:45", "--max-connections=500"})

// mysqlSource has a database ROUTE_expected for the views that stand for tables.
type mysqlSource struct{ *route }

func newMySQLSource(r *route, start mysqlStarter) (_ origin, err error) {
	r.mysql, err = serverFor(r, r.from, r.ownSource, func(ctx context.Context) (*testdb.MySQL, error) {
		return start(ctx, slices.Concat(sourceOptions, r.settings)...)
	})
	if err != nil {
		return nil, err
	}
	if _, err := r.mysql.DB.ExecContext(r.ctx, "CREATE DATABASE "+r.name+"; CREATE DATABASE "+r.name+"_expected"); err != nil {
		return nil, err
	}
	s := mysqlSource{r}
	return s, s.connect()
}

func (s mysqlSource) connect() error {
	db, err := s.mysql.Open(s.name)
	if err == nil {
		db.SetMaxIdleConns(0) // what one line of a test sets must not reach the next
		s.db, s.cleanup = db, append(s.cleanup, func() { _ = db.Close() })
	}
	return err
}

func (s mysqlSource) url() string { return s.mysql.URL(s.name) }

func (s mysqlSource) spell(text string) string {
	return strings.NewReplacer("public.", s.name+".", "expected.", s.name+"_expected.").Replace(text)
}

// mysqlKinds are the kinds of the types that copies do not print as MySQL does.
var mysqlKinds = map[string]string{
	"decimal": "numeric", "float": "float4", "double": "float8", "datetime": "timestamp", "timestamp": "timestamptz",
	"binary": "bytea", "varbinary": "bytea", "tinyblob": "bytea", "blob": "bytea", "mediumblob": "bytea", "longblob": "bytea",
	"geometry": "bytea", "point": "bytea", "polygon": "bytea",
}

// tables leaves out one whose view in "expected" has the one column not_copied.
func (s mysqlSource) tables() ([]sourceTable, error) {
	columns, err := queryTexts(s.ctx, s.db, `SELECT table_schema, table_name, column_name, data_type, is_nullable, column_key
		FROM information_schema.columns WHERE table_schema = '`+s.name+`' AND table_name IN
		(SELECT table_name FROM information_schema.tables WHERE table_schema = '`+s.name+`' AND table_type <> 'VIEW') ORDER BY BINARY table_name, ordinal_position`)
	if err != nil {
		return nil, err
	}
	shown, err := queryTexts(s.ctx, s.db, "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = '"+s.name+"_expected'")
	var rows [][]string
	for _, c := range columns {
		database := c[0]
		kind := c[3]
		text := map[bool]string{false: "false", true: "true"}
		if slices.ContainsFunc(shown, func(v []string) bool { return v[0] == c[1] }) {
			database += "_expected"
			if !slices.ContainsFunc(shown, func(v []string) bool { return slices.Equal(v, c[1:3]) }) {
				continue
			}
		}
		notNull := c[4] == "NO" && (c[5] == "PRI" || !slices.Contains([]string{"date", "datetime", "timestamp"}, kind)) // a zero date is copied as NULL
		if mysqlKinds[kind] != "" {
			kind = mysqlKinds[kind]
		}
		rows = append(rows, []string{"public", c[1], database + "." + mysqlQuoted(c[1]), c[2], kind, text[notNull], "false", text[c[5] == "PRI"]})
	}
	return tablesFrom(rows), err
}

func (s mysqlSource) rows(t sourceTable) ([][]string, error) {
	conn, err := s.db.Conn(s.ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(s.ctx, "SET time_zone = '+00:00', sql_mode = ''"); err != nil {
		return nil, err
	}
	return queryTexts(s.ctx, conn, "SELECT "+t.selectList(sourceColumn.inMySQL)+" FROM "+t.relation)
}

func mysqlQuoted(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (c sourceColumn) inMySQL() string {
	name := mysqlQuoted(c.name)
	switch c.kind {
	case "float4", "float8":
		return name + " * 1e0" // by itself it has only six digits, or those that it was declared with
	case "date":
		return "NULLIF(CAST(" + name + " AS CHAR), '0000-00-00')"
	case "timestamp", "timestamptz":
		return "NULLIF(DATE_FORMAT(" + name + ", '%Y-%m-%d %H:%i:%s.%f'), '0000-00-00 00:00:00.000000')"
	case "bytea":
		return "HEX(" + name + ")"
	case "bit", "year":
		return "CAST(" + name + " + 0 AS CHAR)"
	}
	return "CAST(" + name + " AS CHAR)"
}
