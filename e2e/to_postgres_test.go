package e2e

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"instep/internal/testdb"
)

func init() { sinks["postgres"] = newPostgresCopies }

// postgresCopies has a database for each place, on a server that is no test's source.
type postgresCopies struct {
	*route
	server *testdb.Postgres
	places map[string]*sql.DB
}

func newPostgresCopies(r *route) (_ sink, err error) {
	version := "18"
	if r.from == "postgres15" || r.from == "mariadb" {
		version = "15"
	}
	c := &postgresCopies{route: r, places: map[string]*sql.DB{}}
	c.server, err = serverFor(r, "copies"+version, r.ownCopies, func(ctx context.Context) (*testdb.Postgres, error) {
		return testdb.StartPostgres(ctx, version, testdb.HastyPostgres...)
	})
	return c, err
}

func (*postgresCopies) copies() []string  { return []string{"postgres"} }
func (*postgresCopies) nullArray() string { return null }

func (c *postgresCopies) url(place string, via *striker) (string, error) {
	if c.places[place] == nil {
		if _, err := c.server.DB.ExecContext(c.ctx, "CREATE DATABASE "+place+inEncoding(c.copyEncoding)); err != nil {
			return "", err
		}
		db, err := c.server.Open(place)
		if err != nil {
			return "", err
		}
		c.places[place], c.cleanup = db, append(c.cleanup, func() { _ = db.Close() })
	}
	address, err := via.between(c.route, c.server.Addr, func() stepReader {
		return (&postgresSteps{statements: map[string]string{}, written: map[string]bool{}}).read
	})
	return strings.Replace(c.server.URL(place), c.server.Addr, address, 1), err
}

// shapes leaves out instep's own tables, and the columns that a test adds to a copy, which begin with "own_".
func (c *postgresCopies) shapes(place string) (map[string][]string, error) {
	rows, err := queryTexts(c.ctx, c.places[place], `
		SELECT n.nspname || '.' || c.relname, a.attname, NOT a.attnotnull, EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND a.attnum = ANY (indkey))
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
		WHERE c.relkind = 'r' AND c.oid >= 16384 AND c.relpersistence <> 't' AND n.nspname NOT LIKE '%instep%' AND a.attname NOT LIKE 'own\_%' ORDER BY c.oid, a.attnum`)
	tables := map[string][]string{}
	for _, row := range rows {
		tables[row[0]] = append(tables[row[0]], row[1]+" nullable="+row[2]+" key="+row[3])
	}
	return tables, err
}

func (*postgresCopies) shape(_ string, t sourceTable) (name string, columns []string) {
	for i, c := range t.columns {
		columns = append(columns, fmt.Sprint(c.name, " nullable=", !c.notNull, " key=", slices.Contains(t.key, i)))
	}
	return t.schema + "." + t.name, columns
}

func (c *postgresCopies) rows(place string, t sourceTable) ([][]string, error) {
	return queryTexts(c.ctx, c.places[place], "SELECT "+t.selectList(sourceColumn.inPostgres)+" FROM "+doubleQuoted(t.schema)+"."+doubleQuoted(t.name))
}

func (c *postgresCopies) stored(place string) (string, error) {
	cmd, err := c.server.Command(c.ctx, "pg_dump", place)
	if err != nil {
		return "", err
	}
	dump, err := cmd.Output()
	return string(dump), err
}

func (s *pipelineScenario) postgresCopy() *sql.DB {
	place := s.name + "_p_postgres"
	return s.sinkOf(place).(*postgresCopies).places[place]
}

func (s *pipelineScenario) holdsInPostgres(args []string) error {
	enough := s.writers.Stats().Commits + 300
	return eventually("the writers", func() (holds bool, err error) {
		if err := s.postgresCopy().QueryRowContext(s.ctx, s.statements(args[0])).Scan(&holds); err != nil || !holds {
			return false, errors.Join(err, errors.New("a reader saw a state that the source never had"))
		}
		stats := s.writers.Stats()
		return stats.Commits > enough, stats.Err
	})
}

var (
	postgresWrite  = regexp.MustCompile(`(?i)(^|;)\s*(INSERT|UPDATE|DELETE|MERGE|WITH|COPY|CREATE|ALTER|DROP|TRUNCATE|COMMENT|GRANT)\b`)
	postgresCommit = regexp.MustCompile(`(?i)(^|;)\s*COMMIT\b`)
	numbers        = regexp.MustCompile(`\d+`)
)

// postgresSteps reads a client's messages. Each statement that writes is a step, and so is each
// commit, which is named by all that it commits.
type postgresSteps struct {
	unread     []byte
	started    bool
	statements map[string]string // by the name under which they were prepared
	written    map[string]bool   // since the last commit
	copying    string
}

func (p *postgresSteps) read(data []byte) (steps []step) {
	if !p.started { // the first message has no type, and the client waits for its answer
		p.started = true
		return nil
	}
	for p.unread = append(p.unread, data...); len(p.unread) >= 5; {
		end := 1 + int(binary.BigEndian.Uint32(p.unread[1:]))
		if end > len(p.unread) {
			break
		}
		if name := p.message(p.unread[0], p.unread[5:end]); name != "" {
			steps = append(steps, step{name: name})
		}
		p.unread = p.unread[end:]
	}
	return steps
}

func (p *postgresSteps) message(kind byte, body []byte) (name string) {
	if state := stateIn(body); state != "" && kind != 'P' {
		p.written[state] = true
	}
	fields, statement := bytes.SplitN(body, []byte{0}, 3), ""
	switch kind {
	case 'P':
		p.statements[string(fields[0])] = string(fields[1])
	case 'B':
		statement = p.statements[string(fields[1])]
	case 'Q':
		statement = string(fields[0])
	case 'c':
		return "the rows of " + p.copying
	}
	statement = numbers.ReplaceAllString(statement, "")
	if postgresWrite.MatchString(statement) {
		name = statement
		p.copying = statement
		p.written[statement] = true
	}
	if postgresCommit.MatchString(statement) && len(p.written) > 0 {
		name = "COMMIT of " + strings.Join(slices.Sorted(maps.Keys(p.written)), "; ")
		clear(p.written)
	}
	return name
}
