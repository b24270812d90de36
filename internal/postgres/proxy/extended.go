package proxy

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"instep/internal/postgres"
	"instep/internal/postgres/proxy/query"
)

// statement is one that the client has prepared.
type statement struct {
	// query has no tree if the text is empty. Its Params have only the types that the client has given.
	query query.Query
	// inferred are the types of all its parameters, once the server has described it.
	inferred []uint32
}

// portal is a statement with its parameters.
type portal struct {
	query query.Query
	// held and tag are set once it has run for a client that fetches some rows at a time.
	held *heldRows
	tag  pgconn.CommandTag
}

func (c *client) extended(ctx, interrupt context.Context, message pgproto3.FrontendMessage) error {
	switch m := message.(type) {
	case *pgproto3.Parse:
		return c.prepare(ctx, m)
	case *pgproto3.Bind:
		return c.bind(ctx, m)
	case *pgproto3.Describe:
		if m.ObjectType == 'S' {
			return c.describeStatement(ctx, m.Name)
		}
		return c.describePortal(ctx, interrupt, m.Name)
	case *pgproto3.Execute:
		return c.executePortal(ctx, interrupt, m, false)
	case *pgproto3.Close:
		if m.ObjectType == 'S' {
			delete(c.statements, m.Name)
		} else {
			delete(c.portals, m.Name)
		}
		c.out.send(&pgproto3.CloseComplete{})
		return nil
	}
	return postgres.Foreseen(protocolViolation, fmt.Errorf("unexpected message %T", message))
}

func (c *client) prepare(ctx context.Context, m *pgproto3.Parse) error {
	queries, err := c.parse(ctx, m.Query)
	switch {
	case err != nil:
		return err
	case len(queries) > 1:
		return postgres.Foreseen(postgres.SyntaxError, errSeveralCommands)
	case m.Name != "" && c.statements[m.Name] != nil:
		return postgres.Foreseen(duplicateStatement, fmt.Errorf("prepared statement %q already exists", m.Name))
	}
	prepared := &statement{}
	if len(queries) == 1 {
		prepared.query = queries[0]
	}
	for _, oid := range m.ParameterOIDs {
		prepared.query.Params = append(prepared.query.Params, query.Value{Type: oid})
	}
	c.statements[m.Name] = prepared
	c.out.send(&pgproto3.ParseComplete{})
	return nil
}

func (c *client) statement(name string) (*statement, error) {
	if c.statements[name] == nil {
		return nil, postgres.Foreseen(unknownStatement, fmt.Errorf("prepared statement %q does not exist", name))
	}
	return c.statements[name], nil
}

func (c *client) portal(name string) (*portal, error) {
	if c.portals[name] == nil {
		return nil, postgres.Foreseen(unknownPortal, fmt.Errorf("portal %q does not exist", name))
	}
	return c.portals[name], nil
}

// formatOf reads a list of formats, in which none means text, and one holds for all.
func formatOf(formats []int16, place int) int16 {
	if len(formats) == 0 {
		return pgtype.TextFormatCode
	}
	return formats[min(place, len(formats)-1)]
}

func (c *client) bind(ctx context.Context, m *pgproto3.Bind) error {
	prepared, err := c.statement(m.PreparedStatement)
	if err != nil {
		return err
	}
	q := prepared.query
	q.Params = make([]query.Value, len(m.Parameters))
	copy(q.Params, prepared.query.Params)
	for i := range q.Params {
		p := &q.Params[i]
		p.Bytes = m.Parameters[i]
		p.Format = formatOf(m.ParameterFormatCodes, i)
		if p.Type != 0 || p.Format == pgtype.TextFormatCode || p.Bytes == nil {
			continue
		}
		if prepared.inferred == nil { // binary means nothing without its type
			if _, err := c.infer(ctx, prepared); err != nil {
				return err
			}
		}
		if i < len(prepared.inferred) {
			p.Type = prepared.inferred[i]
		}
	}
	if slices.Contains(m.ResultFormatCodes, pgtype.BinaryFormatCode) {
		q.Formats = m.ResultFormatCodes
	}
	c.portals[m.DestinationPortal] = &portal{query: q}
	c.out.send(&pgproto3.BindComplete{})
	return nil
}

func (c *client) describe(ctx context.Context, q query.Query) (*pgconn.StatementDescription, error) {
	if q.Statement.Node == nil {
		return &pgconn.StatementDescription{}, nil
	}
	return c.session.Describe(ctx, q)
}

func (c *client) infer(ctx context.Context, prepared *statement) (*pgconn.StatementDescription, error) {
	description, err := c.describe(ctx, prepared.query)
	if err == nil {
		prepared.inferred = description.ParamOIDs
	}
	return description, err
}

func (c *client) describeStatement(ctx context.Context, name string) error {
	prepared, err := c.statement(name)
	if err != nil {
		return err
	}
	description, err := c.infer(ctx, prepared)
	if err != nil {
		return err
	}
	c.out.send(&pgproto3.ParameterDescription{ParameterOIDs: description.ParamOIDs})
	c.sendColumns(description.Fields, nil)
	return nil
}

// describePortal leaves the columns to the statement itself, if the client runs it at once.
func (c *client) describePortal(ctx, interrupt context.Context, name string) error {
	p, err := c.portal(name)
	if err != nil && name != "" {
		fields, failure := c.session.DescribeCursor(ctx, name)
		if len(fields) > 0 {
			c.sendColumns(fields, nil)
			return nil
		}
		err = cmp.Or(failure, err)
	}
	if err != nil {
		return err
	}
	next, runs := c.in.peek().(*pgproto3.Execute)
	if runs && next.Portal == name && p.held == nil && p.query.Class != query.Stream {
		c.in.next()
		return c.executePortal(ctx, interrupt, next, true)
	}
	description, err := c.describe(ctx, p.query)
	if err == nil {
		c.sendColumns(description.Fields, p.query.Formats)
	}
	return err
}

func (c *client) sendColumns(fields []pgconn.FieldDescription, formats []int16) {
	if len(fields) == 0 {
		c.out.send(&pgproto3.NoData{})
		return
	}
	description := &pgproto3.RowDescription{}
	for i, f := range fields {
		description.Fields = append(description.Fields, pgproto3.FieldDescription{
			Name:                 []byte(f.Name),
			TableOID:             f.TableOID,
			TableAttributeNumber: f.TableAttributeNumber,
			DataTypeOID:          f.DataTypeOID,
			DataTypeSize:         f.DataTypeSize,
			TypeModifier:         f.TypeModifier,
			Format:               formatOf(formats, i),
		})
	}
	c.out.send(description)
}

func (c *client) executePortal(ctx, interrupt context.Context, m *pgproto3.Execute, describes bool) error {
	p, err := c.portal(m.Portal)
	if err != nil {
		return err
	}
	if p.held == nil {
		if err := c.runPortal(ctx, interrupt, p, m.MaxRows > 0, describes); err != nil {
			return err
		}
	}
	count := len(p.held.rows)
	if m.MaxRows > 0 {
		count = min(count, int(m.MaxRows))
	}
	for _, row := range p.held.rows[:count] {
		c.out.send(&pgproto3.DataRow{Values: row})
	}
	p.held.rows = p.held.rows[count:]
	switch {
	case p.query.Statement.Node == nil:
		c.out.send(&pgproto3.EmptyQueryResponse{})
	case len(p.held.rows) > 0:
		c.out.send(&pgproto3.PortalSuspended{})
	default:
		c.out.send(&pgproto3.CommandComplete{CommandTag: []byte(p.tag.String())})
	}
	return nil
}

// runPortal runs a portal's statement to its end, and holds its rows if the client wants only some.
func (c *client) runPortal(ctx, interrupt context.Context, p *portal, holds, describes bool) (err error) {
	held := &heldRows{}
	out := newAnswer(c.out, c.in, describes)
	if holds {
		out.held = held
	}
	if p.query.Statement.Node != nil {
		p.tag, err = c.execute(ctx, interrupt, p.query, out, !isSync(c.in.peek()))
	}
	if err != nil {
		return err
	}
	if describes && !out.described {
		c.out.send(&pgproto3.NoData{})
	}
	p.held = held
	return nil
}
