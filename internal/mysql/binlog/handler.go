package binlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Handler receives a log's events in order, parsed. What it is given is valid only during the call.
type Handler interface {
	// Wants says whether a table's rows are worth decoding.
	Wants(table syntax.Name) bool
	Rows(table syntax.Name, rows *replication.RowsEvent) error
	// Statement is DDL, transaction control, or a write logged as a statement.
	Statement(sql, schema string, connection int64) error
	// Prepared ends the rows of an XA transaction. Unless committed is set, a later XA COMMIT or
	// XA ROLLBACK statement decides its fate.
	Prepared(committed bool) error
	// Opaque is an event that may change any table.
	Opaque(what string) error
	// Reached says that every event before the position has been handled.
	Reached(Position)
}

// Read is Listen for a handler.
func Read(ctx context.Context, db *mysql.DB, from Position, handler Handler) error {
	return Listen(ctx, db, Start{Position: from}, parsing{handler, NewParser(db)})
}

// Parser parses events. It must be given each format description.
type Parser struct{ parser *replication.BinlogParser }

// NewParser returns a parser for the server's log.
func NewParser(db *mysql.DB) Parser {
	parser := replication.NewBinlogParser()
	parser.SetTimestampStringLocation(time.UTC)
	parser.SetIgnoreJSONDecodeError(true)
	if db.IsMariaDB() {
		parser.SetFlavor("mariadb")
	}
	return Parser{parser}
}

// Parse parses an event. Only rows share their memory with it.
func (p Parser) Parse(e Event) (replication.Event, error) {
	if RowsKind(e.Type) == NotRows {
		e.Raw = bytes.Clone(e.Raw)
	}
	parsed, err := p.parser.Parse(e.Raw)
	if _, ok := errors.AsType[*replication.EventError](err); ok {
		return nil, fmt.Errorf("cannot decode a %s", e.Type) // its own text would show the row
	}
	if err != nil {
		return nil, err
	}
	return parsed.Event, nil
}

// parsing is the Listener that parses events for a Handler.
type parsing struct {
	handler Handler
	parser  Parser
}

func (p parsing) Wants(table syntax.Name) bool { return p.handler.Wants(table) }
func (p parsing) Reached(at Position)          { p.handler.Reached(at) }

func (p parsing) Event(e Event) error {
	switch {
	case e.Type == replication.XA_PREPARE_LOG_EVENT:
		return p.handler.Prepared(e.Body[0] != 0)
	case Opaque(e.Type) != "":
		return p.handler.Opaque(Opaque(e.Type))
	case e.Type == replication.MARIADB_GTID_EVENT:
		if ParseOpening(e.Type, e.Body).PreparedXA {
			return p.handler.Statement("XA START", "", 0) // its XA END has the id
		}
		return nil
	case IsQuery(e.Type), e.Type == replication.FORMAT_DESCRIPTION_EVENT, e.Type == replication.TABLE_MAP_EVENT:
	case RowsKind(e.Type) == NotRows:
		return nil
	}
	parsed, err := p.parser.Parse(e)
	switch e := parsed.(type) {
	case *replication.QueryEvent:
		return p.handler.Statement(string(e.Query), string(e.Schema), int64(e.SlaveProxyID))
	case *replication.RowsEvent:
		return p.handler.Rows(syntax.Name{Schema: string(e.Table.Schema), Name: string(e.Table.Table)}, e)
	}
	return err
}
