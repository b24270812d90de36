package alter

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/source"
	"instep/internal/postgres/syntax"
)

// meaning is what a rebuild does to the values that a copy holds.
type meaning struct {
	// Converted is as in source.Notice.
	Converted string `json:"converted,omitempty"`
	// Constant are the added columns that have one value in every row.
	Constant []string `json:"constant,omitempty"`
}

func meaningOf(p part, before, after contents, converted []string) *meaning {
	m := &meaning{}
	for _, name := range converted {
		m.Converted = "USING has changed the values of column " + name
	}
	for _, c := range p.Commands() {
		definition := c.Def.GetColumnDef()
		generated := slices.ContainsFunc(before.columns, func(was column) bool { return was.Name == c.Name && was.Generated })
		if generated && (c.Subtype == pg.AlterTableType_AT_SetExpression || c.Subtype == pg.AlterTableType_AT_AlterColumnType) {
			m.Converted = "column " + c.Name + " has been computed anew"
		}
		if c.Subtype != pg.AlterTableType_AT_AddColumn {
			continue
		}
		given := syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
		if syntax.IsConstant(given) || slices.ContainsFunc(after.columns, func(now column) bool { return now.Name == definition.Colname && given == nil && !now.Defaulted }) {
			m.Constant = append(m.Constant, definition.Colname)
		}
	}
	return m
}

// announcerSQL holds if the role can call the function that run has installed. Only a superuser
// can make an event trigger, so no other role has planted that function.
const announcerSQL = `EXISTS (SELECT FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
	JOIN pg_catalog.pg_event_trigger e ON evtname = 'instep_on_ddl' AND evtowner = nspowner
	WHERE nspname = 'instep_stream' AND proname = 'swap' AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_function_privilege(p.oid, 'EXECUTE'))`

// announcement is the statements around the swap that tell the copies what it means.
type announcement struct{ before, after []string }

// announce must be called with the table locked.
func (h *shadow) announce(ctx context.Context, q postgres.Querier) (a announcement, err error) {
	if h.notice == nil {
		return a, nil
	}
	notice, err := json.Marshal(h.notice)
	if err != nil {
		return a, err
	}
	var publications string
	var heir uint32
	err = q.QueryRow(ctx, `SELECT $3::text::regclass::oid, ARRAY(SELECT pubname FROM pg_catalog.pg_publication p JOIN pg_catalog.pg_publication_rel ON prpubid = p.oid
		WHERE prrelid = $1 AND pubname ~ $2)::text`, h.Tree[0].OID, postgres.CopyNames, h.shadow()).Scan(&heir, &publications)
	const call = "SELECT instep_stream.swap(%s::oid, '%d'::oid, %s::text[], %s::jsonb)"
	return announcement{
		before: []string{fmt.Sprintf(call, fmt.Sprintf("'%d'", h.Tree[0].OID), heir, "NULL", postgres.EscapedLiteral(string(notice)))},
		after:  []string{fmt.Sprintf(call, "NULL", heir, postgres.EscapedLiteral(publications), "NULL")},
	}, postgres.Explained(err)
}

// readNotice takes the constants from a row of the shadow. It leaves no notice if there is no one to tell.
func (h *shadow) readNotice(ctx context.Context) error {
	heard, err := postgres.Holds(ctx, h.conn, announcerSQL)
	if err != nil || !heard || h.Meaning == nil {
		return err
	}
	h.notice = &source.Notice{Converted: h.Meaning.Converted, Fill: map[string]*string{}}
	return pgx.BeginFunc(ctx, h.conn, func(tx pgx.Tx) (err error) {
		for name, value := range postgres.Printing {
			err = cmp.Or(err, postgres.ExecAll(ctx, tx, "SELECT pg_catalog.set_config("+postgres.Literal(name)+", "+postgres.Literal(value)+", true)"))
		}
		for _, name := range h.Meaning.Constant {
			values, failure := postgres.Rows[struct{ Text *string }](ctx, tx, fmt.Sprintf("SELECT CASE num_nulls(%[1]s) WHEN 0 THEN format('%%s', %[1]s) END FROM %s LIMIT 1", postgres.Ident(name), h.shadow()))
			err = cmp.Or(err, failure)
			if len(values) > 0 {
				h.notice.Fill[name] = values[0].Text
			}
		}
		return err
	})
}
