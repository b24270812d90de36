package chunked

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate/batch"
	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// exactTextSQL has the server print keys so that any session reads them back the same.
const exactTextSQL = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601; SET LOCAL extra_float_digits = 3"

// Run carries out the job's next statement, or the rest of it. The session has the script's settings.
func (t *Target) Run(ctx context.Context, sess *session.Session, servers *topology.Topology) (err error) {
	state := t.start
	if begun := Begun(sess.Job.Run); begun != nil {
		state, err = begun.Resume(t.start)
		if err != nil {
			return err
		}
	}
	template, err := chunkTemplate(t.statement)
	if err != nil {
		return err
	}
	return batch.Run(ctx, sess.Job, &statement{target: t, template: template, session: sess, load: newLoad(sess, servers)}, state)
}

// statement implements batch.Statement. A key is the JSON array of its columns' texts.
type statement struct {
	target   *Target
	template []string // see chunkTemplate
	session  *session.Session
	load     *load
}

func (s *statement) Pressure(ctx context.Context) string { return s.load.excess(ctx) }

func (s *statement) Save(ctx context.Context, state batch.State) error {
	return save(ctx, s.session.Server.Fenced(), s.session.Job, state)
}

func (s *statement) LastKey(ctx context.Context) (rebuild.Key, error) {
	return s.findKey(ctx, "ORDER BY "+s.columns("", " DESC"))
}

func (s *statement) Boundary(ctx context.Context, r rebuild.Range, n int) (rebuild.Key, error) {
	return s.findKey(ctx, fmt.Sprintf("WHERE %s ORDER BY %s OFFSET %d", s.within("", r, s.target.key.OperatorSchema), s.columns("", ""), n-1))
}

// findKey returns the key of the first row that some clauses give, or "".
func (s *statement) findKey(ctx context.Context, clauses string) (rebuild.Key, error) {
	table := s.target.table.Quoted
	if !dmlOf(s.target.statement.Node).table.Inh {
		table = "ONLY " + table
	}
	sql := fmt.Sprintf("SELECT to_json(ARRAY[%s])::text FROM (SELECT %s FROM %s %s LIMIT 1) found", s.columns("", "::text"), s.columns("", ""), table, clauses)
	var keys []string
	err := s.session.Try(ctx, "", func(a *session.Attempt) (err error) {
		if err := postgres.ExecAll(ctx, a.Conn, fmt.Sprintf("%s; SET LOCAL lock_timeout = %d", exactTextSQL, a.LockTimeout.Milliseconds())); err != nil {
			return err
		}
		keys, err = postgres.Texts(ctx, a.Conn, sql, pgx.QueryExecModeExec)
		return postgres.Explained(err)
	})
	if err != nil || len(keys) == 0 {
		return "", err
	}
	return rebuild.Key(keys[0]), nil
}

func (s *statement) columns(prefix, suffix string) string {
	names := make([]string, len(s.target.key.Columns))
	for i, name := range s.target.key.Columns {
		names[i] = prefix + postgres.Ident(name) + suffix
	}
	return strings.Join(names, ", ")
}

func (s *statement) Condition(r rebuild.Range) string {
	if s.target.key.OperatorSchema == "pg_catalog" {
		return s.within("", r, "")
	}
	return s.within("", r, s.target.key.OperatorSchema)
}

// within is the condition that a row is in a range with an upper end. The prefix comes before each column.
func (s *statement) within(prefix string, r rebuild.Range, operatorSchema string) string {
	bound := func(operator string, key rebuild.Key) string {
		var values []string
		_ = json.Unmarshal([]byte(key), &values) // without values the server refuses the condition
		for i, text := range values {
			values[i] = postgres.EscapedLiteral(text)
			if !strings.Contains(text, `\`) {
				values[i] = postgres.Literal(text)
			}
		}
		if operatorSchema != "" {
			operator = "OPERATOR(" + postgres.Ident(operatorSchema) + "." + operator + ")"
		}
		return fmt.Sprintf("(%s) %s (%s)", s.columns(prefix, ""), operator, strings.Join(values, ", "))
	}
	if r.After == "" {
		return bound("<=", r.Through)
	}
	return bound(">", r.After) + " AND " + bound("<=", r.Through)
}

// Commit waits for rows no longer than --lock-timeout, so it gives up before a session that waits for it in turn looks for a deadlock.
func (s *statement) Commit(ctx context.Context, c batch.Chunk, next func(changed int64) batch.State) error {
	alias := postgres.Ident(aliasOf(dmlOf(s.target.statement.Node).table))
	sql := strings.Join(s.template, s.within(alias+".", c.Keys, s.target.key.OperatorSchema))
	return s.session.Try(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED", func(a *session.Attempt) error {
		// This starts the attempt's clock. Compiling would cost a chunk more than it saves.
		if err := a.Run(ctx, "SET LOCAL jit = off"); err != nil {
			return err
		}
		var changed, moved int64
		if err := a.Conn.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&changed, &moved); err != nil {
			return postgres.Explained(err)
		}
		if moved > 0 {
			return batch.RefuseMovedKey(s.target.table.Name, "a trigger", s.target.start.Key)
		}
		if err := postgres.ExecAll(ctx, a.Conn, "SET CONSTRAINTS ALL IMMEDIATE; "+session.ResetRoleSQL); err != nil {
			return err
		}
		return save(ctx, a.Conn, s.session.Job, next(changed))
	})
}

// chunkTemplate returns the statement with a range added, in the pieces between which that range's condition goes.
// It selects how many rows it has changed, and how many of them have left the range.
func chunkTemplate(written syntax.Statement) ([]string, error) {
	st := written.Clone()
	placeholder := "instep_" + strings.ToLower(rand.Text())
	within := pg.MakeColumnRefNode([]*pg.Node{pg.MakeStrNode(placeholder)}, -1)
	returned := pg.MakeResTargetNodeWithNameAndVal("instep_within", within, -1)
	where := within
	if condition := dmlOf(st.Node).where; condition != nil {
		where = pg.MakeBoolExprNode(pg.BoolExprType_AND_EXPR, []*pg.Node{within, condition}, -1)
	}
	if del := st.Node.GetDeleteStmt(); del != nil {
		del.WhereClause = where
		del.ReturningList = append(del.ReturningList, returned)
	} else {
		update := st.Node.GetUpdateStmt()
		update.WhereClause = where
		update.ReturningList = append(update.ReturningList, returned)
	}
	sql, err := syntax.Deparse(st.Node)
	if err != nil {
		return nil, err
	}
	sql = "WITH instep_chunk AS (" + sql + ") SELECT count(*), count(*) FILTER (WHERE NOT instep_within) FROM instep_chunk"
	return strings.Split(sql, placeholder), nil
}
