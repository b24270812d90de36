package shadow

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/commit"
	"instep/internal/postgres/alter/concurrent"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// swapper makes the attempts at a swap. Each begins a dual write if there is none, waits for older
// snapshots, and then runs the script's transaction with the exchanges in their places.
type swapper struct {
	config    *Config
	log       keyLog
	dual      *dualWrite
	exchanges exchanges
	views     *viewFiller
	// subscriptionsReady says that this process has prepared the subscriptions to the table, and its subscribers.
	subscriptionsReady bool
}

// attempt swaps, or fails with migrate.ErrBlocked if it is worth repeating.
func (s *swapper) attempt(ctx context.Context) error {
	if err := s.prepareSubscriptions(ctx); err != nil {
		return err
	}
	if s.config.Recording != nil {
		return s.record(ctx)
	}
	if !s.dual.active() {
		if err := s.fillViews(ctx); err != nil {
			return err
		}
		if err := s.enterDual(ctx); err != nil {
			return err
		}
	}
	err := s.swap(ctx)
	if errors.Is(err, errBacklog) || errors.Is(err, errDualEnded) || errors.Is(err, errViewAltered) {
		s.dual.end()
	}
	return err
}

// fillViews waits for the writers of an earlier dual write, which the filling would hold up.
func (s *swapper) fillViews(ctx context.Context) error {
	if err := s.dual.checkNoWriters(ctx); err != nil {
		return err
	}
	return s.views.fill(ctx)
}

// prepareSubscriptions may wait for a subscriber, and so comes before the dual write.
func (s *swapper) prepareSubscriptions(ctx context.Context) error {
	c := s.config
	if c.State.Dual || s.subscriptionsReady {
		return nil
	}
	if err := c.Node.SubscribeShadows(ctx, c.State.pairs()); err != nil {
		return err
	}
	if err := c.BeforeSwap(ctx); err != nil {
		return err
	}
	s.subscriptionsReady = true
	return nil
}

// swap commits the script's transaction, during a dual write.
func (s *swapper) swap(ctx context.Context) error {
	if err := s.dual.awaitSnapshots(ctx); err != nil {
		return err
	}
	if err := s.exchanges.readNotices(ctx, s.config.Session.Conn); err != nil {
		return err
	}
	return s.try(ctx, &s.config.State.Swapped, func(a *session.Attempt) error {
		if err := s.views.check(ctx, a.Conn); err != nil {
			return err
		}
		if err := s.exchanges.lock(ctx, a, s.config.Locks); err != nil {
			return err
		}
		if err := s.dual.check(ctx, a.Conn); err != nil {
			return err
		}
		if err := s.log.checkBacklog(ctx, a.Conn); err != nil {
			return err
		}
		return s.runTransaction(ctx, a)
	})
}

// record readies a subscriber's swap, which the stream makes whether or not instep is alive.
// So its dual write has no end.
func (s *swapper) record(ctx context.Context) error {
	c := s.config
	if !c.State.Dual {
		if err := s.switchTrigger(ctx, "true", nil); err != nil {
			return err
		}
	}
	if err := s.dual.awaitSnapshots(ctx); err != nil {
		return err
	}
	if err := s.exchanges.readNotices(ctx, c.Session.Conn); err != nil {
		return err
	}
	return c.Session.Try(ctx, "", func(a *session.Attempt) error {
		return c.Recording.Take(a, func() error {
			for _, st := range c.Transaction.Written.Statements[:c.Place] {
				if st.Kind() == syntax.Setting { // this session has had them, and the stream's has not
					a.Record(st.SQL)
				}
			}
			if err := s.exchanges.lock(ctx, a, s.config.Locks); err != nil {
				return err
			}
			return s.runTransaction(ctx, a)
		})
	})
}

// runTransaction replays what is left in the logs, and runs the script's transaction. The tables must be locked.
func (s *swapper) runTransaction(ctx context.Context, a *session.Attempt) error {
	c := s.config
	if err := s.log.drain(ctx, a.Conn, c.State.tables()...); err != nil {
		return err
	}
	// A swap that runs later must replay the logs of that time, even if these are empty.
	a.Record(untruncatedSQL(c.State), s.log.enterSQL())
	a.Record(collect(c.State, (*Table).replaySQL)...)
	a.Record(leaveSQL)
	if subscribed := len(c.Node.In) > 0; subscribed {
		for _, pair := range c.State.pairs() {
			if err := a.Run(ctx, topology.CheckShadowSubscribedSQL(pair)); err != nil {
				return err
			}
		}
	}
	before := map[int][]commit.Adoption{}
	for _, t := range c.State.tables() {
		seal := func(ctx context.Context, a *session.Attempt) error { return s.seal(ctx, a, t) }
		before[t.Places.Seal] = append(before[t.Places.Seal], seal)
	}
	for place, group := range s.exchanges.byPlace() {
		before[place] = append(before[place], group.replace)
	}
	return c.Transaction.Run(ctx, a, commit.Adoptions{Before: before, Instead: c.Instead})
}

// seal replays what the script itself has written to a table, before its statements begin to alter that.
func (s *swapper) seal(ctx context.Context, a *session.Attempt, t *Table) error {
	if t.Places.AfterWrites {
		if err := s.log.drain(ctx, a.Conn, t); err != nil {
			return err
		}
	}
	if t.Places.Seal == t.Places.Swap {
		return nil
	}
	return a.Run(ctx, sealedFunctionSQL(t))
}

// enterDual begins a dual write that lasts only as long as this process holds its lease.
func (s *swapper) enterDual(ctx context.Context) error {
	if err := s.dual.checkNoWriters(ctx); err != nil {
		return err
	}
	if s.dual.outlasted {
		if err := s.checkUnblocked(ctx); err != nil {
			return err
		}
	}
	if err := s.dual.connect(ctx); err != nil {
		return err
	}
	err := s.switchTrigger(ctx, s.dual.condition(), s.dual.begin)
	if err != nil {
		s.dual.end()
	}
	return err
}

var errOnlyLooking = errors.New("the locks can be had")

// checkUnblocked fails with migrate.ErrBlocked while what outlasted the last dual write would block the swap again.
func (s *swapper) checkUnblocked(ctx context.Context) error {
	if err := s.dual.awaitSnapshots(ctx); err != nil {
		return err
	}
	err := s.config.Session.Try(ctx, "", func(a *session.Attempt) error {
		if err := s.exchanges.lock(ctx, a, s.config.Locks); err != nil {
			return err
		}
		return errOnlyLooking
	})
	if !errors.Is(err, errOnlyLooking) {
		return err
	}
	s.dual.outlasted = false
	return nil
}

// switchTrigger empties the log, and has the trigger write the shadow while a condition holds. It calls
// begin, unless that is nil, while the table has no writer.
func (s *swapper) switchTrigger(ctx context.Context, condition string, begin func(context.Context) error) error {
	state := s.config.State
	if err := s.recheckOrphans(ctx); err != nil {
		return err
	}
	const deferrableSQL = `SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
		WHERE condeferrable AND connamespace::regnamespace::text = ANY ($1)`
	deferrable, err := postgres.Texts(ctx, s.config.Session.Server.Pool, deferrableSQL, state.schemas())
	if err != nil {
		return err
	}
	functions := collect(state, func(t *Table) []string {
		return []string{state.extendPathSQL(true), dualFunctionSQL(t, condition, deferrable)}
	})
	return s.try(ctx, &state.Dual, func(a *session.Attempt) error {
		if err := a.LockOutVacuum(ctx, slices.Concat(state.liveNames(), state.workNames())...); err != nil {
			return err
		}
		if err := stopWriters(ctx, a, state); err != nil {
			return err
		}
		if err := s.log.checkBacklog(ctx, a.Conn); err != nil {
			return err
		}
		if err := s.log.drain(ctx, a.Conn, state.tables()...); err != nil {
			return err
		}
		if err := a.Run(ctx, functions...); err != nil {
			return err
		}
		if begin == nil {
			return nil
		}
		return begin(ctx)
	})
}

func (s *swapper) recheckOrphans(ctx context.Context) error {
	if len(s.config.State.Orphans) == 0 {
		return nil
	}
	return inOneSnapshot(ctx, s.config.Session.Conn, func(tx pgx.Tx) error {
		if err := postgres.ExecAll(ctx, tx, s.log.enterSQL()); err != nil {
			return err
		}
		if err := s.log.replay(ctx, tx); err != nil {
			return err
		}
		return concurrent.CheckNoOrphans(ctx, tx, s.config.State.Orphans)
	})
}

// try makes one attempt, which sets a flag of the State if it commits.
func (s *swapper) try(ctx context.Context, flag *bool, do func(*session.Attempt) error) error {
	was := *flag
	err := s.config.Session.Try(ctx, "", func(a *session.Attempt) error {
		if err := do(a); err != nil {
			return err
		}
		return s.config.setFlag(ctx, a.Conn, flag)
	})
	if err != nil {
		*flag = was
	}
	return err
}
