package proxy

import (
	"context"
	"errors"
	"slices"

	"instep/internal/migrate"
	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/proxy/steps"
	"instep/internal/mysql/proxy/wire"
	"instep/internal/mysql/syntax"
)

// errOutgrown ends the attempts at a statement whose table has become large while it waited.
var errOutgrown = errors.New("the table is no longer small")

// change is a DDL statement with what it works on.
type change struct {
	statement
	objects []syntax.Object
	// locked are the tables whose metadata locks it needs, and rewritten those whose rows it may have to read.
	locked, rewritten []syntax.Name
	// recorded is false for a statement that may run again: it changes no definition, or only empties a table.
	recorded bool
	swaps    bool // as in resend.Statement
}

func (s *session) runDDL(ctx context.Context, st statement) error {
	st, err := s.state.rebind(st)
	if err != nil {
		return err
	}
	c, err := s.describe(st)
	if err != nil {
		return err
	}
	if len(c.objects) == 0 && len(c.locked) == 0 && !st.head.HasPrefix("FLUSH") {
		return s.pass(st)
	}
	if err := s.commitBefore(st); err != nil {
		return err
	}
	if s.state.holdsTables {
		// After DISABLE KEYS, the server shows the definition to no other session until the table is unlocked.
		s.state.blocksRecord = s.state.blocksRecord || syntax.TogglesKeys(st.tokens())
		c.recorded = c.recorded && !s.state.blocksRecord
	}
	s.state.stale = s.state.stale || slices.ContainsFunc(c.objects, func(o syntax.Object) bool { return o.Type == "DATABASE" })
	ctx, stop := s.interruptible(ctx)
	defer stop()
	for {
		err := s.attempt(ctx, c)
		if !errors.Is(err, errOutgrown) {
			return causeOf(ctx, err)
		}
	}
}

func causeOf(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil && !errors.Is(err, errAnswered) {
		return context.Cause(ctx)
	}
	return err
}

func (s *session) describe(st statement) (change, error) {
	ts := st.tokens()
	c := change{statement: st}
	objects := syntax.Objects(ts, "")
	if syntax.IsMaintenance(ts) && !ts.HasPrefix("ALTER") {
		for _, item := range ts.From(1).Skip("NO_WRITE_TO_BINLOG").Skip("LOCAL").From(1).List() {
			name, _ := item.Name("")
			objects = append(objects, syntax.Object{Type: "TABLE", Name: name})
		}
	}
	for _, object := range objects {
		name, err := s.resolve(object.Name, st)
		if err != nil {
			return c, err
		}
		if object.Type == "TABLE" {
			temporary, err := s.state.isTemporary(name)
			if err != nil {
				return c, err
			}
			if temporary && ts.HasPrefix("DROP", "TABLE") {
				continue // others may follow it
			}
			if temporary && (!ts.HasPrefix("CREATE") || ts.Find("INDEX") >= 0) {
				return change{}, nil
			}
			c.locked = append(c.locked, name)
		}
		if name.Schema != "" {
			c.objects = append(c.objects, syntax.Object{Type: object.Type, Name: name})
		}
	}
	switch alter := syntax.ParseAlter(ts, st.schema, st.mode); {
	case syntax.TogglesKeys(ts), len(c.objects) == 0:
	case ts.HasPrefix("OPTIMIZE"):
		c.rewritten = c.locked
		c.recorded = true
	case ts.HasPrefix("TRUNCATE"), syntax.IsMaintenance(ts) && alter == nil, ts.Find("TRUNCATE", "PARTITION") >= 0:
	case len(c.locked) > 0 && (ts.HasPrefix("ALTER") || alter != nil || ts.HasPrefix("CREATE", "OR") && ts.Find("TABLE") < 0):
		c.rewritten = c.locked[:1]
		c.recorded = true
		c.swaps = ts.Find("EXCHANGE", "PARTITION") >= 0
	default:
		c.recorded = true
		c.swaps = ts.HasPrefix("RENAME") && len(objects) > 2
	}
	if table, ok := syntax.TriggerTable(ts, st.schema); ok {
		c.locked = append(c.locked, table)
	}
	return c, nil
}

// resolve gives a statement's name for an object as instep's own sessions take it.
func (s *session) resolve(name syntax.Name, st statement) (_ syntax.Name, err error) {
	name.Name, err = s.state.inUTF8(name.Name, st.mode)
	if err != nil {
		return name, err
	}
	name.Schema, err = s.state.inUTF8(name.Schema, st.mode)
	if name.Schema == "" {
		name.Schema = st.schema
	}
	return s.proxy.db.Fold(name), err
}

// commitBefore ends an open transaction as the server would, which is for any DDL that it can parse.
func (s *session) commitBefore(st statement) error {
	s.lockedRows = 0
	if s.committed || !s.server.InTransaction() {
		return nil
	}
	if err := s.checkSyntax(st); err != nil {
		return err
	}
	err := s.server.Run("COMMIT AND NO CHAIN NO RELEASE")
	s.committed = err == nil
	return err
}

func (s *session) checkSyntax(st statement) error {
	outcome, err := s.server.Parse(st.text)
	if mysql.Is(outcome.Err, mysql.ErSyntax) {
		return outcome.Err
	}
	return err
}

// attempt answers a statement from the record, or applies it, or has the session run it.
func (s *session) attempt(ctx context.Context, c change) error {
	if !c.recorded {
		reply, _, err := s.tryLocking(ctx, c)
		return s.relay(reply, err)
	}
	slow, err := s.isSlow(ctx, c)
	if err == nil && slow {
		err = s.checkSyntax(c.statement)
	}
	if err != nil {
		return err
	}
	begun := resend.Statement{Digest: c.digest(), Computed: c.computedDefaults(), SQL: c.shown(), Slow: slow, Swaps: c.swaps, Session: s.server.ID}
	for _, object := range c.objects {
		begun.Objects = append(begun.Objects, steps.ObjectName(object))
	}
	begun.Removal, err = s.removalOf(ctx, c)
	if err != nil {
		return err
	}
	a, err := s.proxy.record.Begin(ctx, begun)
	switch {
	case err != nil:
		return err
	case a.Answered:
		return s.succeed(c.statement)
	case a.Slow:
		return s.applyDDL(ctx, c, a)
	}
	reply, refused, err := s.tryLocking(ctx, c)
	if s.server.Lost() {
		return err // the statement may have run
	}
	if refused || err != nil {
		s.warn(a.Fail(context.WithoutCancel(ctx)))
		return s.relay(reply, err)
	}
	if c.swaps {
		s.warn(a.Finish(context.WithoutCancel(ctx)))
	} else {
		a.FinishLater()
	}
	return s.relay(reply, nil)
}

// warn tells of an error that does not change the answer to the child.
func (s *session) warn(err error) {
	if err != nil {
		s.proxy.setup.Tell(err.Error())
	}
}

func (s *session) relay(reply wire.Reply, err error) error {
	if err != nil {
		return err
	}
	if err := reply.SendTo(s.child); err != nil || !reply.IsError() {
		return err
	}
	return errAnswered
}

// isSlow reports whether a statement needs an apply. Under LOCK TABLES that would wait for the child, and lockTables has seen to the sizes.
func (s *session) isSlow(ctx context.Context, c change) (bool, error) {
	if s.state.holdsTables {
		return false, nil
	}
	for _, table := range c.rewritten {
		size, err := measure(ctx, s.proxy.db, table)
		if err != nil || size == large || size == small && s.proxy.setup.Options.Rebuild {
			return true, err
		}
	}
	return false, nil
}

// tryLocking runs a statement on the child's session, and gives way each time that it would keep the application waiting.
func (s *session) tryLocking(ctx context.Context, c change) (reply wire.Reply, refused bool, err error) {
	setup := s.proxy.setup
	locker := &mysql.Locker{DB: s.proxy.db, Timeout: setup.Options.LockTimeout}
	if err := s.state.boundLockWait(locker); err != nil {
		return nil, false, err
	}
	defer s.tellIfSlow(c.statement, "its locks")()
	var outcome wire.Outcome
	run := func() (maintenance bool, err error) {
		stop := context.AfterFunc(ctx, func() { s.proxy.db.KillQuery(context.WithoutCancel(ctx), s.server.ID) })
		defer stop()
		reply = nil
		s.log(c.statement)
		outcome, err = s.server.Exchange(c.command, &reply, c.more)
		if err != nil {
			return false, err
		}
		return reply.HasRows(), outcome.Err
	}
	absorbKill := func() { _ = s.server.Run("DO 0") } // the next command meets a loss too
	tried := false
	err = migrate.Retry(ctx, setup.Options, setup.Observer, func() error {
		if tried {
			slow, err := s.isSlow(ctx, c)
			if err != nil {
				return err
			}
			if slow {
				return errOutgrown
			}
		}
		tried = true
		return ddl.Retryable(locker.TryStatement(ctx, mysql.Statement{Session: s.server.ID, Run: run, AbsorbKill: absorbKill}, c.locked))
	})
	if outcome.Err != nil && errors.Is(err, outcome.Err) {
		return reply, true, nil
	}
	return reply, false, withCode(err)
}

// lockTables refuses to keep the application out of a large table.
func (s *session) lockTables(ctx context.Context, st statement) error {
	st, err := s.state.rebind(st)
	if err != nil {
		return err
	}
	if err := s.commitBefore(st); err != nil {
		return err
	}
	// The server too releases the earlier locks first.
	if err := s.server.Run("UNLOCK TABLES"); err != nil {
		return err
	}
	s.state.holdsTables = false
	ctx, stop := s.interruptible(ctx)
	defer stop()
	c := change{statement: st}
	for _, item := range st.tokens()[2:].List() {
		name, _ := item.Name("")
		name, err := s.resolve(name, st)
		if err != nil {
			return err
		}
		if err := s.checkLockable(ctx, name); err != nil {
			return causeOf(ctx, err)
		}
		c.locked = append(c.locked, name)
	}
	reply, refused, err := s.tryLocking(ctx, c)
	s.state.holdsTables = err == nil && !refused
	s.state.blocksRecord = slices.ContainsFunc(c.locked, func(table syntax.Name) bool { return resend.IsHistoryTable(table.Name) })
	return causeOf(ctx, s.relay(reply, err))
}

func (s *session) checkLockable(ctx context.Context, table syntax.Name) error {
	temporary, err := s.state.isTemporary(table)
	if err != nil || temporary || s.proxy.setup.Options.AllowBlocking {
		return err
	}
	size, err := measure(ctx, s.proxy.db, table)
	if err != nil || size != large {
		return err
	}
	return errors.New("LOCK TABLES would keep the application out of " + table.String() + ", which is large, until it is unlocked\n" +
		"  remove it, or pass --allow-blocking to instep exec")
}
