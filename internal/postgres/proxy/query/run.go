package query

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"instep/internal/postgres/alter/rehearsal"
)

// Output takes what a statement returns, as it arrives. It must not keep a message or a row.
type Output interface {
	Columns([]pgproto3.FieldDescription) error
	Row(values [][]byte) error
	// Relay takes a notice, a notification, or a message of a COPY.
	Relay(pgproto3.BackendMessage) error
	// CopyIn returns the client's next message in a COPY FROM STDIN.
	CopyIn(context.Context) (pgproto3.FrontendMessage, error)
	// Retract takes back all that it has been given for the statement, unless some of that has been sent.
	Retract() bool
}

// Discard is the Output of a statement that nobody listens to.
var Discard Output = discard{}

type discard struct{}

func (discard) Columns([]pgproto3.FieldDescription) error { return nil }
func (discard) Row([][]byte) error                        { return nil }
func (discard) Relay(pgproto3.BackendMessage) error       { return nil }
func (discard) Retract() bool                             { return true }

func (discard) CopyIn(context.Context) (pgproto3.FrontendMessage, error) {
	return &pgproto3.CopyFail{Message: "there is no client"}, nil
}

// Run runs the query. An error of the server's is a *pgconn.PgError. After any other, the connection is closed.
func (q Query) Run(ctx context.Context, conn *pgconn.PgConn, out Output) (tag pgconn.CommandTag, err error) {
	tag, err = q.exchange(ctx, conn, out)
	if _, refused := errors.AsType[*pgconn.PgError](err); err != nil && !refused {
		_ = conn.Close(ctx) // it is in the middle of an answer
	}
	return tag, err
}

func (q Query) exchange(ctx context.Context, conn *pgconn.PgConn, out Output) (tag pgconn.CommandTag, failure error) {
	if err := q.send(conn.Frontend()); err != nil {
		return tag, err
	}
	for {
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return tag, err
		}
		switch m := message.(type) {
		case *pgproto3.ReadyForQuery:
			return tag, failure
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CommandComplete:
			tag = pgconn.NewCommandTag(string(m.CommandTag))
		case *pgproto3.RowDescription:
			err = out.Columns(m.Fields)
		case *pgproto3.DataRow:
			err = out.Row(m.Values)
		case *pgproto3.CopyInResponse:
			err = copyIn(ctx, conn.Frontend(), m, out)
		case *pgproto3.NoticeResponse, *pgproto3.NotificationResponse, *pgproto3.CopyOutResponse, *pgproto3.CopyData, *pgproto3.CopyDone:
			err = out.Relay(m)
		}
		if err != nil {
			return tag, err
		}
	}
}

func (q Query) send(server *pgproto3.Frontend) error {
	if len(q.Params)+len(q.Formats) == 0 || q.Statement.Node.GetCopyStmt() != nil {
		server.SendQuery(&pgproto3.Query{String: q.Statement.SQL})
		return server.Flush()
	}
	parse := &pgproto3.Parse{Query: q.Statement.SQL}
	bind := &pgproto3.Bind{ResultFormatCodes: q.Formats}
	for _, p := range q.Params {
		parse.ParameterOIDs = append(parse.ParameterOIDs, p.Type)
		bind.ParameterFormatCodes = append(bind.ParameterFormatCodes, p.Format)
		bind.Parameters = append(bind.Parameters, p.Bytes)
	}
	server.SendParse(parse)
	server.SendBind(bind)
	server.SendDescribe(&pgproto3.Describe{ObjectType: 'P'})
	server.SendExecute(&pgproto3.Execute{})
	server.SendSync(&pgproto3.Sync{})
	return server.Flush()
}

func copyIn(ctx context.Context, server *pgproto3.Frontend, response *pgproto3.CopyInResponse, out Output) error {
	if err := out.Relay(response); err != nil {
		return err
	}
	for {
		message, err := out.CopyIn(ctx)
		if err != nil {
			return err
		}
		server.Send(message)
		if err := server.Flush(); err != nil {
			return err
		}
		if _, goesOn := message.(*pgproto3.CopyData); !goesOn {
			return nil
		}
	}
}

// Describe returns the types of a statement's parameters and its columns. The query's Params have only their types.
func (q Query) Describe(ctx context.Context, conn *pgconn.PgConn) (*pgconn.StatementDescription, error) {
	var types []uint32
	for _, p := range q.Params {
		types = append(types, p.Type)
	}
	return conn.Prepare(ctx, "", q.Statement.SQL, types)
}

// planNode is a node of the server's plan.
type planNode struct {
	Type  string     `json:"Node Type"`
	Rows  float64    `json:"Plan Rows"`
	Plans []planNode `json:"Plans"`
}

func (n planNode) isBulk() bool {
	return strings.HasSuffix(n.Type, "Seq Scan") || n.Rows > rehearsal.ManyRows || slices.ContainsFunc(n.Plans, planNode.isBulk)
}

// IsBulk reports whether the server expects DML to go through a whole table, or through many rows.
func (q Query) IsBulk(ctx context.Context, conn *pgconn.PgConn) (bool, error) {
	q.Statement.SQL = "EXPLAIN (FORMAT JSON) " + q.Statement.SQL
	q.Formats = nil
	explained := NewTape(Discard, maxPlan)
	if _, err := q.Run(ctx, conn, explained); err != nil {
		return false, err
	}
	if explained.Overflowed() {
		return true, nil
	}
	var plans []struct{ Plan planNode }
	if err := json.Unmarshal(explained.Result.Rows[0][0], &plans); err != nil {
		return false, err
	}
	return plans[0].Plan.isBulk(), nil
}

// maxPlan is in bytes. A longer plan goes through thousands of partitions.
const maxPlan = 8 << 20
