package shadow

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/commit"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// swapper makes the attempts at a swap. Each begins a dual write if there is none, waits for older
// snapshots, and then runs the script's transaction with the exchange in the statement's place.
type swapper struct {
	config   *Config
	log      keyLog
	dual     *dualWrite
	exchange *exchange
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
		if err := s.enterDual(ctx); err != nil {
			return err
		}
	}
	err := s.swap(ctx)
	if errors.Is(err, errBacklog) || errors.Is(err, errDualEnded) {
		s.dual.end()
	}
	return err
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
	if err := s.exchange.readNotice(ctx, s.config.Session.Conn); err != nil {
		return err
	}
	return s.try(ctx, &s.config.State.Swapped, func(a *session.Attempt) error {
		if err := s.exchange.lock(ctx, a); err != nil {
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
	if err := s.exchange.readNotice(ctx, c.Session.Conn); err != nil {
		return err
	}
	return c.Session.Try(ctx, "", func(a *session.Attempt) error {
		return c.Recording.Take(a, func() error {
			for _, st := range c.Transaction.Written.Statements[:c.Place] {
				if st.Kind() == syntax.Setting { // this session has had them, and the stream's has not
					a.Record(st.SQL)
				}
			}
			if err := s.exchange.lock(ctx, a); err != nil {
				return err
			}
			return s.runTransaction(ctx, a)
		})
	})
}

// runTransaction replays what is left in the log, and runs the script's transaction. The table must be locked.
func (s *swapper) runTransaction(ctx context.Context, a *session.Attempt) error {
	c := s.config
	if err := s.log.drain(ctx, a.Conn); err != nil {
		return err
	}
	// A swap that runs later must replay the log of that time, even if this one is empty.
	a.Record(s.exchange.untruncatedSQL(), seeAllRowsSQL)
	a.Record(s.log.replaySQL()...)
	if subscribed := len(c.Node.In) > 0; subscribed {
		for _, pair := range c.State.pairs() {
			if err := a.Run(ctx, topology.CheckShadowSubscribedSQL(pair)); err != nil {
				return err
			}
		}
	}
	return c.Transaction.Run(ctx, a, commit.Adoptions{c.Place: s.exchange.replace})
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
		if err := s.exchange.lock(ctx, a); err != nil {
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
	deferrable, err := postgres.Texts(ctx, s.config.Session.Server.Pool, deferrableSQL, state.Schemas)
	if err != nil {
		return err
	}
	return s.try(ctx, &state.Dual, func(a *session.Attempt) error {
		if err := a.LockOutVacuum(ctx, state.table(), state.shadow(), state.log()); err != nil {
			return err
		}
		if err := a.Run(ctx, stopWritersSQL(state)); err != nil {
			return err
		}
		if err := s.log.checkBacklog(ctx, a.Conn); err != nil {
			return err
		}
		if err := s.log.drain(ctx, a.Conn); err != nil {
			return err
		}
		if err := a.Run(ctx, dualFunctionSQL(state, condition, deferrable)); err != nil {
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
		if err := s.log.drain(ctx, tx); err != nil {
			return err
		}
		return checkNoOrphans(ctx, tx, s.config.State)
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
