package proxy

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/words"
)

// slowAfter is how long a statement may hold its locks before the user is told.
const slowAfter = 2 * time.Second

// runDML passes a write on, unless it is to run in chunks.
func (s *session) runDML(ctx context.Context, st statement) error {
	if s.mayBatch(st) {
		batched, err := s.batch(ctx, st)
		if batched || err != nil {
			return err
		}
	}
	advice := ""
	if st.head.At(0).IsAny("UPDATE", "DELETE") {
		advice = "\n  --batch runs it in chunks, if its table is above 4 MB, it has no parameters, and it is sent outside a transaction"
	}
	done := s.tellIfSlow(st, "its row locks")
	outcome, err := s.passTo(s.child, st)
	done()
	before := s.lockedRows
	s.lockedRows += outcome.AffectedRows
	switch {
	case outcome.AffectedRows > manyRows:
		s.proxy.setup.Tell("a large write has locked " + words.Count(outcome.AffectedRows, "row") + " in one transaction: " + st.shown() + advice)
	case before <= manyRows && s.lockedRows > manyRows:
		s.proxy.setup.Tell("a large transaction has locked " + words.Count(s.lockedRows, "row") + " so far, and holds them until it ends")
	}
	if !s.server.InTransaction() {
		s.lockedRows = 0
	}
	return err
}

// tellIfSlow names a statement that runs as written, unless done is called soon.
func (s *session) tellIfSlow(st statement, locks string) (done func() bool) {
	return time.AfterFunc(slowAfter, func() {
		s.proxy.setup.Tell("this runs as written, and holds " + locks + " until it ends: " + st.shown())
	}).Stop
}

// sessionFunctions give what only the child's own session knows.
var sessionFunctions = []string{"LAST_INSERT_ID", "ROW_COUNT", "FOUND_ROWS", "CONNECTION_ID", "RETURNING"}

// mayBatch reports whether chunks have been asked for, and another session could run the statement.
func (s *session) mayBatch(st statement) bool {
	if !st.head.At(0).IsAny("UPDATE", "DELETE", "WITH") || st.hasParameters || s.server.InTransaction() || s.state.holdsTables {
		return false
	}
	if !s.proxy.setup.Options.Batch && !strings.Contains(strings.ToLower(st.text), "instep:") {
		return false
	}
	return !slices.ContainsFunc(st.tokens(), func(t syntax.Token) bool { return t.Kind == syntax.UserVar || t.IsAny(sessionFunctions...) })
}

// batch runs a statement in chunks and answers it, if it is large.
func (s *session) batch(ctx context.Context, st statement) (batched bool, err error) {
	st, err = s.state.rebind(st)
	if err != nil {
		return false, err
	}
	ctx, stop := s.interruptible(ctx)
	defer stop()
	opts := s.proxy.setup.Options
	opts.Again = true
	needed, err := s.needsChunks(ctx, st, opts)
	if err != nil || !needed {
		return false, causeOf(ctx, err)
	}
	changed, err := s.apply(ctx, st, opts)
	if err != nil {
		return true, causeOf(ctx, err)
	}
	return true, s.child.Succeed(changed, s.status(st))
}

func (s *session) needsChunks(ctx context.Context, st statement, opts migrate.Options) (bool, error) {
	for _, name := range st.tokens().Names(st.schema) {
		temporary, err := s.state.isTemporary(name)
		if temporary || err != nil {
			return false, err
		}
	}
	rows, err := s.estimate(st)
	if err != nil {
		return false, err
	}
	if rows <= manyRows {
		// One that has begun must go on in chunks, though they may have left it few rows.
		begun, err := s.hasUnfinishedRun(ctx, st.tokens().Names(st.schema))
		if !begun || err != nil {
			return false, err
		}
	}
	sources, _, err := s.sources(ctx, st)
	if err != nil {
		return false, err
	}
	db, err := s.proxy.setup.Open(ctx)
	if err != nil {
		return false, err
	}
	defer db.Close()
	plan, err := migrate.Preview(ctx, db, sources, opts)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(plan.Steps, func(step migrate.Step) bool { return step.Method == migrate.Batched }), nil
}

// estimate returns the most rows that the server expects to read of one table. A framework may send
// thousands of writes that each have their own range of keys, and a plan for each would take too long.
func (s *session) estimate(st statement) (int64, error) {
	// EXPLAIN may call a function that writes.
	if err := s.server.Run("START TRANSACTION"); err != nil {
		return 0, err
	}
	columns, rows, refusal := s.server.Query(s.proxy.db.Either("EXPLAIN FORMAT = TRADITIONAL ", "EXPLAIN ") + st.tokens().String())
	if err := s.server.Run("ROLLBACK AND NO CHAIN NO RELEASE"); err != nil {
		return 0, err
	}
	at := slices.Index(columns, "rows")
	if mysql.IsRefusal(refusal) {
		return 0, nil // the statement itself gets the server's error
	}
	var most int64
	for _, row := range rows {
		n, _ := strconv.ParseInt(row[max(at, 0)], 10, 64) // NULL counts as none
		most = max(most, n)
	}
	return most, refusal
}
