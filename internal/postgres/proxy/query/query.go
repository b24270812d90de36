// Package query is one statement that a client has sent: what kind it is, and how it is run on a server.
package query

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// Query is a statement with its parameters.
type Query struct {
	Statement syntax.Statement
	Class     Class
	Params    []Value
	// Formats are those in which the client wants the columns, as in a Bind.
	Formats []int16
}

// Value is a parameter, or a column of a row.
type Value struct {
	// Type is 0 if the server is to infer it.
	Type   uint32
	Format int16
	Bytes  []byte // nil for NULL
}

// Size is about the memory that the query takes. A tree has some twenty times that of its text.
func (q Query) Size() int {
	size := 1024 + 20*len(q.Statement.SQL)
	for _, p := range q.Params {
		size += 64 + len(p.Bytes)
	}
	return size
}

// WithTree returns the query with another statement.
func (q Query) WithTree(node *pg.Node) (Query, error) {
	sql, err := syntax.Deparse(node)
	q.Statement = syntax.Statement{SQL: sql, Node: node}
	return q, err
}

// Inline returns the query with constants in the places of its parameters. The server writes them.
func (q Query) Inline(ctx context.Context, conn *pgconn.PgConn) (Query, error) {
	if len(q.Params) == 0 {
		return q, nil
	}
	constants := make([]string, len(q.Params))
	for i, p := range q.Params {
		var err error
		constants[i], err = p.constant(ctx, conn)
		if err != nil {
			return q, fmt.Errorf("cannot read parameter $%d: %w", i+1, err)
		}
	}
	sql, err := syntax.WithParameters(q.Statement.SQL, constants)
	if err != nil {
		return q, err
	}
	statements, err := syntax.ParseQuery(sql)
	if err != nil {
		return q, err
	}
	q.Statement = statements[0]
	q.Params = nil
	return q, nil
}

// constant gives a value of no type as a bare string, whose type the server infers in the same way.
func (v Value) constant(ctx context.Context, conn *pgconn.PgConn) (string, error) {
	if v.Type == 0 {
		return literal(v.Bytes), nil
	}
	sql := fmt.Sprintf("SELECT $1, pg_catalog.format_type(%d, -1)", v.Type)
	result := conn.ExecParams(ctx, sql, [][]byte{v.Bytes}, []uint32{v.Type}, []int16{v.Format}, nil).Read()
	if result.Err != nil {
		return "", result.Err
	}
	text, typeName := result.Rows[0][0], result.Rows[0][1]
	if v.Type == pgtype.UnknownOID {
		return literal(text), nil
	}
	return literal(text) + "::" + string(typeName), nil
}

func literal(text []byte) string {
	switch {
	case text == nil:
		return "NULL"
	case strings.Contains(string(text), `\`):
		return postgres.EscapedLiteral(string(text))
	}
	return postgres.Literal(string(text))
}

// Shown is the statement for a message: on one line, short, and without passwords.
func (q Query) Shown() string { return migrate.Abridge(cmp.Or(q.Normalized().Shown, Tag(q.Statement))) }

// Normalized returns the statement as it is read from a file, or as it is if no file could have it.
func (q Query) Normalized() syntax.Statement {
	statements, err := syntax.Parse(q.Statement.SQL)
	if err != nil {
		return q.Statement
	}
	return statements[0]
}

// Digest covers the text, the parameters and the formats.
func (q Query) Digest() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, q.Statement.SQL, q.Params, q.Formats)))
}

// HasUsersTypes reports whether a parameter has a type that is not the server's own.
func (q Query) HasUsersTypes() bool {
	return slices.ContainsFunc(q.Params, func(p Value) bool { return p.Type >= postgres.FirstUserOID })
}
