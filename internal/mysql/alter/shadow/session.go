package shadow

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// Session works on the rows of one table and its shadow, for one goroutine at a time.
// Activate must come first whenever another table's Session has used the connection.
type Session struct {
	table   *Table
	mapping *spec.Mapping
	conn    *Conn
	temps   []string // the temporary tables made so far
}

// Sessions are one Session for each of a group's tables, on one connection.
type Sessions []*Session

// Conn is the connection that they share.
func (ss Sessions) Conn() *Conn { return ss[0].conn }

// OpenSessions opens a connection, which the caller must close. The first Session is active.
func (g *Group) OpenSessions(ctx context.Context) (Sessions, error) {
	conn, err := g.DB.Conn(ctx)
	if err != nil {
		return nil, err
	}
	sessions, err := g.SessionsOn(ctx, conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return sessions, nil
}

// SessionsOn is OpenSessions for a connection that the caller has. It changes that connection's settings.
func (g *Group) SessionsOn(ctx context.Context, conn *mysql.Conn) (Sessions, error) {
	shared := &Conn{conn: conn, claim: g.claim}
	if err := shared.prepare(ctx); err != nil {
		return nil, err
	}
	var sessions Sessions
	for _, t := range g.Tables {
		sessions = append(sessions, &Session{table: t, mapping: t.Mapping, conn: shared})
	}
	return sessions, sessions[0].Activate(ctx)
}

// Conn is the session's connection.
func (s *Session) Conn() *Conn { return s.conn }

// Activate gives the connection the settings under which this table's rows are converted.
func (s *Session) Activate(ctx context.Context) error {
	return s.conn.configure(ctx, "SET sql_mode = "+syntax.Literal(s.mapping.SQLMode)+", time_zone = "+syntax.Literal(s.mapping.TimeZone))
}

// selectKeys reads keys. From is all that follows the query's FROM.
func (s *Session) selectKeys(ctx context.Context, ks rowkey.Columns, from string) ([]rebuild.Key, error) {
	rows, err := s.conn.Query(ctx, "SELECT "+ks.Expr()+" FROM "+from)
	return ks.ParseRows(rows), err
}

// Boundary returns the key that is n rows after the given one, or "" if there are fewer.
func (s *Session) Boundary(ctx context.Context, after rebuild.Key, n int) (rebuild.Key, error) {
	ks := s.table.SourceKey()
	keys, err := s.selectKeys(ctx, ks, fmt.Sprintf("%s WHERE %s ORDER BY %s LIMIT 1 OFFSET %d",
		s.table.fromSource(""), ks.Within(rebuild.Range{After: after}), ks.List(), n-1))
	if len(keys) == 0 {
		return "", err
	}
	return keys[0], err
}

// emptyTemp returns an empty temporary table, made on first use from a list of columns and a query for more.
func (s *Session) emptyTemp(ctx context.Context, name, columns, query string) (string, error) {
	table := syntax.Name{Schema: journal.Schema, Name: name + "_" + s.table.Spec.Token}.SQL()
	if slices.Contains(s.temps, name) {
		return table, mysql.Run(ctx, s.conn, "DELETE FROM "+table)
	}
	s.temps = append(s.temps, name)
	return table, mysql.Run(ctx, s.conn, "DROP TEMPORARY TABLE IF EXISTS "+table+
		"; CREATE TEMPORARY TABLE "+table+" "+columns+" ENGINE = InnoDB "+query)
}

// tempColumns names n columns of a temporary table.
func tempColumns(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}
