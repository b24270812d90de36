package recorder

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/proxy/dryrun"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

var errOnce = dryrun.Unanswerable{Why: "cannot be run a second time"}

// dry is the place of a transaction that is only tried out.
type dry struct {
	conn   *pgx.Conn
	trial  *dryrun.DryRun
	pinner pinner
	// restarted says that a sequence has been given another next value, which a dry run does not show.
	restarted bool
}

func openDry(ctx context.Context, t *transaction) (place, error) {
	conn := t.session.conn
	trial, err := dryrun.Open(ctx, conn)
	return &dry{conn: conn, trial: trial, pinner: pinner{conn: conn}}, err
}

// replay compares no answers, since the commit does.
func (d *dry) replay(ctx context.Context, e entry) error {
	q, err := e.replayed()
	switch {
	case err != nil:
		return err
	case q.Class == query.Transaction || q.OnlyReads():
		return nil
	case q.Class != query.Rows:
		_, _, err = d.run(ctx, q, query.Discard)
		return err
	}
	routed, err := d.trial.Route(ctx, q)
	if err != nil {
		return err
	}
	return d.trial.Repeat(ctx, q, routed)
}

func (d *dry) run(ctx context.Context, q query.Query, out query.Output) (e entry, tag pgconn.CommandTag, err error) {
	e.query = q
	switch q.Class {
	case query.Definition:
		d.pinner.forget()
		d.restarted = d.restarted || restartsSequence(q.Statement)
		e.query, err = q.Inline(ctx, d.conn.PgConn())
		if err == nil {
			err = d.trial.Define(ctx, e.query.Statement)
		}
		tag = pgconn.NewCommandTag(query.Tag(q.Statement))
	case query.Catalog:
		if whyOnce(q) != "" {
			return e, tag, errOnce
		}
		tag, err = d.trial.Catalog(ctx, q, out)
	case query.Rows:
		tag, err = d.runRows(ctx, &e, out)
	case query.Stream:
		err = errOnce
	case query.Setting:
		tag = pgconn.NewCommandTag("SET")
		if q.Statement.Lasting() != "" { // a dry run has an isolation level of its own
			tag, err = q.Run(ctx, d.conn.PgConn(), out)
		}
	default:
		tag, err = q.Run(ctx, d.conn.PgConn(), out)
	}
	return e, tag, err
}

func (d *dry) runRows(ctx context.Context, e *entry, out query.Output) (tag pgconn.CommandTag, err error) {
	if d.restarted && e.query.Statement.Node.GetInsertStmt() != nil && !writesHistory(e.query) {
		return tag, dryrun.Unanswerable{Why: "may draw from a sequence that the transaction has restarted"}
	}
	routed, err := d.trial.Route(ctx, e.query)
	if err != nil {
		return tag, err
	}
	deferral, err := d.trial.Defer(ctx, e.query, routed)
	if err != nil {
		return tag, err
	}
	if deferral != nil {
		return d.answerDeferred(ctx, e, deferral)
	}
	if whyOnce(e.query) != "" {
		return tag, errOnce
	}
	if err := d.trial.Check(ctx, routed); err != nil {
		return tag, err
	}
	tag, err = d.pinner.run(ctx, e, routed.Query, out)
	return tag, d.trial.Outcome(err)
}

// answerDeferred has the commit check whether a narrow statement finds a row, since code acts on that.
func (d *dry) answerDeferred(ctx context.Context, e *entry, deferral *dryrun.Deferral) (tag pgconn.CommandTag, err error) {
	tag, err = d.trial.Count(ctx, deferral)
	e.query = deferral.Query
	e.deferred = true
	e.isBulk = deferral.Bulk
	if !deferral.Bulk {
		e.answer = &postgres.Answer{}
		e.answer.End(tag)
	}
	return tag, err
}

func (d *dry) describe(ctx context.Context, q query.Query) (*pgconn.StatementDescription, error) {
	if q.Class == query.Stream {
		return nil, errOnce
	}
	if q.Class != query.Rows {
		return q.Describe(ctx, d.conn.PgConn())
	}
	routed, err := d.trial.Route(ctx, q)
	if err != nil {
		return nil, err
	}
	description, err := routed.Query.Describe(ctx, d.conn.PgConn())
	return description, d.trial.Outcome(err)
}

func restartsSequence(st syntax.Statement) bool {
	moves := func(option *pg.DefElem) bool { return option.Defname == "restart" || option.Defname == "increment" }
	ofLive := st.Node.GetAlterSeqStmt() != nil || st.Has(pg.AlterTableType_AT_SetIdentity)
	return ofLive && slices.ContainsFunc(syntax.Find[*pg.DefElem](st.Node), moves) ||
		st.Has(pg.AlterTableType_AT_AddIdentity) || st.Node.GetTruncateStmt().GetRestartSeqs()
}
