package plan

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// previewTimeout bounds each of a preview's statements, since a SET may hold any query.
const previewTimeout = 3 * time.Second

// preview is a read-only session on the real tables, which has the script's settings and @variables.
// It computes them only once something asks for them.
type preview struct {
	db      *mysql.DB
	conn    *mysql.Conn   // nil until needed
	pending []script.Part // assignments that the session has yet to get
	// stale says that a variable may not have the value that it will have in the apply.
	stale bool
}

// newPreview returns one that is as the finished units have left the user's session.
func newPreview(db *mysql.DB, s *script.Script, at migrate.Position) *preview {
	v := &preview{db: db}
	for _, u := range s.Units[:at.Done] {
		for _, p := range u.Parts {
			if p.Kind == syntax.Session && !syntax.SetsOnlyUserVars(p.Tokens()) {
				v.follow(p, p.Tokens())
			}
		}
	}
	var variables map[string]string
	v.stale = at.Session != nil && json.Unmarshal(at.Session, &variables) != nil
	for name, value := range variables {
		v.pending = append(v.pending, script.Part{SQL: "SET " + name + " = " + value})
	}
	return v
}

func (v *preview) close() { v.conn.Close() }

// follow takes note of a statement, in the script's order.
func (v *preview) follow(p script.Part, ts syntax.Tokens) {
	switch {
	case p.Kind == syntax.Session && !ts.HasPrefix("SET"):
	case p.Kind != syntax.Session && !isQuery(ts):
		v.stale = true
	case p.Kind != syntax.Session && !slices.ContainsFunc(ts, isVariable):
	case ts.Contains("GET_LOCK", "SLEEP"): // which even a read-only session would carry out
		v.stale = true
	default:
		v.pending = append(v.pending, p)
	}
}

func isVariable(t syntax.Token) bool { return t.Kind == syntax.UserVar }

// isQuery reports whether a statement only reads, and at most assigns variables.
func isQuery(ts syntax.Tokens) bool {
	return ts.At(0).IsAny("SELECT", "DO") && !ts.Contains("OUTFILE", "DUMPFILE")
}

// catchUp runs the pending assignments.
func (v *preview) catchUp(ctx context.Context) (err error) {
	if v.conn == nil {
		v.conn, err = script.OpenDry(ctx, v.db)
		if err != nil {
			return err
		}
	}
	for _, p := range v.pending {
		_, ok, err := v.attempt(ctx, readOnly(p.Schema), p.SQL)
		if err != nil {
			return err
		}
		v.stale = v.stale || !ok
	}
	v.pending = nil
	return nil
}

func use(schema string) string {
	if schema == "" {
		schema = "information_schema"
	}
	return "USE " + syntax.Ident(schema)
}

func readOnly(schema string) string { return "SET SESSION TRANSACTION READ ONLY; " + use(schema) }

// attempt runs a query after its preamble. It is not ok if the server refuses either, or takes too long.
func (v *preview) attempt(ctx context.Context, preamble, query string) (rows []mysql.Row, ok bool, err error) {
	brief, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	err = mysql.Run(brief, v.conn, preamble)
	if err == nil {
		rows, err = v.conn.Query(brief, query)
	}
	if ctx.Err() != nil || mysql.IsDisconnect(err) {
		return nil, false, err
	}
	return rows, err == nil && brief.Err() == nil, nil
}

// value computes a variable or a string. It is not ok if that is NULL.
func (v *preview) value(ctx context.Context, expression syntax.Tokens) (text string, ok bool, err error) {
	if err := v.catchUp(ctx); err != nil {
		return "", false, err
	}
	rows, ok, err := v.attempt(ctx, readOnly(""), fmt.Sprintf("SELECT %s LIMIT 1", expression))
	if !ok || rows[0].IsNull(0) {
		return "", false, err
	}
	return rows[0].Text(0), true, nil
}

// explain returns the server's plan for a statement, or nil if it gives none.
// MySQL explains a write only where it could be carried out, so that is done in a transaction which is rolled back.
func (v *preview) explain(ctx context.Context, schema, sql string, writes bool) ([]mysql.Row, error) {
	if err := v.catchUp(ctx); err != nil {
		return nil, err
	}
	preamble := readOnly(schema)
	if writes {
		preamble = "SET SESSION TRANSACTION READ WRITE; " + use(schema) + "; START TRANSACTION"
	}
	rows, _, err := v.attempt(ctx, preamble, v.db.Either("EXPLAIN FORMAT = TRADITIONAL ", "EXPLAIN EXTENDED ")+sql)
	if err != nil {
		return nil, err
	}
	return rows, mysql.Run(ctx, v.conn, "ROLLBACK")
}
