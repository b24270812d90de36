package postgres

import (
	"context"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
)

// password is where a logged query is cut short: at the first thing that a secret may follow.
var password = regexp.MustCompile(`(?i)password|postgres(ql)?://|subscription .*?\bconnection\b`)

// tracer logs each query on one line, without secrets. It implements pgx.QueryTracer.
type tracer func(string)

func (t tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	sql := data.SQL
	for strings.HasPrefix(sql, "--") { // on one line, it would seem to hold the whole query
		_, sql, _ = strings.Cut(sql, "\n")
	}
	sql = strings.Join(strings.Fields(sql), " ")
	if at := password.FindStringIndex(sql); at != nil {
		sql = sql[:at[1]] + " ..."
	}
	t(sql)
	return ctx
}

func (tracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
