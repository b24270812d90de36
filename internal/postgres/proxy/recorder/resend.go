package recorder

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate/framework/resend"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

// A migration may commit several times before the framework writes its history: it has no transaction, or, as
// in Django, the history comes after the commit. Each such commit with DDL is a step of package resend.

// maxTold is the most bytes of replies that are kept for one step.
const maxTold = resend.MaxAnswers / 2

var errSentDifferently = refusal("an interrupted run has committed a transaction that begins like this one, but the framework's history lacks its migration",
	"Check the schema. Then mark that migration as applied, as with Django's migrate --fake, or undo it by hand.")

// reply is what a statement has told the client. Its JSON is a stored format.
type reply struct {
	Tag    string       `json:"tag"`
	Result query.Result `json:"result,omitzero"`
}

func (r reply) play(out query.Output) (tag pgconn.CommandTag, err error) {
	if r.Result.Description != nil {
		err = r.Result.Play(out)
	}
	return pgconn.NewCommandTag(r.Tag), err
}

func (d *Database) note(key string, r reply) {
	encoded, _ := json.Marshal(r) // it has only text and bytes
	d.steps.Note(key, encoded)
}

// recall returns nil if no interrupted run has had that reply at this point.
func (d *Database) recall(ctx context.Context, key string) (*reply, error) {
	encoded, err := d.steps.Recall(ctx, key)
	if err != nil || encoded == nil {
		return nil, err
	}
	r := &reply{}
	return r, json.Unmarshal(encoded, r)
}

// replies are those that a transaction has given since its first DDL.
type replies struct {
	// begun says that it has had DDL, and resent that an interrupted run has committed it.
	begun, resent bool
	kept          map[string]reply
	size          int
}

// key tells a transaction's queries apart. A write's values may be others when it is sent again.
func (t *transaction) key(q query.Query) string {
	if q.Class == query.Rows {
		return fmt.Sprint("rows ", len(t.record.entries))
	}
	return fmt.Sprint(q.Digest(), " ", len(t.record.entries))
}

func (r *replies) tape(out query.Output) *query.Tape {
	if !r.begun {
		return query.NewTape(out, 0)
	}
	return query.NewTape(out, maxTold-r.size)
}

// keep is called with a statement's reply, and the key that it had before it ran.
func (r *replies) keep(key string, q query.Query, tag pgconn.CommandTag, tape *query.Tape) {
	if !r.begun || tape.Overflowed() || r.size > maxTold || q.Class != query.Rows && q.Class != query.Catalog {
		return
	}
	if r.kept == nil {
		r.kept = map[string]reply{}
	}
	r.kept[key] = reply{Tag: tag.String(), Result: tape.Result}
	r.size += len(key) + len(tape.Result.Description) + tape.Size()
}

// handOver gives the replies to the step that is about to begin.
func (r *replies) handOver(d *Database) {
	for key, kept := range r.kept {
		d.note(key, kept)
	}
}

// lookForResend finds out, at a transaction's first DDL, whether an interrupted run has committed it.
func (r *replies) lookForResend(ctx context.Context, t *transaction, q query.Query) (err error) {
	if r.begun || !q.Defines() {
		return nil
	}
	r.begun = true
	r.resent, err = t.session.db.steps.Expects(ctx, func() string { return digestOf(q) })
	if r.resent {
		t.rollBack(ctx)
	}
	return err
}

// recall answers a statement of a transaction that has been committed. Nothing reaches the server's tables.
func (r *replies) recall(ctx context.Context, t *transaction, req request) (tag pgconn.CommandTag, err error) {
	s := t.session
	told, err := s.db.recall(ctx, t.key(req.Query))
	switch {
	case err != nil:
		return tag, err
	case told != nil:
		tag, err = told.play(req.out)
	case req.Class == query.Definition || req.Class == query.Setting:
		tag = pgconn.NewCommandTag(query.Tag(req.Statement))
	case req.Class == query.Catalog || req.Class == query.Session:
		tag, err = req.Run(ctx, s.conn.PgConn(), req.out)
	default:
		return tag, errSentDifferently
	}
	if req.Class != query.Catalog && req.Class != query.Session {
		t.record.add(entry{sent: req.Query, query: req.Query})
	}
	return tag, err
}

func writesHistory(q query.Query) bool {
	written := query.Written(q.Statement)
	return written != nil && resend.IsHistoryTable(written.Relname)
}

// isUsers reports whether a table is none of the framework's own, such as its history or Knex's lock.
func isUsers(name *pg.RangeVar) bool {
	return !query.OfCatalog(name) && !resend.IsHistoryTable(strings.TrimSuffix(name.Relname, "_lock"))
}

func namesHistory(st syntax.Statement) bool {
	return slices.ContainsFunc(st.Touched(), func(name *pg.RangeVar) bool { return resend.IsHistoryTable(name.Relname) })
}

// stepOf describes the statements of one commit, of which at least one is DDL.
func stepOf(queries []query.Query) resend.Statement {
	first := queries[max(slices.IndexFunc(queries, query.Query.Defines), 0)]
	step := resend.Statement{Digest: digestOf(queries...), Opening: digestOf(first), SQL: first.Shown()}
	for _, q := range queries {
		if q.Defines() {
			step.Objects = append(step.Objects, namesIn(q.Statement)...)
		}
	}
	slices.Sort(step.Objects)
	step.Objects = slices.Compact(step.Objects)
	return step
}

func digestOf(queries ...query.Query) string {
	digest := sha256.New()
	for _, q := range queries {
		st := q.Statement
		if st.Node.GetInsertStmt() == nil && (st.Node.GetSelectStmt() == nil || q.Class == query.Setting) {
			st = q.Normalized()
		}
		fmt.Fprint(digest, parse.Gist(st, time.Now()), ";")
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}

// namesIn returns every name in DDL that may be that of an object, without schemas.
func namesIn(st syntax.Statement) []string {
	n := st.Node
	names := []string{n.GetRenameStmt().GetNewname(), n.GetCreateSchemaStmt().GetSchemaname(), n.GetCreateExtensionStmt().GetExtname()}
	for _, relation := range syntax.Find[*pg.RangeVar](n) {
		names = append(names, relation.Relname)
	}
	for _, word := range syntax.Find[*pg.String](n) {
		names = append(names, word.Sval)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// endStep keeps a step if the catalog shows its effect. An apply may fail after its commit, so errors do not tell.
func (s *Session) endStep(ctx context.Context, attempt *resend.Attempt) {
	if attempt == nil || attempt.Answered {
		return
	}
	if err := attempt.FinishIfShown(context.WithoutCancel(ctx)); err != nil {
		s.db.setup.Tell("cannot record a finished statement, which the catalog still shows: " + err.Error())
	}
}
